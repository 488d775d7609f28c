import json
import sys

import pytest
from support import run_cli

from earsmith.runs.folder import Run

PRINT_MODULES = [
    sys.executable,
    "-c",
    "import atexit, sys; from earsmith.cli import main\n"
    "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()",
]


@pytest.fixture
def run(tmp_path):
    Run(tmp_path).record("paused", "the stop file")
    return tmp_path


def test_status_takes_its_option_on_either_side_and_refuses_a_stray_word(run):
    assert json.loads(run_cli("status", run, "--json").stdout)["state"] == "paused"
    assert json.loads(run_cli("status", "--json", run).stdout)["state"] == "paused"
    assert "Usage: earsmith status" in run_cli("status", run, "more", status=2).stderr


def test_status_imports_no_heavy_library_and_no_later_command(run):
    modules = set(run_cli("status", run, launcher=PRINT_MODULES).stderr.split())
    assert "earsmith.launch.status" in modules
    assert not modules & {"torch", "numpy", "pyarrow", "earsmith.cli.data"}


def test_help_lists_the_commands_of_every_module():
    listed = run_cli("--help").stdout.partition("Commands:")[2].splitlines()
    names = {line.split()[0] for line in listed if line.strip()}
    assert names >= {"train", "status", "evaluate", "export", "prepare", "doctor"}
