"""A pod's own command, run on this machine by the Kubeflow SDK's local-process backend."""

import os
import sys
import time
from contextlib import chdir
from copy import deepcopy
from pathlib import Path
from typing import Any

from earsmith.console import note
from earsmith.errors import require_extra
from earsmith.launch import pod
from earsmith.launch.scheduler import Submission


def _exec_pod_command(job):  # type: ignore[no-untyped-def]  # The SDK copies this source to a file.
    import os

    os.chdir(job["folder"])
    os.execve(job["command"][0], job["command"], job["environment"] | dict(os.environ))


def run_locally(submission: Submission) -> tuple[bool, list[str]]:
    """Returns whether the job succeeded, and its log."""
    require_extra("kubeflow", "kubeflow", "Kubeflow")
    from kubeflow.trainer import CustomTrainer, LocalProcessBackendConfig, TrainerClient

    client: Any = TrainerClient(LocalProcessBackendConfig())
    runtime = deepcopy(client.get_runtime(submission.cluster.runtime))
    # With the runtime's own framework, the SDK would install a second PyTorch just for torchrun.
    runtime.trainer.framework = "python"
    job = {
        "command": [sys.executable, *pod.command(submission)[1:], *submission.arguments],
        "environment": pod.environment(submission) | {"EARSMITH_NODES": "1"},
        "folder": str(Path.cwd()),
    }
    # The SDK looks for Python on the PATH, and changes the working folder of its caller.
    original_path = os.environ.get("PATH", "")
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), original_path])
    try:
        with chdir(Path.cwd()):
            name = client.train(runtime=runtime, trainer=CustomTrainer(_exec_pod_command, job))
            lines: list[str] = []
            while True:
                status = client.get_job(name).status
                for line in list(client.get_job_logs(name))[len(lines) :]:
                    lines.append(line)
                    note(line)
                if status in ("Complete", "Failed"):
                    return status == "Complete", lines
                time.sleep(0.5)
    finally:
        os.environ["PATH"] = original_path
