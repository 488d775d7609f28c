"""From what the user names to recordings, each with the transcript that lies beside it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from earsmith.aligning.output_folder import written_files
from earsmith.aligning.readers import FORMAT_NAMES, SUFFIXES
from earsmith.audio.decode import holds_sound
from earsmith.corpora.trees import Folder, is_audio, loose_key, without_video_copies
from earsmith.errors import UserError
from earsmith.remote.places import local_path
from earsmith.text.languages import language_named, spelling_code


class Pair(NamedTuple):
    recording: Path
    transcript: Path
    name: str
    """What its files in the output folder are named after. No two pairs share it."""


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    unused: dict[Path, str] = field(default_factory=dict)
    """The recordings and transcripts that are in no pair, each with the reason."""
    faults: dict[Path, str] = field(default_factory=dict)
    """A message for each recording whose transcript the user has to choose."""


class _Candidate(NamedTuple):
    transcript: Path
    tag: str
    """What its name adds to the recording's, such as `de` in talk.de.srt."""


class _Neighbours:
    """Which transcripts of a folder belong to which of its recordings, going by their names."""

    def __init__(self, folder: Path, named: set[Path]) -> None:
        paths = {folder / name for name in Folder(folder).children(str(folder)).files} | named
        by_name: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(paths):
            if is_audio(path.name) or (path in named and not _is_transcript(path)):
                for name in {path.name, path.stem}:
                    by_name[loose_key(name)].append(path)
        self.candidates: dict[Path, list[_Candidate]] = defaultdict(list)
        self.recordings: dict[Path, list[Path]] = {}
        for path in sorted(filter(_is_transcript, paths)):
            parts = loose_key(path.stem).split(".")
            for count in range(len(parts), 0, -1):
                stem, tag = ".".join(parts[:count]), ".".join(parts[count:])
                # talk.2.txt is the text of another part, and not of talk.mp3.
                if stem in by_name and not tag[:1].isdigit():
                    self.recordings[path] = by_name[stem]
                    for recording in by_name[stem]:
                        self.candidates[recording].append(_Candidate(path, tag))
                    break


def find_pairs(sources: Sequence[str | Path], output: Path, language: str | None) -> Pairing:
    """A transcript that the user names is preferred to any other beside its recording."""
    pairing, ours = Pairing(), written_files(output)
    below_source, named = _files_of(sources, ours, pairing.unused)
    named_in: dict[Path, set[Path]] = defaultdict(set)
    for path in named:
        named_in[path.parent].add(path)
    folders = {f: _Neighbours(f, named_in[f]) for f in {path.parent for path in below_source}}

    transcripts = list(filter(_is_transcript, below_source))
    candidates = {
        path: folders[path.parent].candidates[path]
        for path in below_source
        if not _is_transcript(path)
    }
    is_one_of_each = len(sources) == len(named) == 2 and len(transcripts) == 1
    if is_one_of_each and transcripts[0] not in folders[transcripts[0].parent].recordings:
        candidates = {path: [_Candidate(transcripts[0], "")] for path in candidates}
    for transcript in filter(named.__contains__, transcripts):
        beside = folders[transcript.parent].recordings.get(transcript, [])
        if not any(path in candidates for path in beside):
            candidates |= {path: folders[path.parent].candidates[path] for path in beside}

    chosen: dict[Path, list[Path]] = defaultdict(list)
    for recording, found in candidates.items():
        found = [one for one in found if one.transcript in named] or [
            one for one in found if one.transcript not in ours
        ]
        try:
            best = _best_transcript(recording, found, language, named)
        except UserError as error:
            pairing.faults[recording] = str(error)
            continue
        if best:
            chosen[best].append(recording)
        else:
            pairing.unused[recording] = _why_no_transcript(found, language)

    paired = _without_copies(chosen, pairing.unused)
    names = _output_names({path: below_source.get(path, Path(path.name)) for path in paired})
    pairing.pairs = [Pair(path, paired[path], names[path]) for path in paired]
    for path in transcripts:
        beside = folders[path.parent].recordings.get(path, [])
        if path not in chosen and not beside:
            pairing.unused[path] = "no recording of the same name lies beside it"
        elif path not in chosen and (used := [paired[one] for one in beside if one in paired]):
            pairing.unused[path] = f"{used[0].name} is used in its place"
    return pairing


