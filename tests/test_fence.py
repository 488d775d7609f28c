import os
import shutil
import subprocess
import threading

import pytest
from support import SMALL, contents_of

import earsmith
from earsmith import lock
from earsmith.fence import AppendedFile, Fence, LockLostError, fenced
from earsmith.files import remove, replacing, write_text
from earsmith.lock import holder_token, locked
from earsmith.store.shards import ShardWriter

OTHER_HOLDER = "elsewhere 1 1"


def lose(folder, how):
    """Another process acts on the folder, as it could while this one is suspended."""
    scripts = {
        "deleted": 'rm -r "$0"',
        "replaced": 'rm -r "$0" && mkdir -p "$0/inner" && echo theirs > "$0/file"',
        "restored": 'cp -r "$0" "$0.copy" && rm -r "$0" && mv "$0.copy" "$0"',
        "taken over": f'echo {OTHER_HOLDER} > "$0/.claim"',
    }
    subprocess.run(["sh", "-c", scripts[how], folder], check=True)
    return everything_in(folder)


def everything_in(folder):
    claim = folder / ".claim"
    names = sorted(folder.parent.rglob("*"))
    return names, contents_of(folder), claim.exists() and claim.read_bytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run/inner").mkdir(parents=True)
    (tmp_path / "run/file").write_text("ours")
    return tmp_path / "run"


@pytest.mark.parametrize("how", ["deleted", "replaced", "restored", "taken over"])
def test_no_kind_of_change_passes_once_the_lock_is_lost(folder, how):
    refused, file = [], folder / "file"
    with pytest.raises(LockLostError, match="deleted, or taken over"), locked(folder):
        with AppendedFile(file) as log:
            before = lose(folder, how)
            changes = [
                lambda: write_text(file, "new"),
                lambda: (folder / "a/b").mkdir(parents=True),
                lambda: file.open("a"),
                lambda: file.rename(folder / "renamed"),
                lambda: os.link(file, folder / "linked"),
                lambda: shutil.rmtree(folder / "inner"),
                lambda: log.write(b"more"),
                lambda: log.truncate(0),
                file.touch,
                file.unlink,
            ]
            for change in changes:
                try:
                    change()
                except LockLostError:
                    refused.append(change)
        remove(file)
    assert refused == changes
    assert everything_in(folder) == before


def test_a_write_that_is_under_way_is_dropped(folder):
    with pytest.raises(LockLostError), locked(folder), replacing(folder / "file") as partial:
        partial.write_text("new")
        lose(folder, "taken over")
    assert {path.name for path in folder.iterdir()} == {".claim", "file", "inner"}
    assert (folder / "file").read_text() == "ours"


def test_a_late_heartbeat_does_not_take_the_lock_back(folder, monkeypatch):
    has_beaten = threading.Event()
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    with pytest.raises(LockLostError), locked(folder), monkeypatch.context() as patch:
        patch.setattr(Fence, "is_lost", lambda _: False)  # It is suspended just after its check.
        (folder / ".claim").write_text(OTHER_HOLDER)
        patch.setattr(os, "fsync", lambda _: has_beaten.set())
        assert has_beaten.wait(60)
    assert (folder / ".claim").read_text().startswith(OTHER_HOLDER)


def test_other_folders_stay_writable_and_so_does_this_one_afterwards(folder):
    with pytest.raises(LockLostError), locked(folder):
        lose(folder, "replaced")
        write_text(folder.with_name("run-2"), "free")
    with locked(folder):
        write_text(folder / "file", "again")
    assert folder.with_name("run-2").read_text() == "free"
    assert (folder / "file").read_text() == "again"


def test_another_rank_writes_only_while_rank_0_has_the_lock(folder):
    with locked(folder):
        fence = Fence(folder / ".claim", holder_token(folder))
        assert not fence.is_lost()
    with fenced(fence), pytest.raises(LockLostError):
        write_text(folder / "file", "late")


@pytest.mark.parametrize("how", ["deleted", "replaced", "taken over"])
def test_a_job_that_has_lost_its_run_stops_and_changes_nothing(store, tmp_path, how):
    run, seen = tmp_path / "run", []

    class Lose(earsmith.Callback):
        def on_step(self, event):
            if event.step == 2:
                seen.append(lose(run, how))

    settings = SMALL | {"checkpoint.every_steps": 2}
    with pytest.raises(earsmith.UserError, match="deleted, or taken over"):
        earsmith.train(store, run, max_steps=9, settings=settings, callbacks=[Lose()])
    assert [everything_in(run)] == seen


@pytest.mark.parametrize("how", ["replaced", "taken over"])
def test_prepare_stops_when_it_has_lost_its_store(corpus, tmp_path, monkeypatch, how):
    folder, seen, add = tmp_path / "store", [], ShardWriter.add

    def lose_then_add(self, clip):
        if not seen:
            seen.append(lose(folder, how))
        add(self, clip)

    monkeypatch.setattr(ShardWriter, "add", lose_then_add)
    with pytest.raises(earsmith.UserError, match="deleted, or taken over"):
        earsmith.prepare(corpus, folder, language="en")
    assert [everything_in(folder)] == seen
