"""The weights that stay frozen. A run keeps them once, so that its checkpoints need not."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from earsmith.errors import UserError
from earsmith.families.model import SpeechModel
from earsmith.models.tensors import DamagedError, check_tensors, read_tensors, write_tensors
from earsmith.models.tuning import published_name
from earsmith.parallel.process_group import ProcessGroup
from earsmith.runs.folder import Run
from earsmith.training.checkpoint_files import read_into, saved_steps
from earsmith.training.initial_weights import load_initial_weights
from earsmith.training.plan_run import RunPlan


def load_base_weights(model: SpeechModel, plan: RunPlan, group: ProcessGroup) -> None:
    """Give every rank's model the weights of step 0."""
    if not (group.on_first(lambda: _write_if_new(model, plan)) and group.is_first):
        _load(model, plan.run)


def write_or_load_base(model: SpeechModel, plan: RunPlan) -> None:
    """As `load_base_weights`, on rank 0 alone."""
    if not _write_if_new(model, plan):
        _load(model, plan.run)


def load_base_rows(model: SpeechModel, plan: RunPlan, group: ProcessGroup) -> None:
    """Give a sharded model, whose training is restricted already, the weights that are frozen."""
    trained, weights = model.trained_module.state_dict(), model.saved_module.state_dict()
    frozen = {published_name(name): one for name, one in weights.items() if name not in trained}
    with _needing_base(plan.run):
        group.on_first(lambda: _check(plan.run))
        read_into(plan.run.base_file, frozen)


def _write_if_new(model: SpeechModel, plan: RunPlan) -> bool:
    run = plan.run
    if is_new := not run.base_file.exists() and not saved_steps(run.checkpoints):
        shutil.rmtree(run.cache, ignore_errors=True)
        load_initial_weights(model, plan.settings.model)
        write_tensors(run.base_file, model.saved_module.state_dict())
    return is_new


def _load(model: SpeechModel, run: Run) -> None:
    with _needing_base(run):
        model.saved_module.load_state_dict(read_tensors(run.base_file, may_be_foreign=False)[0])


def _check(run: Run) -> None:
    with _needing_base(run):
        check_tensors(run.base_file)


@contextmanager
def _needing_base(run: Run) -> Iterator[None]:
    try:
        yield
    except (DamagedError, RuntimeError) as error:
        raise UserError(
            f"{run.base_file} is lost or damaged, and the checkpoints need it. Restore it from a "
            f"copy, or start a new run from its model, with --init {run.path} and another -o."
        ) from error
