"""The clips with true texts on which the threshold is set."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earsmith.console import warn
from earsmith.inference.evaluation import check_can_score
from earsmith.labelling.request import LabelRequest
from earsmith.labelling.teacher import Teacher
from earsmith.remote.places import place_named
from earsmith.store.datasets import ALL, open_split
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips

# A hundred clips or more, which place a threshold well enough.
DEV_SECONDS = 20 * 60


@contextmanager
def open_dev(request: LabelRequest, teacher: Teacher) -> Iterator[Clips | None]:
    """A sample of --dev, or else of the dev split of the model's own run."""
    if request.dev:
        place, normaliser = place_named(request.dev), teacher.recogniser.info.normaliser
        split = ALL if Path(request.dev).is_file() else "dev"
        with open_split(place, split, normaliser) as (clips, _):
            check_can_score(teacher.recogniser, teacher.source, clips, request.dev)
            yield clips.sampled(DEV_SECONDS)
    elif request.min_confidence is None and (run := teacher.source.run):
        if not (store := store_of_run(run)):
            warn(
                f"The store of {run.path} has moved or changed, so it has no dev clips. Add --dev."
            )
        yield store.split("dev").sampled(DEV_SECONDS) or None if store else None
    else:
        yield None
