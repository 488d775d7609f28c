"""The weights that stay frozen. A run keeps them once, so that its checkpoints need not."""

import shutil

from earsmith.errors import UserError
from earsmith.families.model import SpeechModel
from earsmith.models.tensors import DamagedError, read_tensors, write_tensors
from earsmith.parallel.process_group import ProcessGroup
from earsmith.training.checkpoints import steps_in
from earsmith.training.initial_weights import load_initial_weights
from earsmith.training.plan_run import RunPlan


def load_base_weights(model: SpeechModel, plan: RunPlan, group: ProcessGroup) -> None:
    """Give every rank's model the weights of step 0."""
    run, network = plan.run, model.saved_module

    def write_if_new() -> bool:
        if is_new := not run.base_file.exists() and not steps_in(run.checkpoints):
            shutil.rmtree(run.cache, ignore_errors=True)
            load_initial_weights(model, plan.settings.model)
            write_tensors(run.base_file, network.state_dict())
        return is_new

    if group.on_first(write_if_new) and group.is_first:
        return
    try:
        network.load_state_dict(read_tensors(run.base_file)[0])
    except (DamagedError, RuntimeError) as error:
        raise UserError(
            f"{run.base_file} is lost or damaged, and the checkpoints need it. Restore it from a "
            f"copy, or start a new run from its model, with --init {run.path} and another -o."
        ) from error
