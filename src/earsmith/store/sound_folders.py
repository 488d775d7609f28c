"""A user's folder of noise or of rooms, and the bounded part of it that a run takes.

The files are taken in the order of a hash of their paths within the folder. That spreads the part
over the subfolders, and makes it the same wherever the folder lies and however it is listed.
"""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.blocks import SAMPLE_RATE, AudioError, DecodeOptions, DecodeReport
from earsmith.audio.decode import decode_stream
from earsmith.audio.responses import direct_path
from earsmith.checksums import bytes_checksum
from earsmith.corpora.trees import Folder, is_audio
from earsmith.errors import UserError
from earsmith.machine.cores import usable_cores
from earsmith.runs.sounds import Sound, as_sound
from earsmith.settings.recipe import AugmentSettings
from earsmith.threads import ordered_map

MOST_FILES, MOST_SECONDS = 2_000, 2 * 3600
# Each noise file gives an equal share of `MOST_SECONDS`, but no less than this.
LEAST_SHARE_SECONDS = 10
# A longer noise is cut into pieces of this length, each as likely to be drawn as a file.
PIECE_SECONDS = 60
RESPONSE_SECONDS = 1.5
# A response is looked for in this much of a file's start.
_SEARCHED_SECONDS = 10
# The direct path begins with a ripple, of which this many samples are kept.
_LEAD_SAMPLES = 16
# A stretch that spans less than this is silence, or the dither of 16 bits.
_SILENT_SPAN = 2.5 / 32_768
_PROBED_BYTES = 4_096
_MOST_THREADS = 8

Audio = NDArray[np.float32]


@dataclass(frozen=True)
class SoundFolder:
    kind: str
    """`noise` or `rooms`, as its flag is named."""
    path: Path
    """A folder, or one file."""

    @cached_property
    def files(self) -> list[Path]:
        """Its audio files, in the order in which they are taken."""
        return [self._root / name for name in sorted(self._names(), key=_hash_of_name)]

    def check(self) -> None:
        """Refuse a folder with nothing to take. It stops at the first file that can be used."""
        what = "recordings of noise" if self.kind == "noise" else "room impulse responses"
        fix = f"Give --{self.kind} a folder of {what}."
        if not self.path.exists():
            raise UserError(f"{self.path} does not exist. {fix}")
        faults = []
        for name in islice(self._names(), MOST_FILES):
            found = self._read(self._root / name, 1)
            if not isinstance(found, AudioError):
                return
            faults.append(f"{self._root / name}: {found}")
        if not faults:
            raise UserError(f"{self.path} holds no audio files. {fix}")
        raise UserError(f"{self.path} holds no {what} that can be used ({faults[0]}). {fix}")

    def read(self) -> Iterator[tuple[Path, list[Sound] | AudioError]]:
        """Each file that is taken, with its sounds or the reason why it has none."""
        files, samples = self.files[:MOST_FILES], 0
        share = max(MOST_SECONDS / max(len(files), 1), LEAST_SHARE_SECONDS)
        threads = min(usable_cores(), _MOST_THREADS)
        results = ordered_map(lambda path: self._read(path, share), files, threads)
        for path, found in zip(files, results, strict=True):
            yield path, found
            samples += 0 if isinstance(found, AudioError) else sum(map(len, found))
            if samples >= MOST_SECONDS * SAMPLE_RATE:
                return

    def fingerprint(self) -> str:
        """Of the name, the size and a few middle bytes of each file that may be taken."""
        parts = []
        for path in self.files[:MOST_FILES]:
            with suppress(OSError):
                if path.is_file():
                    with path.open("rb") as file:
                        size = os.fstat(file.fileno()).st_size
                        middle = os.pread(file.fileno(), _PROBED_BYTES, size // 2)
                    parts.append((path.relative_to(self._root).as_posix(), size, middle))
        return f"{bytes_checksum(ascii(parts).encode()):016x}"

    @cached_property
    def _root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def _names(self) -> Iterator[str]:
        """The audio files' paths within the folder. Subfolders are listed only when reached."""
        if not self.path.is_dir():
            yield self.path.name
            return
        tree = Folder(self.path)
        for folder, names in tree.walk(tree.root):
            inside = Path(folder).relative_to(tree.root).as_posix()
            yield from (f"{inside}/{name}" for name in filter(is_audio, names))

    def _read(self, path: Path, seconds: float) -> list[Sound] | AudioError:
        if not path.is_file():
            return AudioError("it is not a file")
        try:
            return _noise(path, seconds) if self.kind == "noise" else [_response(path)]
        except AudioError as error:
            return AudioError(str(error))  # Its traceback would keep the decoded audio alive.


def sound_folders(settings: AugmentSettings) -> list[SoundFolder]:
    return [SoundFolder(kind, Path(name)) for kind, name in settings.folders.items()]


def _hash_of_name(name: str) -> int:
    return bytes_checksum(os.fsencode(name))


def _sounding_parts(path: Path, seconds: float) -> Iterator[Audio]:
    """A file's first `seconds` that are not silent, from the first channel that has any.

    Mixing the channels would decode the whole file, and blur an impulse response.
    """
    wanted = left = int(seconds * SAMPLE_RATE)
    report, channel = DecodeReport(), 0
    while left == wanted:
        if channel and channel >= report.channels:
            raise AudioError("it is silent")
        options = DecodeOptions(channel=channel, name=path.name, skips_damage=True)
        with closing(decode_stream(path, options, report)) as blocks:
            for block in blocks:
                for part in np.split(block, range(SAMPLE_RATE, len(block), SAMPLE_RATE)):
                    if np.ptp(part) > _SILENT_SPAN:
                        yield part[:left]
                        if (left := left - len(part)) <= 0:
                            return
        channel += 1


def _noise(path: Path, seconds: float) -> list[Sound]:
    """The last piece takes the remainder, which alone would be drawn as often as a whole one."""
    sounds, held, piece = list[Sound](), list[Audio](), PIECE_SECONDS * SAMPLE_RATE
    for part in _sounding_parts(path, seconds):
        held.append(part)
        if sum(map(len, held)) >= 2 * piece:
            first, *held = np.split(np.concatenate(held), [piece])
            sounds.append(as_sound(first - first.mean()))
    last = np.concatenate(held)
    return [*sounds, as_sound(last - last.mean())]


def _response(path: Path) -> Sound:
    """From just before the direct path, until all but a ten-thousandth of the energy is past."""
    audio = np.concatenate(list(_sounding_parts(path, _SEARCHED_SECONDS)))
    start = max(direct_path(audio) - _LEAD_SAMPLES, 0)
    response = audio[start : start + int(RESPONSE_SECONDS * SAMPLE_RATE)]
    energy = np.cumsum(np.square(response, dtype=np.float64))
    lasts = len(response) > SAMPLE_RATE / 2 and energy[len(energy) // 2] < 0.6 * energy[-1]
    if lasts or energy[-1] < 0.8 * np.square(audio, dtype=np.float64).sum():
        raise AudioError("it does not die away, as an impulse response does")
    return as_sound(response[: np.searchsorted(energy, 0.9999 * energy[-1]) + 1])
