"""`suspects`: clips ranked by how badly their audio and their transcript disagree."""

from pathlib import Path

from earsmith.files import check_table_place, write_table
from earsmith.inference.evaluation import Suspect, find_suspects
from earsmith.inference.loading import ModelSource
from earsmith.remote.places import local_path, place_named


def suspects(
    model: str | Path,
    data: str | Path,
    *,
    split: str = "train",
    top: str | int | None = None,
    output: str | Path | None = None,
    device: str | None = None,
    network: str | None = None,
) -> list[Suspect]:
    """Find the clips whose transcripts are most likely to be wrong.

    It returns a list, the most suspect first. Each clip has its `path`, a `score` that is higher
    for a worse fit, its transcript as `said`, and what the model wrote as `heard`.

    `top` keeps a number of clips or a share, such as `5%`. `output` is a file to list them in,
    which `prepare` and `train` accept as `exclude`.
    """
    place, table = place_named(data), local_path(output, "The list of clips") if output else None
    if table:
        check_table_place(table, "path\tscore")
    source = ModelSource.find(model, network)
    rows = find_suspects(source, place, split=split, top=top, device=device)
    if table:
        write_table(table, rows)
    return rows
