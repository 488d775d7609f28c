"""One job of a run, as one rank lives it: open, train, and record how it ended."""

import socket
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from earsmith.console import duration, note
from earsmith.errors import EXIT_BUG, EXIT_USER, UserError, message_for_user
from earsmith.files import remove
from earsmith.launch.stops import Interrupted, StopRequests
from earsmith.launch.topology import RankInfo
from earsmith.machine.device import choose_device
from earsmith.parallel.process_group import PeerLostError, ProcessGroup, join_process_group
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, ModelHeader
from earsmith.settings.loading import validated
from earsmith.settings.run import Settings
from earsmith.store.reader import Store
from earsmith.store.staging import staged
from earsmith.training import forecast
from earsmith.training.assembly import assemble
from earsmith.training.loop import Trainer
from earsmith.training.opening import Opening, Request
from earsmith.training.recipe import Hardware
from earsmith.training.reporter import dev_summary
from earsmith.training.setup import read_setup
from earsmith.training.tuning import own_cores, share_of_cores, tuned

Result = dict[str, Any]


def run_job(
    request: Request,
    place: RankInfo,
    stops: StopRequests,
    on_hang: Callable[[str], None],
    on_finish: Callable[[Run, Settings, bool], Result],
) -> Result:
    """`on_hang` is called from another thread, and must end the process.

    Rank 0 calls `on_finish` on a finished run, with the user's settings and whether this job
    trained, while it still holds the folder. What that returns joins the result.
    """
    opening = Opening(request, stops)

    def record_failure(reason: str, exit_status: int = EXIT_BUG) -> None:
        if opening.has_begun:
            with suppress(OSError):  # The fault may be a full disk.
                opening.run.record("failed", reason, exit_status=exit_status)

    def hung(where: str) -> None:
        record_failure(message := f"{name_of(place)} {where}")
        on_hang(message)

    with ExitStack() as stack:
        group = stack.enter_context(join_process_group(place, opening.run.logs))
        try:
            result = _work(request, opening, group, stops, hung, stack)
            if result["state"] != "finished":
                return result
            group.watchdog.stop()
            has_trained, opening.has_begun = opening.has_begun, False  # Nothing can fail it now.
            given = (opening.run, validated(Settings, request.asked), has_trained)
            return result | _on_first(group, lambda: on_finish(*given))
        except PeerLostError as error:
            if place.rank == 0 and opening.has_begun and opening.run.state()["state"] == "running":
                record_failure(str(error))
            raise
        except Exception as error:
            message = message_for_user(error)
            record_failure(
                message or crash_report(place, error), EXIT_USER if message else EXIT_BUG
            )
            raise


def name_of(place: RankInfo) -> str:
    return f"Rank {place.rank} on {socket.gethostname()}"


def crash_report(place: RankInfo, error: Exception) -> str:
    return f"{name_of(place)} failed:\n{''.join(traceback.format_exception(error)).rstrip()}"


def _work(
    request: Request,
    opening: Opening,
    group: ProcessGroup,
    stops: StopRequests,
    hung: Callable[[str], None],
    stack: ExitStack,
) -> Result:
    run, execution = opening.run, validated(Settings, request.asked).execution
    try:
        device, cores, hardware = _hardware(execution.device, group)
    except UserError as error:
        if group.rank == 0 and not run.state():  # The only trace that a batch job may leave.
            run.path.mkdir(parents=True, exist_ok=True)
            run.record("failed", str(error), exit_status=EXIT_USER)
        raise
    stack.enter_context(tuned(execution.threads or max(int(cores), 1)))
    opened = _on_first(group, lambda: _open(opening, hardware, stack, stops))
    if "result" in opened:
        return dict(opened["result"])
    opening.has_begun = True
    group.use(device, execution.hang_after)
    if not run.config_file.exists():
        raise UserError(
            f"{name_of(group.place)} cannot see {run.path}. Put it where all nodes can."
        )
    store = Path(opened["store"])
    if execution.stage:
        store = _on_own_disk(store, execution.stage, group, stack)
    setup = read_setup(run, Store(store))
    setup = replace(setup, settings=setup.settings.model_copy(update={"execution": execution}))
    trainer = assemble(run, setup, group, stops, request.started, stack)
    if group.size > 1:
        group.gather(None)  # Loading takes each rank its own time, and none of that is a hang.
        group.watchdog.start(execution.hang_after, hung)
    if request.trial:
        found = trainer.trial(opened["scale"])
        return {
            "state": "trial",
            **found,
            "summary": forecast.described(found, execution.time_limit),
        }
    pause = trainer.train()
    # torchrun kills the other ranks when one exits, so none leaves before rank 0 has written all.
    return _on_first(group, lambda: _close(trainer, pause))


