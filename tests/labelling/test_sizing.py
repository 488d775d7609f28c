import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_clip

from earsmith.inference.loading import ModelSource
from earsmith.labelling import sizing
from earsmith.settings.run import ExecutionSettings

GB, HOUR = 10**9, 3600


@pytest.fixture
def machine(trained, monkeypatch):
    """Makes one of 16 cores and 64 GB, in a job that has these GPUs."""
    monkeypatch.setattr(sizing, "usable_cores", lambda: 16)
    monkeypatch.setattr(sizing, "usable_memory", lambda: 64 * GB)

    def make(*gpus, **execution):
        monkeypatch.setenv("EARSMITH_GPUS", str(len(gpus)))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(gpus))
        return sizing.Machine([ModelSource.find(trained)], ExecutionSettings(**execution))

    return make


@given(st.integers(1, 256), st.integers(1, 500), st.integers(0, 6), st.integers(1, 500))
def test_workers_fit_in_memory_and_keep_most_cores_busy(cores, memory, weights, most):
    count = sizing.cpu_workers(cores, memory * GB, weights * GB, most)
    needed = count * (sizing.WORKER_BYTES + sizing.BYTES_PER_WEIGHT_BYTE * weights * GB)
    assert count <= min(cores, most)
    assert count == 1 or needed <= memory * GB
    assert 2 * count * (cores // count) > cores


def test_each_core_or_gpu_gets_a_worker_if_there_is_audio_enough(machine):
    assert [machine().count_workers(seconds) for seconds in (60, 1000, 10 * HOUR)] == [1, 4, 16]
    assert machine("4", "5", "7").count_workers(10 * HOUR) == 3
    assert machine("4", "5", "7", device="cpu").count_workers(10 * HOUR) == 16
    assert machine("4", procs=5).count_workers(60) == 5


def test_workers_divide_the_cores_and_take_turns_at_the_jobs_own_gpus(machine):
    environments = machine("GPU-b", "7").environments(3)
    assert [one["CUDA_VISIBLE_DEVICES"] for one in environments] == ["GPU-b", "7", "GPU-b"]
    assert [one["EARSMITH_CORES"] for one in environments] == ["6", "5", "5"]
    assert "CUDA_VISIBLE_DEVICES" not in machine().environments(2)[0]


def test_the_length_is_estimated_despite_files_that_are_missing_or_no_audio(tmp_path):
    write_clip(tmp_path / "a.flac", 20)
    write_clip(tmp_path / "b.wav", 10, rate=48_000)
    (tmp_path / "c.mp3").write_text("not audio")
    paths = [*tmp_path.iterdir(), tmp_path / "gone.wav"]
    assert sizing.estimated_seconds(paths) == pytest.approx(30, rel=0.01)
