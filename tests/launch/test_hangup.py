import os
import pty
import signal
import subprocess
import sys

import pytest
from support import SMALL, state_of

import earsmith
from earsmith.launch.stops import stop_requests

PAUSING = """
import sys, time
from earsmith.launch.hangup import despite_dead_output
from earsmith.launch.stops import stop_requests
with stop_requests(then_ignore=True) as stops:
    while not stops.signal:
        despite_dead_output(print, "on_step", {})
print("The run is paused.")
sys.exit(75)
"""
UNWINDING = """
import sys, time
from pathlib import Path
from earsmith.files import replacing
from earsmith.launch.hangup import exit_on_hangup
exit_on_hangup()
with replacing(Path("file")) as partial:
    partial.touch()
    print("Writing")
    time.sleep(60)
"""


@pytest.mark.parametrize("program", [PAUSING, UNWINDING], ids=["train", "other commands"])
def test_a_closed_terminal_gives_status_75_and_leaves_no_half_file(program, tmp_path):
    terminal, ours = pty.openpty()
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdout=ours, stderr=ours, cwd=tmp_path) as process:
        os.close(ours)
        os.read(terminal, 1)
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list(tmp_path.iterdir())) == (75, [])


@pytest.fixture
def set_hangup():
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


def test_a_hangup_pauses_a_run_with_a_checkpoint(store, tmp_path, set_hangup):
    class HangUp(earsmith.Callback):
        def on_step(self, event):
            signal.raise_signal(signal.SIGHUP)

    set_hangup(lambda *_: None)
    options = {"max_steps": 9, "settings": SMALL}
    earsmith.train(store, tmp_path, callbacks=[HangUp()], **options)
    state = state_of(tmp_path)
    assert (state["state"], state["reason"], state["step"]) == ("paused", "SIGHUP", 2)


def test_under_nohup_a_hangup_stays_ignored_here_and_in_children(set_hangup):
    set_hangup(signal.SIG_IGN)
    with stop_requests() as stops:
        signal.raise_signal(signal.SIGHUP)
        child = subprocess.run(["sh", "-c", "kill -HUP $$"], check=False)
    assert (stops.signal, child.returncode) == (None, 0)
