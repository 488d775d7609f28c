"""Which tiers of an ELAN file or a TextGrid hold what is said, and who says it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import combinations

from earsmith.aligning.readers.unspoken import has_words, single_spaced, without_notes
from earsmith.aligning.records import Passage
from earsmith.console import note
from earsmith.errors import UserError

# These match one word of a tier's name or type, as ELAN, FLEx, Toolbox, MAUS and MFA write them.
_NOT_SPEECH = re.compile(
    r"translat\w*|tradu[ck]\w*|übersetzung|перевод|ft[a-z]?|gloss\w*|gls|ge|morph\w*|mb|lemmas?"
    r"|pos|ps|notes?|nt|comment\w*|kommentar\w*|phones?|phonem\w*|phonet\w*|ipa|kan|syll\w*"
    r"|tones?|gestur\w*|gaze|noises?|events?|topics?|title|segnum"
)
_TRANSCRIPTION = re.compile(r"transcri\w*|transkri\w*|orth\w*|tx|txt|text|utterances?|sentences?")
_SPEAKER_IN_NAME = re.compile(r".*@(.+)|(.+) - (?:words|utterances?)")
_PAUSE_MARKS = frozenset({"sil", "sp", "spn", "xxx", "sounding", "silent"})
_PHRASE_GAP_SECONDS = 0.3
_MAX_COMPARED_TIERS = 100


@dataclass(eq=False)
class Tier:
    name: str
    annotations: list[Passage]
    """Those that are not empty, each with its start and end."""
    participant: str = ""
    kind: str = ""
    """ELAN's linguistic type."""
    ancestors: tuple[str, ...] = ()
    is_points: bool = False

    @cached_property
    def spoken(self) -> list[Passage]:
        cleaned = (
            one._replace(text=without_notes(single_spaced(one.text))) for one in self.annotations
        )
        kept = [one for one in cleaned if has_words(one.text) and one.text not in _PAUSE_MARKS]
        return sorted(kept, key=lambda one: _span(one)[0])

    @cached_property
    def speaker(self) -> str:
        named = _SPEAKER_IN_NAME.fullmatch(self.name)
        return self.participant or (named[1] or named[2] if named else "")

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"\w+", " ".join(one.text for one in self.spoken).lower())

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        title = f"{self.name.partition('@')[0]} {self.kind}"
        words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())
        return any(map(pattern.fullmatch, words))


def spoken_passages(
    tiers: Sequence[Tier], wanted: Sequence[str], location: str, quiet: bool
) -> list[Passage]:
    """The chosen tiers' annotations, merged by time. `wanted` has names, or patterns of them."""
    if not (tiers := [tier for tier in tiers if tier.spoken]):
        return []
    chosen = _named_tiers(tiers, wanted, location) if wanted else _speech_tiers(tiers, location)
    if not (quiet or wanted) and len(tiers) > 1:
        others = [tier.name for tier in tiers if tier not in chosen]
        note(
            f"{location}: the speech is read from {', '.join(tier.name for tier in chosen)}"
            f"{', and not from ' * bool(others)}{', '.join(others)}. --tier chooses otherwise."
        )
    passages = [
        passage._replace(speaker=tier.speaker or (tier.name if len(chosen) > 1 else ""))
        for tier in chosen
        for passage in _phrases(tier.spoken)
    ]
    return sorted(passages, key=lambda passage: _span(passage)[0])


def _named_tiers(tiers: Sequence[Tier], wanted: Sequence[str], location: str) -> list[Tier]:
    chosen = [
        tier
        for tier in tiers
        if tier.name in wanted or any(fnmatchcase(tier.name, pattern) for pattern in wanted)
    ]
    if not chosen:
        raise UserError(
            f"{location} has no words in a tier named {' or '.join(wanted)}. "
            f"Give --tier one of these: {_listed(tiers)}."
        )
    return chosen


def _speech_tiers(tiers: Sequence[Tier], location: str) -> list[Tier]:
    likely = [
        tier
        for tier in tiers
        if not (tier.is_points or tier.is_named(_NOT_SPEECH) or _holds_identifiers(tier))
    ]
    # What depends on a transcription is an analysis or a translation of it, whatever its name.
    by_name = {tier.name: tier for tier in likely}
    likely = [
        tier
        for tier in likely
        if not any(
            name in by_name and not _is_better(tier, by_name[name]) for name in tier.ancestors
        )
    ]
    if not 0 < len(likely) <= _MAX_COMPARED_TIERS:
        raise UserError(
            f"It is not clear which tiers of {location} say what is spoken. "
            f"Name them with --tier: {_listed(tiers)}."
        )
    rivals = [pair for pair in combinations(likely, 2) if _cover_the_same_speech(*pair)]
    beaten = {b for pair in rivals for a, b in (pair, pair[::-1]) if _is_better(a, b)}
    for pair in rivals:
        if beaten.isdisjoint(pair):
            raise UserError(
                f"Two tiers of {location} cover the same time: {_listed(pair)}. One may be a "
                "translation. Name each tier that says what is spoken with --tier."
            )
    return [tier for tier in likely if tier not in beaten]


def _holds_identifiers(tier: Tier) -> bool:
    """As a tier of references does, such as `story.001`, under which the transcription hangs."""
    numbered = sum(" " not in one.text and bool(re.search(r"\d", one.text)) for one in tier.spoken)
    return numbered > 0.9 * len(tier.spoken)


def _cover_the_same_speech(first: Tier, second: Tier) -> bool:
    """Speakers take turns, whereas a translation or a tier of words runs beside its original."""
    if first.speaker and second.speaker and first.speaker != second.speaker:
        return False
    seconds = _covered_seconds(first.spoken), _covered_seconds(second.spoken)
    shared = sum(seconds) - _covered_seconds([*first.spoken, *second.spoken])
    return shared > min(max(seconds) / 2, 0.9 * min(seconds))


def _covered_seconds(passages: Sequence[Passage]) -> float:
    seconds = reached = 0.0
    for start, end in sorted(map(_span, passages)):
        seconds += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return seconds


def _is_better(tier: Tier, other: Tier) -> bool:
    """Whether only it is named as a transcription, or it has the other's words in longer pieces."""
    if tier.is_named(_TRANSCRIPTION) != other.is_named(_TRANSCRIPTION):
        return tier.is_named(_TRANSCRIPTION)
    known = set(tier.words)
    has_its_words = sum(word in known for word in other.words) >= 0.8 * len(other.words)
    return has_its_words and _mean_seconds(tier) > _mean_seconds(other)


def _mean_seconds(tier: Tier) -> float:
    return _covered_seconds(tier.spoken) / len(tier.spoken)


def _phrases(annotations: list[Passage]) -> list[Passage]:
    """A tier of single words is joined up between its pauses. Other tiers stay as they are."""
    if sum(" " in one.text for one in annotations) > len(annotations) / 10:
        return annotations
    runs = [annotations[:1]]
    for word in annotations[1:]:
        if _span(word)[0] - _span(runs[-1][-1])[1] >= _PHRASE_GAP_SECONDS:
            runs.append([])
        runs[-1].append(word)
    return [run[0]._replace(text=" ".join(w.text for w in run), end=run[-1].end) for run in runs]


def _span(passage: Passage) -> tuple[float, float]:
    return passage.start or 0.0, passage.end or 0.0


def _listed(tiers: Sequence[Tier]) -> str:
    return ", ".join(f'{tier.name} ("{tier.spoken[0].text[:30]}")' for tier in tiers[:20])
