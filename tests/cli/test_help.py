import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from earsmith.cli import _build_app
from earsmith.cli.examples import EXAMPLES

APP = _build_app(None)
COMMANDS = get_command(APP).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_and_no_python_types(name):
    text = CliRunner().invoke(APP, [name, "--help"]).output
    assert not re.search(r"[<>{}]|\.{4}", text)
    assert f"Examples:\n  earsmith {name}" in text


@pytest.mark.parametrize("example", [one for name in COMMANDS for one in EXAMPLES[name]])
def test_every_example_parses(example):
    name, *words = shlex.split(example)
    assert COMMANDS[name].make_context(name, words).args == []


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("train --learning_rate", "Did you mean --lr?"),
        ("train --max_steps", "Did you mean --max-steps?"),
        ("train --num-train-epochs", "Did you mean --epochs?"),
        ("train --wd", "Did you mean --set optimizer.weight_decay=VALUE?"),
        ("train --resume", "The same command continues a run."),
        ("train --modle", "Did you mean --model?"),
        ("evaluate --lang", "Did you mean --language?"),
        ("evaluate --lr", "--lr."),
    ],
)
def test_an_unknown_flag_gets_advice_that_holds_or_none(words, ending):
    result = CliRunner().invoke(APP, words.split())
    assert result.exit_code == 2
    assert result.output.rstrip().endswith(ending)
