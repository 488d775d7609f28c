"""`publish`: a model and its card, to the Hugging Face Hub, a folder or an archive."""

from pathlib import Path

from earsmith.release.destinations import Destination
from earsmith.release.publishing import PublishOptions, PublishResult, publish_model
from earsmith.release.scratch import cleaning_up_at_signals
from earsmith.remote.places import run_path


def publish(
    run: str | Path,
    repo: str | Path,
    *,
    licence: str | None = None,
    public: bool = False,
    lm: str | Path | None = None,
    checkpoint: bool = False,
    score: bool = True,
    examples: bool = True,
    dry_run: bool = False,
    network: str | None = None,
) -> PublishResult:
    """Publish a run, a saved model or an export to the Hugging Face Hub, a folder or an archive.

    The result has `kind` (hub, folder or archive), `place`, and `files` with their bytes.

    `repo` is `hf://OWNER/NAME`, a path, which may end in .zip or .tar.gz, or a URL such as
    `s3://bucket/model`. A bare `OWNER/NAME` is on the Hub if OWNER is yours there, a path if OWNER
    is a folder here, and refused if both. A new repository is private unless `public`. With
    `score`, the test split is first scored if it has not been. `examples` puts three dev
    transcripts in the model card. Edits to the card, in an export or at `repo`, are kept.
    """
    options = PublishOptions(
        licence=licence and licence.lower(),
        public=public,
        lm=lm,
        checkpoint=checkpoint,
        score=score,
        examples=examples,
        dry_run=dry_run,
        own_class=network,
    )
    with cleaning_up_at_signals():
        return publish_model(run_path(run), Destination.named(repo), options)
