"""Which trackers a job uses, and what they need on the machine that runs it."""

import os
import re

from earsmith.errors import require_extra
from earsmith.settings.run import ExecutionSettings

# Each key is also the name of a setting, of an extra and of the client's module.
TRACKERS = {"mlflow": "MLflow", "wandb": "Weights & Biases"}
# These say where a run is tracked, and hold no credentials.
_PASSED_ON = {
    "mlflow": ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"),
    "wandb": (
        "WANDB_BASE_URL",
        "WANDB_MODE",
        "WANDB_ENTITY",
        "WANDB_PROJECT",
        "WANDB_NAME",
        "WANDB_RUN_GROUP",
        "WANDB_TAGS",
    ),
}
_ADDRESS_WITH_CREDENTIALS = re.compile(r"://.*[@?]", re.DOTALL)


def trackers_of(execution: ExecutionSettings) -> list[str]:
    return [name for name in TRACKERS if getattr(execution, name)]


def require_trackers(execution: ExecutionSettings) -> None:
    for name in trackers_of(execution):
        require_extra(name, name, f"execution.{name}")


def tracker_environment(execution: ExecutionSettings) -> dict[str, str]:
    """The clients' variables that a job script or a manifest may hold."""
    return {
        variable: value
        for name in trackers_of(execution)
        for variable in _PASSED_ON[name]
        if (value := os.environ.get(variable)) and not _ADDRESS_WITH_CREDENTIALS.search(value)
    }
