"""One worker's share of the transcribing."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from earsmith.audio.decode import SAMPLE_RATE, AudioError, stream_audio
from earsmith.audio.speech import Stretch
from earsmith.labelling import journal
from earsmith.labelling.dev import normaliser_for, open_dev
from earsmith.labelling.journal import Candidate, Entry, FailureEntry, Journals, SectionEntry
from earsmith.labelling.plan import LabelPlan
from earsmith.labelling.progress import WorkDone
from earsmith.labelling.request import LabelRequest
from earsmith.labelling.sections import Passage, Section, passages_of, sections_of
from earsmith.labelling.sizing import byte_count
from earsmith.labelling.teacher import Teacher
from earsmith.machine.cores import usable_cores
from earsmith.store.of_run import clips_digest
from earsmith.store.reader import Clips
from earsmith.threads import ordered_map

# Sections are transcribed and journalled in groups, of which a kill loses one at most.
GROUP_SECONDS, GROUP_SECTIONS = 200.0, 32
DEV_SECTION_CLIPS = 8
# Each of these has to decode the dev split of a raw corpus.
MOST_DEV_WORKERS = 4
_MOST_DETECTOR_THREADS = 4
# A recording that is more than this part of one worker's bytes is shared among all of them.
_SHARED_PART = 0.25


@dataclass(frozen=True)
class _Pending:
    """A section on its way to the models."""

    audio: str
    """The recording's checksum."""
    section: Section
    passages: Sequence[Passage] = ()


def transcribe_share(
    request: LabelRequest,
    rank: int,
    size: int,
    device: str | None,
    should_stop: Callable[[], bool],
    on_work: Callable[[WorkDone], None] = lambda _: None,
) -> bool:
    """Do what no journal holds yet of the share of worker `rank` of `size`. True if that is all.

    `should_stop` is asked between groups. An exception or a kill is as safe at any moment.
    """
    recordings = request.recordings()
    models = filter(None, [request.model, request.second_model])
    teachers = [Teacher.load(model, request, device) for model in models]
    dev_size = min(size, MOST_DEV_WORKERS)
    with open_dev(request, teachers[0]) if rank < dev_size else nullcontext() as dev:
        request.work_folder.mkdir(parents=True, exist_ok=True)
        if rank == 0:
            LabelPlan(
                recordings=list(map(str, recordings)),
                model_name=teachers[0].name,
                model_keys=[teacher.key for teacher in teachers],
                normaliser=normaliser_for(teachers[0], dev).to_dict(),
                dev_digest=clips_digest(dev) if dev else None,
            ).write(request)
        worker = _Worker(request.work_folder, teachers, rank, size, should_stop, on_work)
        if dev and not worker.transcribe_dev(dev, dev_size):
            return False
    return worker.transcribe_recordings(recordings)


def owners_of(byte_counts: Sequence[int], size: int) -> list[int | None]:
    """Each recording's worker, or None for one whose sections go to the workers in turn.

    Every worker has to decode a shared recording, so only those are shared that are too long to
    be balanced whole. What is done already does not count, since workers start at different times.
    """
    most_bytes = _SHARED_PART * sum(byte_counts) / size
    loads, owners = [(0, rank) for rank in range(size)], dict[int, int]()
    for number in sorted(range(len(byte_counts)), key=lambda number: -byte_counts[number]):
        if byte_counts[number] <= most_bytes:
            load, owners[number] = loads[0]
            heapq.heapreplace(loads, (load + byte_counts[number], owners[number]))
    return [owners.get(number) for number in range(len(byte_counts))]


