"""`inspect`: summarise a store."""

from pathlib import Path

from earsmith.store.reader import Store
from earsmith.store.summary import StoreSummary, summarise


def inspect(store: str | Path) -> StoreSummary:
    """Summarise a store. `splits` has each split's size, lengths, alphabet and rejections."""
    return summarise(Store(Path(store)))
