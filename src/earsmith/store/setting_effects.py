"""Refusing the settings that have no effect on a new store, once its corpora are listed."""

from collections.abc import Iterable

from earsmith.errors import UserError
from earsmith.settings import effects
from earsmith.settings.data import DataSettings
from earsmith.settings.loading import flattened
from earsmith.store.listing import Listing
from earsmith.store.unused import part_names

_WITHOUT_COLUMNS = {"LibriSpeech", "Kaldi", "STM", "TIMIT"}


def check_only_data(keys: Iterable[str]) -> None:
    """For `prepare --set`. A file may hold other tables too, since it also serves `train`."""
    for key in keys:
        if key.partition(".")[0] != "data" or key == "data.weights":
            raise UserError(f"{key} would have no effect on a store. Give it to `earsmith train`.")


def check_data_effects(listing: Listing, settings: DataSettings) -> None:
    layouts = {source.corpus.layout for source in listing.sources}
    parts = part_names(listing)
    for name in settings.include:
        if name.lower() not in parts:
            raise UserError(
                f"--include {name} would have no effect: the corpus has no such part. Leave it "
                "out, or name a part that `prepare` lists as not used."
            )
    facts = {
        effects.TASK: listing.task,
        # A small Common Voice has nothing but its validated clips, and trains on them anyway.
        effects.HAS_VALIDATED: "validated" in parts or "Common Voice" in layouts,
        effects.HAS_COLUMNS: not layouts <= _WITHOUT_COLUMNS,
    }
    effects.check_effects(flattened({"data": settings.model_dump()}), {}, facts)
