"""`noise.arrow` and `rooms.arrow`: a run's own copy of the noise and the rooms that it trains with.

Each sound is one record batch of 16-bit samples. The file is mapped and not read, so the ranks of
a node share one copy in memory.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from earsmith.checksums import file_checksum
from earsmith.files import replacing
from earsmith.runs.folder import Run
from earsmith.runs.state import SoundsRecord

Sound = NDArray[np.int16]
"""Mono at 16 kHz, with its peak at full scale."""

_SCHEMA = pa.schema([("samples", pa.int16())])


def as_sound(audio: NDArray[np.float32]) -> Sound:
    scale = np.iinfo(np.int16).max / max(float(np.abs(audio).max()), 1e-9)
    sound: Sound = np.rint(audio * scale).astype(np.int16)
    sound.flags.writeable = False  # As those of a mapped file are, so that one loop serves both.
    return sound


def sounds_file(run: Run, kind: str) -> Path:
    return run.path / f"{kind}.arrow"


def write_sounds(path: Path, sounds: Iterable[Sound]) -> None:
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        pa.ipc.new_file(file, _SCHEMA) as writer,
    ):
        for sound in sounds:
            writer.write_batch(pa.record_batch([sound], schema=_SCHEMA))


def read_sounds(path: Path) -> list[Sound]:
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return [reader.get_batch(at).column(0).to_numpy() for at in range(reader.num_record_batches)]


def is_as_recorded(path: Path, record: SoundsRecord) -> bool:
    return path.is_file() and file_checksum(path) == record["checksum"]
