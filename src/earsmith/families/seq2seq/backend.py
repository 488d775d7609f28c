"""What the recogniser asks of whatever runs the network: PyTorch or CTranslate2."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from earsmith.families.recogniser import Audio

Encoded = TypeVar("Encoded")


class Generated(NamedTuple):
    ids: list[int]
    """Without the prompt and the end token."""
    has_ended: bool
    """False if it was stopped: at the limit on tokens, or in a loop."""
    log_probability: float
    """The mean over its tokens."""
    no_speech: float
    """The model's own probability that there is no speech."""


class Alignment(NamedTuple):
    frames: NDArray[np.int64]
    """(tokens + 1,): the encoder's frame at which each token begins, and where the last ends."""
    probabilities: NDArray[np.float64]
    """(tokens,)"""


class Backend(Protocol[Encoded]):
    """In each method, no clip's result may depend on the other clips."""

    @property
    def batch_windows(self) -> int:
        """How many clips to give it at a time, with a beam of one."""

    def for_many_clients(self) -> tuple[Self, int]:
        """One that gives the most audio a second, and how many threads should call it."""

    def encode(self, clips: Sequence[Audio]) -> Encoded: ...

    def language_probabilities(self, encoded: Encoded) -> list[dict[str, float]]: ...

    def generate(
        self, encoded: Encoded, prompts: list[list[int]], seconds: Sequence[float], beam_width: int
    ) -> list[Generated]: ...

    def align(
        self, encoded: Encoded, clip: int, prompt: list[int], ids: list[int], frames: int
    ) -> Alignment:
        """For one of the clips. `ids` are text alone, and `frames` leave out its padding."""
