"""From words that are timed in frames to a hypothesis."""

from collections.abc import Iterable, Iterator

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.decoding.greedy import TimedWord
from earsmith.families.hypothesis import Hypothesis, Word
from earsmith.families.recogniser import Audio
from earsmith.text.words import has_unspaced


class CountedBlocks:
    """A recording's blocks, and how many samples of them have been read."""

    def __init__(self, blocks: Iterable[Audio]) -> None:
        self._blocks, self.samples = blocks, 0

    def __iter__(self) -> Iterator[Audio]:
        for block in self._blocks:
            self.samples += len(block)
            yield block


def placed(words: Iterable[TimedWord], first_frame: int) -> list[TimedWord]:
    """The words of a part that begins at this frame of a recording."""
    return [
        word._replace(
            first_frame=word.first_frame + first_frame,
            end_frame=word.end_frame + first_frame,
            is_spaced=word.is_spaced or (index == 0 and not has_unspaced(word.text)),
        )
        for index, word in enumerate(words)
    ]


def text_of(words: Iterable[TimedWord]) -> str:
    return "".join(" " * word.is_spaced + word.text for word in words).lstrip()


def hypothesis_of(words: list[TimedWord], frame_samples: int, samples: int) -> Hypothesis:
    def seconds(frame: int) -> float:
        return round(min(frame * frame_samples, samples) / SAMPLE_RATE, 3)

    return Hypothesis(
        text=text_of(words),
        confidence=sum(word.confidence for word in words) / max(len(words), 1),
        words=[
            Word(
                word=word.text,
                start=seconds(word.first_frame),
                end=seconds(word.end_frame),
                confidence=round(word.confidence, 4),
            )
            for word in words
        ],
    )
