import re
import shlex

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


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(path.name for path in (ROOT / "recipes").iterdir()))
def test_the_commands_of_a_recipe_run_scaled_down(recipe, tmp_path):
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    tiny_pretrained(tmp_path / "base", norm="layer")
    sample = shared(next(folder for key, folder in SAMPLES.items() if key in recipe))
    smaller = next((flags for key, flags in SMALLER.items() if key in recipe), [])
    for line in re.findall(
        r"^#   earsmith (.*)", (ROOT / "recipes" / recipe).read_text(), re.MULTILINE
    ):
        command, first, *rest = shlex.split(line)
        if command == "download":
            assert first in ARCHIVES
            continue
        if command == "train":
            rest += [*smaller, "--max-steps", 2, "--set", "batch.seconds=20"]
        done = run_cli(command, sample if command == "prepare" else first, *rest, cwd=tmp_path)
    assert re.search(r"on \d+ clips", done.stdout)
