"""Running the workers that transcribe, and then finishing the corpus."""

from contextlib import suppress

from earsmith.labelling.finishing import finish
from earsmith.labelling.outputs import check_outputs
from earsmith.labelling.request import LabelRequest, LabelResult
from earsmith.labelling.transcribing import transcribe_share
from earsmith.launch.stops import Interrupted, stop_requests
from earsmith.waiting import wait_for_lock


def run_labelling(request: LabelRequest, device: str | None) -> LabelResult:
    """A stop signal pauses the work, and the same request continues it."""
    request.check()
    check_outputs(request)
    with (
        stop_requests() as stops,
        suppress(Interrupted),
        stops.interrupting(),
        wait_for_lock(request.work_folder, "labelling"),
    ):
        if transcribe_share(request, 0, 1, device, lambda: stops.signal is not None):
            return finish(request)
    assert stops.signal
    return LabelResult(state="paused", output=request.output, reason=stops.signal.name)