def _hardware(asked: Any, group: ProcessGroup) -> tuple[torch.device, float, Hardware]:
    """This rank's device and cores, and the whole job's. A fault on any rank stops them all."""
    own, device = own_cores(), torch.device("cpu")
    try:
        device = choose_device(asked, group.place.local_rank, group.place.local_size)
    except UserError as error:
        own["fault"] = str(error) if group.size == 1 else f"{name_of(group.place)}: {error}"
    ranks = group.gather({**own, "device": device.type})
    if fault := next((rank["fault"] for rank in ranks if "fault" in rank), None):
        raise UserError(fault)
    if len({rank["device"] for rank in ranks}) > 1:
        raise UserError("Only some ranks have a GPU. Give every rank one, or use --device cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    cores = round(sum(share_of_cores(rank, ranks) for rank in ranks))
    return (
        device,
        share_of_cores(own, ranks),
        Hardware(group.size * (device.type == "cuda"), max(cores, 1)),
    )


def _on_own_disk(store: Path, disk: str, group: ProcessGroup, stack: ExitStack) -> Path:
    """The first rank of each node copies the store, and tells the others where to."""
    host, is_first = socket.gethostname(), group.place.local_rank == 0
    copy = [host, str(stack.enter_context(staged(store, disk)))] if is_first else None
    return Path(dict(filter(None, group.gather(copy)))[host])


def _on_first(group: ProcessGroup, work: Callable[[], Result]) -> Result:
    """Rank 0 works, and every rank gets its result or its refusal."""
    try:
        answer: Result = {"result": work()} if group.rank == 0 else {}
    except (UserError, OSError) as error:
        if group.size == 1 or (message := message_for_user(error)) is None:
            raise
        answer = {"refusal": message}
    answer = group.gather(answer)[0]
    if "refusal" in answer:
        raise UserError(answer["refusal"])
    return dict(answer["result"])


def _open(opening: Opening, hardware: Hardware, stack: ExitStack, stops: StopRequests) -> Result:
    run = opening.run
    try:
        opened = opening.open(hardware, stack)
    except Interrupted:
        reason = stops.signal.name if stops.signal else ""
        if opening.has_begun:
            run.record("paused", reason)
            remove(run.chain.tries_file)
        note(f"Paused by {reason} while preparing. The same command continues.")
        return {"result": _result(run) | {"state": "paused"}}
    except UserError as error:
        if opening.has_begun:  # Before the other ranks hear of it, and torchrun ends this one.
            run.record("failed", str(error), exit_status=EXIT_USER)
        raise
    if "finished" in opened:
        note(f"{run.path} is finished already. To go on, ask for more epochs, steps or budget.")
        return {"result": _result(run)}
    return opened


def _close(trainer: Trainer, pause: str | None) -> Result:
    run, progress = trainer.run, trainer.progress
    for path in run.stop_files:
        remove(path)
    if pause:
        run.record("paused", pause, **trainer.facts())
        note(f"Paused at step {progress.step:,} by {pause}. The same command continues.")
        return _result(run)
    reason = "early stopping" if progress.cool_down else "it reached its length"
    run.record("finished", reason, **trainer.facts())
    result = _result(run)
    scored = f", {dev_summary(result)}" if "dev_clips" in result else ""
    note(
        f"Finished after {progress.step:,} steps and {duration(progress.elapsed_seconds)}{scored}."
    )
    return result


def _result(run: Run) -> Result:
    state, has_model = run.state(), (run.model / HEADER).exists()
    figures = ModelHeader.read(run.model).training if has_model else {}
    return {
        **{key: state.get(key) for key in ("state", "reason")},
        **{
            key: state.get(key, 0)
            for key in ("step", "epochs_done", "elapsed_seconds", "audio_seconds")
        },
        **{key: value for key, value in figures.items() if key.startswith("dev_")},
        "run": str(run.path),
        "model": str(run.model) if has_model else None,
    }
