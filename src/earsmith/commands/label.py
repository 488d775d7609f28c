"""`label`: a corpus from recordings that have no text."""

from collections.abc import Iterable
from pathlib import Path

from earsmith.labelling.request import LabelRequest, LabelResult
from earsmith.labelling.workers import run_labelling
from earsmith.remote.places import local_name


def label(
    model: str | Path,
    audio: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    language: str | None = None,
    dev: str | Path | None = None,
    min_confidence: float | None = None,
    second_model: str | Path | None = None,
    device: str | None = None,
    network: str | None = None,
) -> LabelResult:
    """Transcribe the speech in files or folders, and write the trustworthy clips as a corpus.

    The corpus is `train.jsonl` in the folder `output`. A clip needs `min_confidence`, which by
    default is set on `dev`, or on the dev split of the model's own run, and else is 0.7. With a
    `second_model`, the two must also agree. The result's `state` is finished, or paused after a
    signal. The same call continues, and no call transcribes what an earlier one has.
    """
    names = [audio] if isinstance(audio, str | Path) else audio
    request = LabelRequest(
        model=str(model),
        audio=tuple(local_name(name, "A recording") for name in names),
        output=local_name(output, "The folder for the corpus"),
        language=language,
        second_model=str(second_model) if second_model else None,
        dev=str(dev) if dev else None,
        min_confidence=min_confidence,
        network=network,
    )
    return run_labelling(request, device)
