"""`align`: a corpus of clips, cut from long recordings by their loose transcripts."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from earsmith.aligning.align_sources import align_sources
from earsmith.aligning.options import AlignOptions
from earsmith.aligning.summary import AlignSummary
from earsmith.inference.loading import ModelSource
from earsmith.remote.places import local_path


def align(
    model: str | Path,
    sources: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    language: str | None = None,
    tiers: str | Sequence[str] = (),
    max_seconds: float | None = None,
    min_confidence: float | None = None,
    device: str | None = None,
    network: str | None = None,
) -> AlignSummary:
    """Cut long recordings that have transcripts into clips to train on.

    It writes `train.jsonl`, word times and a page for review into the folder `output`, and returns
    a summary of what was kept and left out. A recording that cannot be aligned is listed under
    `failed`. If no clip at all can be cut, that is a `UserError`. A recording that an earlier call
    aligned in the same way is not aligned again.

    `model` is a CTC model. Each source is a recording, a transcript or a folder of them. A
    transcript lies beside its recording, with the same name and the suffix .txt, .srt, .vtt, .eaf
    or .TextGrid. `tiers` names the tiers of the last two that hold speech, and may use `*`.
    """
    options = AlignOptions.checked(
        language, [tiers] if isinstance(tiers, str) else tiers, max_seconds, min_confidence
    )
    return align_sources(
        lambda: ModelSource.find(model, network),
        [sources] if isinstance(sources, str | Path) else list(sources),
        local_path(output, "The folder for the corpus"),
        options,
        device,
    )
