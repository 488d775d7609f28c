"""The clips with true texts on which the threshold is set."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from earsmith.console import warn
from earsmith.inference.evaluation import check_can_score
from earsmith.labelling.request import LabelRequest
from earsmith.labelling.teacher import Teacher
from earsmith.remote.places import Place, place_named
from earsmith.settings.data import DataSettings
from earsmith.store.building import open_listing
from earsmith.store.datasets import ALL, open_split, stored_data
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser

# A hundred clips or more, which place a threshold well enough.
DEV_SECONDS = 20 * 60
_MOST_UNSPLIT_CLIPS = 2_000


@contextmanager
def open_dev(request: LabelRequest, teacher: Teacher) -> Iterator[Clips | None]:
    """A sample of --dev, or else of the dev split of the model's own run."""
    if request.dev:
        place, normaliser = place_named(request.dev), teacher.recogniser.info.normaliser
        with open_split(place, _split_to_use(place), normaliser) as (clips, _):
            check_can_score(teacher.recogniser, teacher.source, clips, request.dev)
            yield clips.sampled(DEV_SECONDS)
    elif request.min_confidence is None and (run := teacher.source.run):
        if not (store := store_of_run(run)):
            warn(
                f"The store of {run.path} has moved or changed, so it has no dev clips. Add --dev."
            )
        dev = store.split("dev") if store else None
        yield dev.sampled(DEV_SECONDS) if dev else None
    else:
        yield None


def _split_to_use(place: Place) -> str:
    """A small corpus without splits is all dev, since a part of it would be too few clips."""
    if stored_data(place):
        return "dev"
    with open_listing([place], DataSettings(), Path(tempfile.gettempdir())) as listing:
        dev, train, test = (listing.in_splits(name).any() for name in ("dev", "train", "test"))
        return "dev" if dev or (train and test) or len(listing) > _MOST_UNSPLIT_CLIPS else ALL


def normaliser_for(teacher: Teacher, dev: Clips | None) -> Normaliser:
    """A model that names no language is taken to hear that of the dev clips."""
    own = teacher.recogniser.info.normaliser
    if dev and own.language == UNKNOWN:
        return replace(own, language=dev.store.normaliser.language)
    return own
