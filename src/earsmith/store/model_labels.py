"""Counting the clips whose transcripts a model wrote, for the header, the report and the card."""

from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from earsmith.audio.decode import SAMPLE_RATE


class ModelLabelled(TypedDict):
    """The clips that one model labelled."""

    model: str
    clips: int
    hours: float


def count_model_labelled(models: pa.ChunkedArray, samples: pa.ChunkedArray) -> list[ModelLabelled]:
    """From the index's columns `labelled_by_model` and `samples`. The most hours come first."""
    table = pa.table({"model": models, "samples": samples}).filter(pc.not_equal(models, ""))
    sums = table.group_by("model").aggregate([("samples", "count"), ("samples", "sum")])
    return [
        {
            "model": row["model"],
            "clips": row["samples_count"],
            "hours": row["samples_sum"] / SAMPLE_RATE / 3600,
        }
        for row in sums.sort_by([("samples_sum", "descending"), ("model", "ascending")]).to_pylist()
    ]
