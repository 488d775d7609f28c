"""earsmith: from a speech corpus to a trained and scored speech recogniser.

The names in `__all__` are the public interface. Each is imported on first use, so that
`earsmith --help` stays quick and the stages before training need no PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from earsmith.errors import JobError, UserError

if TYPE_CHECKING:
    from earsmith.commands.align import align
    from earsmith.commands.cancel import cancel
    from earsmith.commands.compare import compare
    from earsmith.commands.demo import demo
    from earsmith.commands.doctor import doctor
    from earsmith.commands.download import download
    from earsmith.commands.evaluate import evaluate
    from earsmith.commands.export import export
    from earsmith.commands.inspect import inspect
    from earsmith.commands.label import label
    from earsmith.commands.lm import lm
    from earsmith.commands.load import load
    from earsmith.commands.logs import logs
    from earsmith.commands.prepare import prepare
    from earsmith.commands.publish import publish
    from earsmith.commands.report import report
    from earsmith.commands.score import score
    from earsmith.commands.serve import serve
    from earsmith.commands.status import status
    from earsmith.commands.suspects import suspects
    from earsmith.commands.train import train
    from earsmith.commands.transcribe import transcribe
    from earsmith.commands.verify import verify
    from earsmith.commands.wait import wait
    from earsmith.families.recogniser import Recogniser
    from earsmith.families.stream import Stream
    from earsmith.features.mel import LogMel
    from earsmith.models.network import Network
    from earsmith.training.callbacks.base import (
        Callback,
        CheckpointEvent,
        EvaluationEvent,
        StepEvent,
    )

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "CheckpointEvent",
    "EvaluationEvent",
    "JobError",
    "LogMel",
    "Network",
    "Recogniser",
    "StepEvent",
    "Stream",
    "UserError",
    "align",
    "cancel",
    "compare",
    "demo",
    "doctor",
    "download",
    "evaluate",
    "export",
    "inspect",
    "label",
    "lm",
    "load",
    "logs",
    "prepare",
    "publish",
    "report",
    "score",
    "serve",
    "status",
    "suspects",
    "train",
    "transcribe",
    "verify",
    "wait",
]

_CLASSES = {
    "LogMel": "features.mel",
    "Network": "models.network",
    "Recogniser": "families.recogniser",
    "Stream": "families.stream",
    **dict.fromkeys(
        ("Callback", "CheckpointEvent", "EvaluationEvent", "StepEvent"), "training.callbacks.base"
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            return getattr(
                import_module(f"earsmith.{_CLASSES.get(name, f'commands.{name}')}"), name
            )
        raise AttributeError(f"module 'earsmith' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
