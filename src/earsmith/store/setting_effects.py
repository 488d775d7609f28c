"""Refusing the settings that have no effect on a new store, once its corpora are listed."""

from collections.abc import Iterable

from earsmith.corpora.utterance import Task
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


class DataEffects:
    """Checks settings that are given to this many listings. An effect on any of them is enough."""

    def __init__(self, listings: int = 1) -> None:
        self._unseen, self._layouts, self._parts = listings, set[str](), set[str]()

    def add(self, listing: Listing, settings: DataSettings) -> None:
        self._layouts |= {source.corpus.layout for source in listing.sources}
        self._parts.update(part_names(listing))
        self._unseen -= 1
        if not self._unseen:
            _check_effects(settings, listing.task, self._layouts, self._parts)


def _check_effects(settings: DataSettings, task: Task, layouts: set[str], parts: set[str]) -> None:
    for name in settings.include:
        if name.lower() not in parts:
            raise UserError(
                f"--include {name} would have no effect: the corpus has no such part. Leave it "
                "out, or name a part that `prepare` lists as not used."
            )
    facts = {
        effects.TASK: task,
        # A small Common Voice has nothing but its validated clips, and trains on them anyway.
        effects.HAS_VALIDATED: "validated" in parts or "Common Voice" in layouts,
        effects.HAS_COLUMNS: not layouts <= _WITHOUT_COLUMNS,
    }
    effects.check_effects(flattened({"data": settings.model_dump()}), {}, facts)
