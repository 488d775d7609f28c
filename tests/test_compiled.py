import errno
import importlib.util
import random

import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from support import run_cli

from earsmith import compiled

SOURCE = "from earsmith.compiled import compiled\n@compiled\ndef twice(x):\n    return x + x\n"


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes a compiled function anew, as another process would, with its cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "loops.py").write_text(SOURCE)

    def function():
        spec = importlib.util.spec_from_file_location("earsmith.compiled", tmp_path / "loops.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.twice

    return function


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_never_loaded_and_is_written_anew(fresh, tmp_path, suffix):
    assert fresh()(2) == 4
    (path,) = tmp_path.rglob(f"*.{suffix}")
    chance = random.Random(0)
    for damage in ("flip", "flip", "flip", "cut", "zero", "empty"):
        data = bytearray(path.read_bytes())
        at = chance.randrange(len(data) - 1)
        if damage == "flip":
            data[at] ^= 1 << chance.randrange(8)
        else:
            data = {"cut": data[:at], "zero": data[:at].ljust(len(data), b"\0")}.get(damage, b"")
        path.write_bytes(data)
        for hits in (0, 1):
            twice = fresh()
            assert twice(21) == 42
            assert sum(twice.stats.cache_hits.values()) == hits


def test_whole_code_of_another_signature_is_not_loaded(fresh, tmp_path):
    twice = fresh()
    assert (twice(1), twice(0.25)) == (2, 0.5)
    integers, floats = sorted(tmp_path.rglob("*.nbc"))
    floats.write_bytes(integers.read_bytes())
    assert fresh()(0.25) == 0.5


def test_a_full_disk_costs_only_the_cache(fresh, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert fresh()(2) == 4
    assert not list(tmp_path.rglob("*.nb?"))


def test_compiling_is_announced_once_and_a_cached_loop_is_not(fresh, capsys):
    for notes in (1, 0):
        compiled._note_once.cache_clear()
        twice = fresh()
        assert (twice(1), twice(1.0)) == (2, 2.0)
        assert capsys.readouterr().err.count("Compiling the loops") == notes


@pytest.mark.slow
def test_greedy_transcription_compiles_nothing(trained, corpus, tmp_path):
    clip = corpus / "audio/train-00001.wav"
    done = run_cli("transcribe", trained, clip, env={"NUMBA_CACHE_DIR": str(tmp_path)})
    assert done.stdout.strip()
    assert not list(tmp_path.rglob("*.nb?"))
