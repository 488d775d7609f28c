"""A network whose making stops the rank that the variable FROZEN names."""

import os
import signal
from pathlib import Path

import torch
from networks import Plain


class Frozen(Plain):
    def __init__(self, outputs):
        super().__init__(outputs)
        if str(torch.distributed.get_rank()) == os.environ.get("FROZEN"):
            Path(os.environ["PIDS"], "frozen").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
