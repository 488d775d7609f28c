"""Refusing the settings that have no effect on a new store, once its corpora are listed."""

from collections.abc import Iterable

from earsmith.errors import UserError
from earsmith.settings import effects
from earsmith.settings.data import DataSettings
from earsmith.settings.loading import flattened
from earsmith.store.listing import Listing

_WITHOUT_COLUMNS = {"LibriSpeech", "Kaldi", "STM", "TIMIT"}


def check_only_data(keys: Iterable[str]) -> None:
    """For `prepare --set`. A file may hold other tables too, since it also serves `train`."""
    for key in keys:
        if key.partition(".")[0] != "data":
            raise UserError(f"{key} would have no effect on a store. Give it to `earsmith train`.")


def check_data_effects(listing: Listing, settings: DataSettings) -> None:
    layouts = {source.corpus.layout for source in listing.sources}
    parts = {extra.name for source in listing.sources for extra in source.corpus.extras}
    # A part may also be a value of a split column, which only its rows show.
    may_have_rows = bool(listing.array("is_extra").any()) or not listing.is_whole
    is_named = not parts.isdisjoint(name.lower() for name in settings.include)
    facts = {
        effects.TASK: listing.task,
        # A small Common Voice has nothing but its validated clips, and trains on them anyway.
        effects.HAS_VALIDATED: "validated" in parts or "Common Voice" in layouts or may_have_rows,
        effects.INCLUDES_CLIPS: is_named or may_have_rows,
        effects.HAS_COLUMNS: not layouts <= _WITHOUT_COLUMNS,
    }
    effects.check_effects(flattened({"data": settings.model_dump()}), {}, facts)
