"""What is kept of the model's pass over a recording: about 1 MB per hour, and no audio."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from earsmith.aligning.loudness import Loudness
from earsmith.families.recogniser import TimedTokens
from earsmith.files import replacing


class ModelPass(NamedTuple):
    tokens: TimedTokens
    loudness: Loudness

    def save(self, path: Path) -> None:
        tokens, loudness = np.array(self.tokens, np.int32), self.loudness
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, tokens=tokens, decibels=loudness.decibels, seconds=loudness.seconds)

    @classmethod
    def load(cls, path: Path) -> "ModelPass | None":
        """None also if the file is damaged, which the archive's checksums show."""
        damage = BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError
        with suppress(*damage), path.open("rb") as file, np.load(file) as saved:
            loudness = Loudness(saved["decibels"], float(saved["seconds"]))
            return cls(TimedTokens(*saved["tokens"].astype(np.intp)), loudness)
        return None
