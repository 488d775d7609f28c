"""A run's [data] table against its stores: what they have fixed, and which clips it selects."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.launch.request import TrainRequest
from earsmith.runs.state import RunFacts, stores_recorded_in
from earsmith.settings.data import DataSettings, Limit
from earsmith.store.blocklist import read_blocklist
from earsmith.store.combined import stores_in
from earsmith.store.reader import Clips, Store
from earsmith.text.languages import DOTLESS_I, UNKNOWN, base_of, language_code

# The keys of [data] that a store fixes when it is prepared.
_STORE_SETTINGS = DataSettings.model_fields.keys() - {"limit", "exclude"}
# These say how a raw corpus is read, and not how its text is spelt.
_READING_SETTINGS = {"storage", "all_validated", "include", "columns"}


def shared_settings(store: Store) -> dict[str, Any]:
    """Those that all of its stores were prepared with."""
    first, *others = map(_settings_of, stores_in(store))
    return {key: first[key] for key in first if all(one[key] == first[key] for one in others)}


def _settings_of(store: Store) -> dict[str, Any]:
    """A setting that is newer than the store has its default."""
    made_with = DataSettings().model_dump() | store.header["settings"]
    return {key: made_with[key] for key in _STORE_SETTINGS} | {"language": store.header["language"]}


def check_store_settings(request: TrainRequest, store: Store, facts: RunFacts) -> None:
    settings, stores = request.settings.data, stores_in(store)
    keys = _STORE_SETTINGS & settings.model_fields_set
    if stores[1:]:
        # The language applies to them all, and a way of reading to the raw ones. An earlier run's
        # `config.toml` spells out the default of a setting that its stores did not share.
        keys -= {"language", *(key.removeprefix("data.") for key in request.recorded)}
        keys -= _READING_SETTINGS if any(_owned(facts)) else set()
    for one, key in product(stores, sorted(keys)):
        value, made_with = getattr(settings, key), _settings_of(one)[key]
        if not (_gives_same_texts(one, value) if key == "language" else value == made_with):
            raise UserError(
                f"{one.path} was prepared with data.{key} = {made_with!r}, not {value!r}. "
                "Leave that setting out, or prepare the corpus again with it."
            )


def _gives_same_texts(store: Store, language: str | None) -> bool:
    """Whether this language would give the store's texts, but for spellings that score alike."""
    named, stored = base_of(language_code(language or UNKNOWN)), base_of(store.normaliser.language)
    has_digits = store.header["findings"]["clips_with_digits"]
    is_harmless = stored == UNKNOWN and not has_digits and named not in DOTLESS_I
    return named in (stored, UNKNOWN) or is_harmless


def _owned(facts: RunFacts) -> Sequence[bool]:
    return [one["owns_store"] for one in stores_recorded_in(facts)]


def select_clips(store: Store, settings: DataSettings, facts: RunFacts) -> Clips:
    """A store that the run prepared itself has had the limit and the blocklist applied."""
    rows, first_row = [], 0
    for one, is_owned in zip(stores_in(store), _owned(facts), strict=True):
        rows.append(first_row + (one.all if is_owned else _selected_in(one, settings)).rows)
        first_row += len(one.all)
    return Clips(store, np.concatenate(rows))


def _selected_in(store: Store, settings: DataSettings) -> Clips:
    clips = store.all
    if settings.exclude:
        language = settings.language or store.normaliser.language
        clips = clips.without(read_blocklist(Path(settings.exclude), language))
        note(f"{settings.exclude} leaves out {len(store.all) - len(clips):,} clip(s).")
    return clips.limited(Limit.parse(settings.limit)) if settings.limit else clips
