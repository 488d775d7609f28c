import subprocess
import sys

import pytest
from support import ROOT

from earsmith.errors import UserError
from earsmith.settings.loading import asked_settings, parse_assignments, validated
from earsmith.settings.run import Settings


def load(*assignments, config=None, **flags):
    return validated(Settings, asked_settings(config, parse_assignments(assignments), flags))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_set_which_beats_the_file(tmp_path, encoding):
    text = "seed = 1\r\n[batch]\r\nseconds = 5\r\nmax_clip_seconds = 9\r\n"
    (tmp_path / "c.toml").write_bytes(text.encode(encoding))
    settings = load(
        "seed=2", "batch.seconds=6", "data.language=no", config=tmp_path / "c.toml", seed=3
    )
    assert (settings.seed, settings.batch.seconds, settings.batch.max_clip_seconds) == (3, 6, 9)
    assert settings.data.language == "no"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1.5 h", 5400),
        ("24:00:00", 86_400),
        ("2-00:00:10", 172_810),
    ],
)
def test_times_are_read_as_people_and_schedulers_write_them(text, seconds):
    assert load(f"length.budget={text}").length.budget == seconds


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("optimizer.learning_rat=1", "Did you mean optimizer.learning_rate"),
        ("learning_rate=1", "Did you mean optimizer.learning_rate"),
        ("optimiser.clip_norm=1", "Did you mean optimizer.clip_norm"),
        ("batch.seconds=-1", "batch.seconds cannot be -1"),
        ("batch.seconds=nan", "finite"),
        ("batch=3", "is a table"),
        ("length.budget=10:00", "give a time such as"),
        ("data.limit=200%", "give a share"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(assignment, message):
    with pytest.raises(UserError, match=message):
        load(assignment)


def test_a_replacement_may_have_dots_in_its_key():
    assert load("data.replacements.z.B.=zum Beispiel").data.replacements == {"z.B.": "zum Beispiel"}


@pytest.mark.parametrize(("script", "page"), [("settings", "settings"), ("reference", "python")])
def test_the_reference_pages_are_current(script, page):
    written = subprocess.check_output([sys.executable, ROOT / f"docs/write_{script}.py"], text=True)
    assert written == (ROOT / f"docs/{page}.md").read_text(), "run: make docs"
    assert "| None |\n" not in written


@pytest.mark.parametrize(
    ("line", "flags"), [('language = "tr"', {}), ("", {"data.language": "tr"})]
)
def test_a_file_in_a_code_page_is_read_in_its_language(tmp_path, capsys, line, flags):
    text = f'[data]\n{line}\n[data.replacements]\n"dğl" = "değil"\n'
    (tmp_path / "c.toml").write_bytes(text.encode("cp1254"))
    assert load(config=tmp_path / "c.toml", **flags).data.replacements == {"dğl": "değil"}
    assert "Windows-1254" in capsys.readouterr().err