class _Worker:
    def __init__(
        self,
        folder: Path,
        teachers: list[Teacher],
        rank: int,
        size: int,
        should_stop: Callable[[], bool],
        on_work: Callable[[WorkDone], None],
    ) -> None:
        self._folder, self._teachers, self._rank, self._size = folder, teachers, rank, size
        self._should_stop, self._done = should_stop, Journals(folder)
        self._on_work, self._unwritten = on_work, list[Entry]()

    def transcribe_dev(self, dev: Clips, size: int) -> bool:
        """Only the first model is needed, since the threshold is on its confidence."""
        teacher, digest = self._teachers[0], clips_digest(dev)
        done, texts = self._done.sections(teacher.key, digest), dev.column("raw_text").to_pylist()
        firsts = range(0, len(dev), DEV_SECTION_CLIPS)
        for number in range(self._rank, len(firsts), size):
            if number in done:
                continue
            if self._should_stop():
                return False
            rows = range(len(dev))[firsts[number] :][:DEV_SECTION_CLIPS]
            read = teacher.read_clips([Stretch.of(dev.audio(row)) for row in rows])
            entry = SectionEntry(
                kind="section",
                model=teacher.key,
                audio=digest,
                number=number,
                is_last=number == len(firsts) - 1,
                seconds=sum(one.duration for one in read),
                candidates=[
                    one._replace(reference=texts[row]) for one, row in zip(read, rows, strict=True)
                ],
            )
            journal.append(self._folder, self._rank, [entry])
            self._on_work(WorkDone(dev_clips=len(rows)))
        return True

    def transcribe_recordings(self, recordings: list[Path]) -> bool:
        """Threads look for speech in the sections to come, while the model transcribes."""
        owners = owners_of(list(map(byte_count, recordings)), self._size)
        remaining = (
            _Pending(audio, section)
            for number, (path, owner) in enumerate(zip(recordings, owners, strict=True))
            if owner in (None, self._rank)
            for audio, section in self._remaining(path, number if owner is None else None)
        )
        threads, group = min(usable_cores(), _MOST_DETECTOR_THREADS), list[_Pending]()
        for pending in ordered_map(_with_passages, remaining, threads):
            if self._should_stop():
                return False
            group.append(pending)
            if _is_full(group, self._teachers[0].batch_scale):
                self._transcribe(group)
                group = []
        self._transcribe(group)
        return True

    def _remaining(self, path: Path, first_turn: int | None) -> Iterator[tuple[str, Section]]:
        """Each section to do, after the recording's checksum.

        `first_turn` says which worker has the first section of a shared recording.
        """
        try:
            file = self._done.identify(path)
        except OSError:  # `finish` meets the same error, and reports it.
            return
        audio = file["audio"]
        if not self._done.has(file):
            self._unwritten.append(file)

        def is_own(number: int) -> bool:
            return first_turn is None or (first_turn + number) % self._size == self._rank

        def is_wanted(number: int) -> bool:
            return is_own(number) and any(self._lacks(one, audio, number) for one in self._teachers)

        earlier = self._done.sections(self._teachers[0].key, audio)
        if kept := [earlier[n]["seconds"] for n in earlier if is_own(n) and not is_wanted(n)]:
            self._on_work(WorkDone(earlier_seconds=sum(kept)))
        count = self._done.section_count(self._teachers[0].key, audio)
        if count and not any(map(is_wanted, range(count))):
            return
        try:
            for section in sections_of(stream_audio(path), is_wanted):
                yield audio, section
        except AudioError as error:
            self._unwritten.append(FailureEntry(kind="failure", audio=audio, error=str(error)))

    def _lacks(self, teacher: Teacher, audio: str, number: int) -> bool:
        return number not in self._done.sections(teacher.key, audio)

    def _transcribe(self, group: list[_Pending]) -> None:
        for teacher in self._teachers:
            lacking = [one for one in group if self._lacks(teacher, one.audio, one.section.number)]
            passages = [passage for one in lacking for passage in one.passages]
            read = iter(teacher.read_passages(passages))
            for pending in lacking:
                candidates = list(chain(*(next(read) for _ in pending.passages)))
                self._unwritten.append(_entry(teacher, pending, candidates))
            journal.append(self._folder, self._rank, self._unwritten)
            self._unwritten.clear()
        self._on_work(WorkDone(seconds=sum(len(one.section.audio) for one in group) / SAMPLE_RATE))


def _with_passages(pending: _Pending) -> _Pending:
    return replace(pending, passages=passages_of(pending.section))


def _is_full(group: list[_Pending], scale: int) -> bool:
    seconds = sum(len(pending.section.audio) for pending in group) / SAMPLE_RATE
    return seconds >= scale * GROUP_SECONDS or len(group) >= scale * GROUP_SECTIONS


def _entry(teacher: Teacher, pending: _Pending, candidates: list[Candidate]) -> SectionEntry:
    section = pending.section
    start = section.start / SAMPLE_RATE
    return SectionEntry(
        kind="section",
        model=teacher.key,
        audio=pending.audio,
        number=section.number,
        is_last=section.is_last,
        seconds=len(section.audio) / SAMPLE_RATE,
        candidates=[one._replace(offset=round(start + one.offset, 3)) for one in candidates],
    )
