"""The gate on an export: its error on dev may exceed the model's by only so much."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import note, warn
from earsmith.errors import UserError
from earsmith.families.recogniser import Recogniser
from earsmith.inference.evaluation import score_clips
from earsmith.release.card import Int8Cost
from earsmith.scoring.metric import Metric
from earsmith.store.reader import Clips

DEV_SECONDS = 3_600
# A thorough gate is for Whisper, to which each short clip costs 30 s. An export that keeps the
# weights as they are should change nothing, and needs fewer clips.
THOROUGH_INT8_SECONDS, THOROUGH_SECONDS = 600, 90


class Comparison(TypedDict):
    """The error before and after exporting."""

    clips: int
    joined: bool
    """Whether the clips were played as one recording."""
    metric: str
    before: float
    after: float


class Gate:
    def __init__(
        self, dev: Clips | None, max_loss: float, *, int8: bool, is_thorough: bool
    ) -> None:
        """A thorough gate also plays the clips as one long recording."""
        seconds = THOROUGH_INT8_SECONDS if int8 else THOROUGH_SECONDS
        self._dev = dev.sampled(seconds if is_thorough else DEV_SECONDS) if dev else None
        self._max_loss, self._int8, self._is_thorough = max_loss, int8, is_thorough

    def score(self, recogniser: Recogniser) -> list[Metric]:
        """On the clips, and then on the long recording."""
        if not (dev := self._dev):
            return []
        recogniser = recogniser.for_clips(dev)
        scores = [score_clips(recogniser, dev)]
        if self._is_thorough:
            text = recogniser.recognise_blocks(map(dev.audio, range(len(dev)))).text
            scores.append(recogniser.score(dev, [" ".join(recogniser.references(dev))], [text]))
        return scores

    def check(self, before: Sequence[Metric], exported: Recogniser) -> list[Comparison]:
        """Refuse an export that costs too much."""
        cause = "int8" if self._int8 else "the export"
        if not self._dev:
            exported.recognise([np.zeros(SAMPLE_RATE, np.float32)])  # It must at least run.
            warn(
                f"The cost of {cause} is not measured: this model has no dev split. "
                "Add --data CORPUS."
            )
            return []
        comparisons = []
        for index, (old, new) in enumerate(zip(before, self.score(exported), strict=True)):
            clips = f"{len(self._dev):,} dev clips" + " joined into one recording" * index
            change = (
                f"takes the {old.error_name} on {clips} from {old.error:.2%} to {new.error:.2%}"
            )
            if 100 * (new.error - old.error) > self._max_loss + 1e-9:
                fix = "Leave out --int8, or allow more" if self._int8 else "Please report it"
                raise UserError(
                    f"The export is not kept: {cause} {change}, and --max-loss allows "
                    f"{self._max_loss:g} point(s). {fix}."
                )
            note(f"{'int8' if self._int8 else 'The export'} {change}.")
            comparisons.append(
                Comparison(
                    clips=len(self._dev),
                    joined=bool(index),
                    metric=old.error_name,
                    before=old.error,
                    after=new.error,
                )
            )
        return comparisons


def int8_cost(comparisons: Sequence[Comparison]) -> Int8Cost:
    if not comparisons:
        return {"clips": 0}
    on_clips = comparisons[0]
    return {
        "clips": on_clips["clips"],
        "metric": on_clips["metric"],
        "before": on_clips["before"],
        "after": on_clips["after"],
    }
