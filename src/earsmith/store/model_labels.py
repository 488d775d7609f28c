"""Counting the clips whose transcripts a model wrote, for the header, the report and the card."""

from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import duration
from earsmith.runs.state import ModelLabelled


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


def without_paths(counts: list[ModelLabelled]) -> list[ModelLabelled]:
    """For a record that may be published. A name of two parts, as on the Hub, stays whole."""

    def public_name(model: str) -> str:
        path = PurePath(model)
        is_path = len(path.parts) > 2 or model.startswith(("/", ".", "~"))
        folder = path.parent if path.name == "model" else path  # A run keeps its model there.
        return (is_path and folder.name) or model

    return [{**one, "model": public_name(one["model"])} for one in counts]


def describe_model_labelled(counts: list[ModelLabelled]) -> list[str]:
    return [
        f"{one['clips']:,} training clip(s), {duration(one['hours'] * 3600)}, are model-labelled, "
        f"by {one['model']!r}. They never enter dev or test."
        for one in counts
    ]
