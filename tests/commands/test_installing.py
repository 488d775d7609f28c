import os
import subprocess
import sys
import sysconfig
import venv

import pytest
from support import ROOT, WITHOUT_TORCH, run_cli, shared


def test_the_stages_before_training_need_no_pytorch(corpus, tmp_path):
    run_cli("--help", launcher=WITHOUT_TORCH)
    assert (
        "75 clips"
        in run_cli("prepare", corpus, "-o", tmp_path / "s", launcher=WITHOUT_TORCH).stdout
    )
    refusal = run_cli("train", corpus, "-o", tmp_path / "r", status=2, launcher=WITHOUT_TORCH)
    assert 'pip install ".[train]"' in refusal.stderr


@pytest.mark.slow
def test_the_tutorial_runs_as_written_when_installed_from_a_wheel():
    script = [sys.executable, ROOT / "benchmarks/tutorial.py"]
    done = run_cli(shared("common-voice/fa"), "wheel", "--borrow", launcher=script)
    assert "WER" in done.stdout and "The tutorial ran" in done.stdout


@pytest.mark.slow
def test_the_demo_runs_when_installed_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    target = f"git+{ROOT.as_uri()}"
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", target],
        check=True,
    )
    # The dependencies are borrowed. A folder named in a .pth file brings no editable install along.
    packages = next(tmp_path.glob("env/lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    done = run_cli(
        "demo",
        "--budget",
        "10s",
        launcher=[tmp_path / "env/bin/earsmith"],
        cwd=tmp_path,
        env={"PYTHONPATH": ""},
    )
    assert "on 100 synthetic clips" in done.stdout
    assert (tmp_path / "earsmith-demo/export/lm.arpa.gz").exists()
    assert "test WER with LM" in (tmp_path / "earsmith-demo/run/report.html").read_text()
    assert "earsmith train YOUR_CORPUS" in done.stdout.splitlines()[-1]
