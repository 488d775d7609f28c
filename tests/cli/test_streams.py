import os
import subprocess
import sys

import pytest
from support import EARSMITH, SMALL, as_flags, state_of

from earsmith.cli.streams import until_reader_leaves
from earsmith.console import Status, note
from earsmith.errors import message_for_user
from earsmith.runs.folder import Run


@pytest.fixture
def unread():
    """A pipe whose reader has gone."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.fixture
def paused(tmp_path):
    Run(tmp_path).record("paused", "the stop file")
    return tmp_path


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(("command", "status"), [("status", 0), ("wait", 75)])
def test_a_reader_that_leaves_changes_no_exit_status(paused, unread, unbuffered, command, status):
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(
        [*EARSMITH, command, paused], stdout=unread, stderr=subprocess.PIPE, env=env
    )
    assert (done.returncode, done.stderr) == (status, b"")


def test_any_other_broken_pipe_is_still_a_fault():
    with pytest.raises(BrokenPipeError), until_reader_leaves():
        raise BrokenPipeError


def test_a_file_never_takes_the_descriptor_of_a_closed_stream(tmp_path):
    script = (
        "import os, sys; from earsmith.cli.streams import open_standard_streams as fix; fix()\n"
        "file = open(sys.argv[1], 'w'); os.write(2, b'noise'); print('lost', sys.stdin.read())\n"
        "file.write(str(file.fileno() > 2)); file.close()"
    )
    words = [sys.executable, "-c", script, tmp_path / "data"]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *words], check=True)
    assert (tmp_path / "data").read_text() == "True"


def test_without_standard_error_nothing_strays_into_the_results(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", None)
    note("a note")
    with Status() as status:
        status.show(0, "progress")
    assert capsys.readouterr().out == ""


def test_a_library_that_chokes_on_a_name_that_is_not_utf8_is_the_users_to_fix():
    with pytest.raises(UnicodeEncodeError) as error:
        "first\ncaf\udce9.zip\nlast".encode()
    assert message_for_user(error.value).startswith(r"caf\xe9.zip is not UTF-8")


@pytest.mark.slow
def test_training_goes_on_when_nobody_reads_its_output(store, tmp_path, unread):
    words = ["train", store, "-o", tmp_path, "--max-steps", "3", *as_flags(SMALL)]
    assert subprocess.run([*EARSMITH, *words], stdout=unread, stderr=unread).returncode == 0
    assert (state_of(tmp_path)["state"], state_of(tmp_path)["step"]) == ("finished", 3)
