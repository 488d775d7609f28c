import json
import re
import shlex
import tomllib

import pytest
from networks import tiny_pretrained
from support import ROOT, run_cli, shared

from earsmith.corpora.downloads import ARCHIVES

SAMPLES = {
    "-de-": "common-voice/de",
    "-es-": "common-voice/es",
    "libri": "LibriSpeech",
    "speech-c": "speech-commands-10",
}
SMALLER = {
    "xls-r": ["--model", "./base"],
    "deepspeech": ["--set", "model.width=64"],
    "conformer": ["--set", "model.layers=1", "--set", "model.channels=8"],
    "jasper": ["--set", "model.scale=0.125"],
}


def settings_in(file):
    """By dotted key."""
    tables = tomllib.loads(file.read_text()).items()
    return {
        f"{name}.{k}": v for name, one in tables if isinstance(one, dict) for k, v in one.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(path.name for path in (ROOT / "recipes").iterdir()))
def test_the_commands_of_a_recipe_run_scaled_down(recipe, tmp_path):
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    tiny_pretrained(tmp_path / "base", norm="layer")
    sample = shared(next(folder for key, folder in SAMPLES.items() if key in recipe))
    smaller = next((flags for key, flags in SMALLER.items() if key in recipe), [])
    results = {}
    for line in re.findall(
        r"^#   earsmith (.*)", (ROOT / "recipes" / recipe).read_text(), re.MULTILINE
    ):
        command, first, *rest = shlex.split(line)
        if command == "download":
            assert first in ARCHIVES
            continue
        if command == "train":
            rest += [*smaller, "--max-steps", 2, "--set", "batch.seconds=20"]
        data = sample if command == "prepare" else first
        results[command] = json.loads(run_cli(command, data, *rest, "--json", cwd=tmp_path).stdout)

    prepared, trained, scored = (results[name] for name in ("prepare", "train", "evaluate"))
    assert (trained["state"], trained["step"]) == ("finished", 2)
    assert (scored["split"], scored["clips"]) == ("test", prepared["splits"]["test"]["clips"])
    overridden = {"length", "batch.seconds", "model.name" * ("--model" in smaller)}
    overridden |= {flag.partition("=")[0] for flag in smaller}
    asked = settings_in(ROOT / "recipes" / recipe)
    used = settings_in(tmp_path / trained["run"] / "config.toml")
    kept = {key for key in asked if not overridden & {key, key.partition(".")[0]}}
    assert len(kept) > 1
    assert {key: used.get(key) for key in kept} == {key: asked[key] for key in kept}
