"""Comparisons in which today's code may add to what the release gave, but not take from it."""

import math

# The matrix product library, and with it the rounding, may differ from the release's.
TOLERANCE = 1e-4


def differences(released, current, path=""):
    """A line for each value in `released` that `current` lacks or has changed."""
    if isinstance(released, dict) and isinstance(current, dict):
        lines = [f"{path}/{key} is gone" for key in released if key not in current]
        for key in filter(current.__contains__, released):
            lines += differences(released[key], current[key], f"{path}/{key}")
        return lines
    if isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        return differences(dict(enumerate(released)), dict(enumerate(current)), path)
    if isinstance(released, float) and isinstance(current, float):
        is_same = math.isclose(released, current, rel_tol=TOLERANCE)
    else:
        is_same = released == current
    return [] if is_same else [f"{path} was {released!r}, and is {current!r}"]


def without_timings(record):
    timings = ("seconds", "wait_seconds", "elapsed_seconds")
    return {key: value for key, value in record.items() if key not in timings}