def _is_transcript(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _files_of(
    sources: Sequence[str | Path], ours: set[Path], unused: dict[Path, str]
) -> tuple[dict[Path, Path], set[Path]]:
    """Each recording and transcript with its path below its source, and those named one by one."""
    below_source, named = dict[Path, Path](), set[Path]()
    for source in sources:
        path = local_path(source, "A recording")
        if path.is_dir():
            for file in _walk(root := path.resolve(), ours):
                below_source.setdefault(file, file.relative_to(root))
        elif not path.exists():
            raise UserError(f"{path} does not exist. Name a recording, a transcript or a folder.")
        else:
            # The file itself may be a link into a store of files that are named by their checksums.
            file = path.parent.resolve() / path.name
            if _is_transcript(file) or is_audio(file.name) or holds_sound(file):
                below_source.setdefault(file, Path(file.name))
                named.add(file)
            else:
                unused[file] = f"it is neither a recording nor a {FORMAT_NAMES} file"
    return below_source, named


def _walk(root: Path, ours: set[Path]) -> Iterator[Path]:
    """What `align` wrote to any folder on the way is passed over."""
    for folder, names in Folder(root).walk(str(root)):
        written = written_files(Path(folder))
        ours |= written
        for path in (Path(folder, name) for name in names):
            if (_is_transcript(path) or is_audio(path.name)) and path not in ours:
                yield path


def _best_transcript(
    recording: Path, found: list[_Candidate], language: str | None, named: set[Path]
) -> Path | None:
    """By language, then by format. Subtitles in another language are a translation."""
    if language:
        found = [
            one
            for one in found
            if one.transcript in named or _language_of(one.tag) in (None, _language_of(language))
        ]
    fitting = [one for one in found if not one.tag or _is_in(one.tag, language)] or found
    if not fitting:
        return None

    def preference(one: _Candidate) -> tuple[int, bool, int]:
        is_exact = one.tag == (language or "").lower()
        return (
            SUFFIXES.index(one.transcript.suffix.lower()),
            not is_exact,
            -len(one.transcript.name),
        )

    best = min(fitting, key=preference)
    rivals = [
        one.transcript.name
        for one in fitting
        if one.tag != best.tag
        and (
            preference(one)[:2] == preference(best)[:2]
            or not (_is_in(best.tag, language) or not best.tag)
        )
    ]
    if rivals:
        choice = "" if language else "Say which language is spoken with --language, or "
        raise UserError(
            f"{recording} has several transcripts: {', '.join([best.transcript.name, *rivals])}. "
            f"{choice}{'name' if choice else 'Name'} the one to use in place of the recording."
        )
    return best.transcript


def _language_of(tag: str) -> str | None:
    """None for a tag that is not known to be a language, such as `final`."""
    return next(filter(None, map(language_named, tag.split("."))), None)


def _is_in(tag: str, language: str | None) -> bool:
    if not (tag and language):
        return False
    code = _language_of(tag) or tag.replace("_", "-").replace(".", "-")
    return spelling_code(code) == spelling_code(language)


def _why_no_transcript(found: list[_Candidate], language: str | None) -> str:
    if found:
        return f"{found[0].transcript.name} is named for another language than {language}"
    return f"no {FORMAT_NAMES} file of the same name lies beside it"


def _without_copies(chosen: dict[Path, list[Path]], unused: dict[Path, str]) -> dict[Path, Path]:
    """Each recording's transcript. Of those that share one, the largest audio file is kept."""
    paired, seen = {}, dict[Path, Path]()
    for transcript, recordings in chosen.items():
        sounds = without_video_copies(path.name for path in recordings)
        best = max(
            recordings,
            key=lambda path: (path.name in sounds, path.exists() and path.stat().st_size),
        )
        first = seen.setdefault(Path(os.path.realpath(best)), best)
        if first == best:
            paired[best] = transcript
        for path in recordings:
            if path != first:
                unused[path] = f"it is taken for a copy of {first.name}"
    return paired


def _output_names(below_source: dict[Path, Path]) -> dict[Path, str]:
    """Each path below its source, without its suffix. Those that clash get more of their paths."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path, relative in below_source.items():
        groups[_name_key(str(relative.with_suffix("")))].append(path)
    names, taken = {}, set[str]()
    for group in sorted(groups.values(), key=len):
        common = os.path.commonpath([path.parent for path in group])
        for path in group:
            relative = path.relative_to(common) if len(group) > 1 else below_source[path]
            name = stem = str(relative.with_suffix(""))
            number = 1
            while _name_key(name) in taken:
                name = f"{stem}-{(number := number + 1)}"
            taken.add(_name_key(name))
            names[path] = name
    return names


def _name_key(name: str) -> str:
    """Some file systems ignore case, and a CTM file has `_` for a space."""
    return "_".join(loose_key(name).split())
