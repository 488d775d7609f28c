"""A kill while a shipped model is replaced leaves the old one or the new, whole."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import fsspec
import pytest
from shipping import at_each_change, train_on
from support import run_cli

import earsmith
from earsmith.checksums import Verification
from earsmith.inference.loading import ModelSource
from earsmith.release import folders
from earsmith.release.verifying import verify_model
from earsmith.remote.places import place_named
from earsmith.remote.url import Url
from earsmith.runs.model import whole_folder
from earsmith.runs.model_files import whole_header


def fill(folder, text, names):
    with folders.building(folder) as new:
        (new / "sub").mkdir()
        for name in names:
            (new / name).write_text(text)
        (new / "card.json").write_text(
            json.dumps({"format": "earsmith-card", "files": [*names, "card.json"]})
        )


def texts_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "card.json")
    parts = {path: path.relative_to(folder).parts for path in files}
    return {path.name: path.read_text() for path in parts if not parts[path][0].endswith("partial")}


@pytest.mark.parametrize("kind", ["local", "nfs", "mount point"])
def test_a_folder_is_whole_at_each_moment_and_the_next_command_clears_up(
    tmp_path, monkeypatch, kind
):
    def cannot(*_):
        raise OSError(errno.EINVAL, "not here")

    if kind != "local":
        monkeypatch.setattr(folders, "_exchange", cannot)
    if kind == "mount point":
        monkeypatch.setattr(os.path, "ismount", lambda _: True)
    fill(out := tmp_path / "place/out", "old", ["model.json", "sub/a"])
    left, seen = [], []

    def keep():
        left.append(shutil.copytree(out.parent, tmp_path / str(len(left))) / "out")

    with at_each_change(keep):
        fill(out, "new", ["model.json", "b"])
    for folder in left:
        seen.append(texts_in(folder if kind == "local" else whole_folder(folder)))
        folders.check_destination(folder)
        fill(folder, "next", ["model.json"])
        assert sorted(path.name for path in folder.parent.rglob("*")) == [
            "card.json",
            "model.json",
            "out",
        ]
    old, new = {"model.json": "old", "a": "old"}, {"model.json": "new", "b": "new"}
    assert seen == [old] * seen.index(new) + [new] * (len(seen) - seen.index(new))


def test_a_link_and_a_shell_in_the_folder_lead_to_the_new_model(own_run, tmp_path, monkeypatch):
    earsmith.publish(own_run, tmp_path / "out", score=False)
    (tmp_path / "link").symlink_to("out")
    (tmp_path / ".out.123.partial").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    train_on(own_run)
    earsmith.publish(own_run, tmp_path / "link", score=False)
    assert whole_header(Path()).steps == [999]
    assert (tmp_path / "link").is_symlink()
    assert not list(tmp_path.glob(".*"))
    verify_model(tmp_path / "link", found := Verification())
    assert (len(found.checked), found.unchecked, found.faults) == (3, [], [])


def test_a_second_command_for_the_same_place_is_refused(trained, tmp_path):
    with folders.building(tmp_path / "out") as new:
        with pytest.raises(earsmith.UserError, match="is being written by"):
            earsmith.publish(trained, tmp_path / "out", score=False)
        assert new.is_dir()


def test_a_url_is_whole_at_each_moment_and_keeps_its_edits(own_run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    url, seen = f"memory://{tmp_path.name}/model", []
    fsspec.filesystem("memory").mkdir(tmp_path.name)
    earsmith.publish(own_run, url, score=False)
    card = place_named(url) / "README.md"
    card.write(card.read() + b"\nAsk me first.\n")
    train_on(own_run)

    def look():
        shutil.rmtree(tmp_path / "earsmith", ignore_errors=True)  # These files have no tags.
        folder = ModelSource.find(url).folder
        assert (folder / "README.md").read_text().endswith("\nAsk me first.\n")
        seen.append(whole_header(folder).steps == [999])
        if seen.count(True) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), at_each_change(look, Url, ["write", "remove"]):
        earsmith.publish(own_run, url, score=False)
    with at_each_change(look, Url, ["write", "remove"]):
        files = earsmith.publish(own_run, url, score=False)["files"]
    assert seen == sorted(seen) != [True] * len(seen)
    assert place_named(url).files_below().keys() == files.keys()


@pytest.mark.slow
def test_sigterm_leaves_no_scratch_and_the_next_command_clears_sigkills(trained, tmp_path):
    def publish_until(number):
        code = (
            "import os, tarfile; from earsmith.cli import main;"
            f"tarfile.TarFile.addfile = lambda *_: os.kill(os.getpid(), {number:d}); main()"
        )
        arguments = ("publish", trained, tmp_path / "out/model.tar", "--no-score")
        launcher, env = [sys.executable, "-c", code], {"TMPDIR": str(tmp_path)}
        run_cli(*arguments, launcher=launcher, env=env, status=-number)
        return [path.name for path in (tmp_path / "out").iterdir()]

    assert publish_until(signal.SIGKILL) == [".model.tar.partial"]
    assert publish_until(signal.SIGTERM) == []
