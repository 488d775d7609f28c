"""The settings that decide what a store holds, and how a run mixes several."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, field_validator

from earsmith.settings.section import Section

Storage = Literal["compact", "flac", "wav"]
Role = Literal[
    "path", "text", "label", "speaker", "split", "offset", "start", "end", "duration",
    "sample_rate", "channel", "age", "gender", "accent", "locale",
]  # fmt: skip


@dataclass(frozen=True)
class Limit:
    amount: float
    unit: Literal["fraction", "seconds", "clips"]

    @classmethod
    def parse(cls, text: str) -> "Limit":
        found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?|\.\d+) ?(%|h|m|min|s|)", text.strip().lower())
        amount, unit = (float(found[1]), found[2]) if found else (0.0, "")
        if amount <= 0 or (unit == "%" and amount > 100) or (not unit and amount % 1):
            raise ValueError("give a share such as 3%, a length such as 10h, or a number of clips")
        if unit == "%":
            return cls(amount / 100, "fraction")
        if unit:
            return cls(amount * {"h": 3600, "m": 60, "s": 1}[unit[0]], "seconds")
        return cls(amount, "clips")


class DataSettings(Section):
    language: str | None = None
    """The language's code, such as `de` or `zh-CN`, which decides how case is handled and numbers
    are spelled out. Set it if the corpus does not state its own."""
    limit: str | None = None
    """Use only a seeded subset of the corpus, for a quick try. Give a share (`3%`), a length
    (`10h`) or a number of clips (`1000`)."""
    exclude: str | None = None
    """A file that names clips to leave out, one per line. Use it for clips with wrong transcripts,
    such as those that `suspects` finds."""
    storage: Storage = "compact"
    """How the store holds audio. `compact` keeps compressed audio as it is. `flac` and `wav` take
    more disk and decode faster, so choose one if training waits for audio."""
    alphabet: Annotated[str, Field(min_length=1)] | None = None
    """The only letters that transcripts may have. Others are mapped to these, or their training
    clips are rejected. By default they are inferred from the corpus. Set it if that keeps or drops
    the wrong letters."""
    replacements: dict[Annotated[str, Field(min_length=1)], str] = Field(default_factory=dict)
    """Text to replace in transcripts before normalising, such as `{ "%" = " prozent " }`. Use it
    for symbols and abbreviations that are spoken as words."""
    all_validated: bool = False
    """Train on every validated Common Voice clip whose speaker and sentence are not in dev or test.
    Turn it on for more speech than the official train split has."""
    include: list[str] = Field(default_factory=list)
    """Also train on these parts of the corpus that lie outside its splits, such as `["other"]`. Use
    it for more speech, if you trust their transcripts."""
    columns: dict[Role, str] = Field(default_factory=dict)
    """Which column of a table holds what, by title or number, such as `{ text = "Satz" }`. Set it
    if earsmith does not find a column, or takes the wrong one."""
    keep_vowel_marks: bool = False
    """Keep the optional vowel marks of Arabic and Hebrew script. Turn it on if the transcripts are
    fully marked, and the model should write the marks too."""

    @field_validator("include", mode="before")
    @classmethod
    def _as_list(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @field_validator("columns", mode="before")
    @classmethod
    def _numbers_as_text(cls, columns: object) -> object:
        return {k: str(v) for k, v in columns.items()} if isinstance(columns, dict) else columns

    @field_validator("limit", mode="before")
    @classmethod
    def _is_limit(cls, limit: object) -> str | None:
        if limit is None:
            return None
        Limit.parse(str(limit))
        return str(limit).strip().lower()


class RunDataSettings(DataSettings):
    """A run's [data] table. The keys that it adds are no part of any store."""

    weights: list[Annotated[float, Field(ge=0, le=1e18)]] | None = None
    """Each corpus's share of the training audio, such as `[3, 1]`. A corpus with 0 is only scored.
    Set it to give a small corpus more weight. By default, shares follow the corpora's sizes."""

    @field_validator("weights", mode="before")
    @classmethod
    def _is_list(cls, weights: object) -> object:
        if isinstance(weights, str | int | float):
            raise ValueError("give a list with a number for each corpus, such as [3,1]")
        return weights

    @field_validator("weights")
    @classmethod
    def _has_a_share(cls, weights: list[float] | None) -> list[float] | None:
        if weights is not None and not any(weights):
            raise ValueError("at least one corpus needs a weight above 0")
        return weights

    @property
    def of_store(self) -> DataSettings:
        return DataSettings(**self.model_dump(exclude={"weights"}, exclude_unset=True))
