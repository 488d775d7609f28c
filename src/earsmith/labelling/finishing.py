"""From the journals to the corpus: setting the threshold, filtering, and writing the outputs."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from earsmith.console import warn
from earsmith.corpora.clip_manifest import MANIFEST, ClipRow
from earsmith.errors import UserError
from earsmith.labelling.filters import MOST_DISAGREEMENT, disagreement, fault_of
from earsmith.labelling.journal import Candidate, Journals
from earsmith.labelling.outputs import DROPPED_TABLE, DroppedRow, write_outputs
from earsmith.labelling.plan import LabelPlan
from earsmith.labelling.request import (
    Amount,
    DevResult,
    LabelRequest,
    LabelResult,
    Threshold,
    Unreadable,
)
from earsmith.labelling.threshold import DEFAULT_CONFIDENCE, ScoredClip, cer_of, choose_threshold
from earsmith.scoring.rates import count_errors
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser

_NAMED_FILES = 10
_CHANGED = "it or the model changed during the work, so run the same command again"


def finish(request: LabelRequest) -> LabelResult:
    """One process calls this, once every worker has finished its share. It loads no model."""
    plan, journals = LabelPlan.read(request), Journals(request.work_folder)
    normaliser, key = Normaliser.from_dict(plan.normaliser), plan.model_keys[0]
    dev = journals.candidates(key, plan.dev_digest) if plan.dev_digest else []
    threshold = _threshold(request, dev, normaliser)
    checksums, unreadable = _transcribed_recordings(plan, journals)
    kept, dropped = list[ClipRow](), list[DroppedRow]()
    for path, audio in checksums.items():
        for candidate, other in _with_second_texts(plan, journals, audio):
            if reason := _reason_to_drop(candidate, other, threshold["confidence"], normaliser):
                dropped.append(_dropped_row(reason, path, candidate, other))
            else:
                kept.append(_clip_row(path, candidate, plan.model_name, normaliser.language))
    write_outputs(request, kept, dropped)
    _warn_of_doubts(kept, dropped, normaliser)
    sections = (
        one for audio in checksums.values() for one in journals.sections(key, audio).values()
    )
    return LabelResult(
        state="finished",
        output=request.output,
        manifest=str(request.folder / MANIFEST),
        model=plan.model_name,
        recordings=len(checksums),
        audio_seconds=round(sum(section["seconds"] for section in sections), 3),
        kept=_amount([row["duration"] for row in kept]),
        dropped={
            reason: _amount([row["for_seconds"] for row in dropped if row["reason"] == reason])
            for reason in sorted({row["reason"] for row in dropped})
        },
        dropped_table=str(request.folder / DROPPED_TABLE),
        threshold=threshold,
        dev=_dev_result(dev, threshold["confidence"], normaliser) if dev else None,
        unreadable=unreadable,
    )


def _transcribed_recordings(
    plan: LabelPlan, journals: Journals
) -> tuple[dict[str, str], list[Unreadable]]:
    """The checksum of each recording that is done, by its path, and what ails the others."""
    checksums, unreadable = {}, []
    for path in plan.recordings:
        try:
            audio = journals.identify(Path(path))["audio"]
        except OSError as error:
            unreadable.append(Unreadable(path=path, error=str(error.strerror).lower()))
            continue
        if all(journals.is_complete(key, audio) for key in plan.model_keys):
            checksums[path] = audio
        else:
            unreadable.append(Unreadable(path=path, error=journals.failures.get(audio, _CHANGED)))
    messages = [f"{one['path']} cannot be labelled: {one['error']}." for one in unreadable]
    if not checksums:
        others = f" Nor can the {len(messages) - 1:,} other(s)." * (len(messages) > 1)
        raise UserError(f"{messages[0]}{others} Check the audio.")
    for message in messages[:_NAMED_FILES]:
        warn(message)
    if len(messages) > _NAMED_FILES:
        warn(f"{len(messages) - _NAMED_FILES:,} more cannot be labelled. --json names them all.")
    return checksums, unreadable


def _with_second_texts(
    plan: LabelPlan, journals: Journals, audio: str
) -> Iterator[tuple[Candidate, str | None]]:
    """Both models have the same clips, since the cuts depend only on the audio."""
    first, *second = (journals.candidates(key, audio) for key in plan.model_keys)
    others = [one.text for one in second[0]] if second else [None] * len(first)
    return zip(first, others, strict=True)


def _reason_to_drop(
    candidate: Candidate, other: str | None, least_confidence: float, normaliser: Normaliser
) -> str | None:
    if fault := fault_of(candidate, normaliser):
        return fault
    if candidate.confidence < least_confidence:
        return "low-confidence"
    if other is not None and disagreement(candidate.text, other, normaliser) > MOST_DISAGREEMENT:
        return "disagreement"
    return None


def _threshold(request: LabelRequest, dev: list[Candidate], normaliser: Normaliser) -> Threshold:
    if request.min_confidence is not None:
        return Threshold(confidence=request.min_confidence, source="given")
    if dev:
        sound = [_scored(one, normaliser) for one in dev if not fault_of(one, normaliser)]
        return Threshold(confidence=choose_threshold(sound), source="dev")
    return Threshold(confidence=DEFAULT_CONFIDENCE, source="default")


def _scored(candidate: Candidate, normaliser: Normaliser) -> ScoredClip:
    counts = count_errors(normaliser(candidate.reference), normaliser(candidate.text))
    return ScoredClip(candidate.confidence, counts.character_errors, counts.characters)


def _dev_result(dev: list[Candidate], least_confidence: float, normaliser: Normaliser) -> DevResult:
    kept = [one for one in dev if not _reason_to_drop(one, None, least_confidence, normaliser)]
    return DevResult(
        clips=len(dev),
        cer=cer_of([_scored(one, normaliser) for one in dev]),
        kept_share=sum(one.duration for one in kept) / sum(one.duration for one in dev),
        kept_cer=cer_of([_scored(one, normaliser) for one in kept]) if kept else None,
    )


def _clip_row(path: str, candidate: Candidate, model: str, language: str) -> ClipRow:
    row = ClipRow(
        audio_filepath=path,
        offset=candidate.offset,
        duration=_duration(candidate),
        text=candidate.text,
        confidence=candidate.confidence,
        labelled_by_model=model,
    )
    if language != UNKNOWN:
        row["language"] = language
    return row


def _dropped_row(reason: str, path: str, candidate: Candidate, other: str | None) -> DroppedRow:
    return DroppedRow(
        reason=reason,
        found_in=path,
        at_seconds=candidate.offset,
        for_seconds=_duration(candidate),
        confidence=candidate.confidence,
        model_wrote=candidate.text,
        second_model_wrote=other or "",
    )


def _duration(candidate: Candidate) -> float:
    """It is rounded down, so that no clip ends after its recording."""
    return math.floor(candidate.duration * 1000 + 1e-6) / 1000


def _amount(seconds: Sequence[float]) -> Amount:
    return Amount(clips=len(seconds), seconds=round(sum(seconds), 3))


def _warn_of_doubts(kept: list[ClipRow], dropped: list[DroppedRow], normaliser: Normaliser) -> None:
    if not kept and not dropped:
        warn("No speech was found, so the corpus is empty.")
    elif len(kept) < len(dropped):
        warn(
            f"{'Most labels are' if kept else 'Every label is'} dropped. Check that the model "
            "suits this speech and its language, or set the threshold with --min-confidence."
        )
    if normaliser.language == UNKNOWN and any(map(str.isdecimal, "".join(r["text"] for r in kept))):
        warn(
            "Some labels hold digits, which are spelled out only in a known language. "
            "Give --language to prepare or train."
        )
