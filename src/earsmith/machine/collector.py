"""Sparing a process of our own the garbage collector's walks over all that PyTorch imports."""

import atexit
import gc

# Python's default of 10 walks them a dozen times while they are imported.
_YOUNG_COLLECTIONS_PER_FULL = 500


def spare_full_collections() -> None:
    """Saves about a second at the start and another at the exit. Not for a user's own process."""
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)
