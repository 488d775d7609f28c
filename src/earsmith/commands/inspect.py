"""`inspect`: summarise a store."""

from pathlib import Path

from earsmith.remote.places import place_named
from earsmith.store.remote import store_at
from earsmith.store.summary import StoreSummary, summarise


def inspect(store: str | Path) -> StoreSummary:
    """Summarise what a store holds.

    The result has its `language`, `clips` and `hours`. Under `splits` are each split's size, clip
    lengths, alphabet and rejected clips.
    """
    return summarise(store_at(place_named(store)))
