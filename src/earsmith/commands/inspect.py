"""`inspect`: what a store holds."""

from pathlib import Path
from typing import Any

from earsmith.store.reader import Store
from earsmith.store.summary import summarise


def inspect(store: str | Path) -> dict[str, Any]:
    """Clips, hours, speakers, lengths, alphabet and rejections, under `splits` for each split."""
    return summarise(Store(Path(store)))
