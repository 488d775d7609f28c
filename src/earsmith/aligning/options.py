"""What the user chose for one call of `align`."""

from collections.abc import Sequence
from dataclasses import dataclass

from earsmith.aligning.pairs import Pair
from earsmith.aligning.readers import read_passages
from earsmith.aligning.records import Passage
from earsmith.errors import UserError
from earsmith.text.languages import UNKNOWN, language_code


@dataclass(frozen=True)
class AlignOptions:
    language: str | None
    tiers: Sequence[str]
    max_seconds: float | None
    min_confidence: float | None

    @classmethod
    def checked(
        cls,
        language: str | None,
        tiers: Sequence[str],
        max_seconds: float | None,
        min_confidence: float | None,
    ) -> "AlignOptions":
        if max_seconds is not None and not 1 <= max_seconds <= 600:
            raise UserError(f"--max-seconds is {max_seconds:g}. Give 1 to 600.")
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise UserError(f"--min-confidence is {min_confidence:g}. Give 0 to 1.")
        code = language_code(language or UNKNOWN)
        return cls(None if code == UNKNOWN else code, tiers, max_seconds, min_confidence)

    def passages_of(self, pair: Pair, *, quiet: bool) -> list[Passage]:
        name = pair.recording.name
        return read_passages(
            pair.transcript, self.language, self.tiers, recording_name=name, quiet=quiet
        )
