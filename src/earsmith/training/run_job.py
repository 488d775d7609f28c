"""What every rank does: plan the run, build the trainer, run the loop, and record the end."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

from earsmith.console import note
from earsmith.errors import EXIT_PAUSED
from earsmith.launch.hangup import despite_dead_output
from earsmith.launch.local import EventHandler
from earsmith.launch.pausing import pause_message
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.stops import StopRequests
from earsmith.launch.topology import RankInfo
from earsmith.parallel.process_group import join_process_group
from earsmith.training.build_trainer import build_trainer
from earsmith.training.finishing import finish_run, record_end, result_of
from earsmith.training.hardware import set_up_hardware
from earsmith.training.job import Job
from earsmith.training.plan_run import RunPlan, plan_run
from earsmith.training.setup_watch import SetupWatch, Verdict


def _exit_paused(reason: str, cause: str) -> NoReturn:
    note(pause_message(reason, cause))
    os._exit(EXIT_PAUSED)


def run_job(
    request: TrainRequest,
    rank: RankInfo,
    stops: StopRequests,
    *,
    on_hang: Callable[[str], None],
    on_event: EventHandler | None,
    on_forced_pause: Callable[[str, str], None] = _exit_paused,
) -> TrainResult:
    """`on_hang` and `on_forced_pause` must end the process. `on_event` reaches user callbacks."""

    def end(verdict: Verdict) -> None:
        if verdict.pause_reason:
            on_forced_pause(verdict.pause_reason, verdict.cause)
        on_hang(verdict.cause)

    on_event = partial(despite_dead_output, on_event) if on_event else None
    watch = SetupWatch(request, rank, stops, end)
    with ExitStack() as cleanup, ExitStack() as setting_up:
        setting_up.enter_context(watch.watching())
        group = cleanup.enter_context(join_process_group(rank, request.run.logs, watch.heartbeats))
        watch.heartbeats.mark_all_joined()
        job = Job(request=request, group=group, stops=stops, cleanup=cleanup)
        watch.record = job.record_verdict
        with job.recording_failure(), setting_up:
            plan = plan_run(job, hardware := set_up_hardware(job))
            if not isinstance(plan, RunPlan):  # It paused while preparing, or was finished already.
                result = group.on_first(lambda: result_of(job.run)) | {"state": plan}
            else:
                trainer = build_trainer(plan, job, hardware, on_event)
                group.gather(None)  # Each rank takes its own time to load, and that is no hang.
                setting_up.close()
                job.watch_for_hangs(on_hang)
                if request.trial:
                    return trainer.trial()
                pause_reason = trainer.train()
                # torchrun kills all ranks when one exits, so each waits until rank 0 has written.
                result = group.on_first(lambda: record_end(job.run, trainer.progress, pause_reason))
        if result["state"] != "finished":
            return result
        # The model is delivered, so a fault from here on does not mark the run as failed.
        group.watchdog.stop()
        return group.on_first(lambda: finish_run(request, result, has_trained=job.owns_state))
