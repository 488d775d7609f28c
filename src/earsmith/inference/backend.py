"""What transcription and evaluation need of a model, whatever runs it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from earsmith.text.normalise import Normaliser
    from earsmith.text.vocabulary import Vocabulary


class Backend(Protocol):
    @property
    def vocabulary(self) -> "Vocabulary": ...

    @property
    def normaliser(self) -> "Normaliser": ...

    @property
    def frame_samples(self) -> int:
        """Samples between two output frames; 0 for a classifier."""

    @property
    def usual_seconds(self) -> float:
        """The length that 19 in 20 of its training clips stayed under."""

    def scores(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        """Log-probabilities of one batch: (frames, outputs) a clip, without padding.

        A classifier gives (1, labels). A clip's scores do not depend on the rest of the batch.
        """
