import sys

import pytest

from earsmith.launch.request import TrainRequest
from earsmith.training import processes


@pytest.fixture
def procs(tmp_path, monkeypatch):
    def count(cores, output=tmp_path, *, is_notebook=False, **overrides):
        overrides["execution"] = {"device": "cpu", **overrides.get("execution", {})}
        monkeypatch.setattr(processes, "usable_cores", lambda: cores)
        monkeypatch.setattr(sys, "__stderr__", None if is_notebook else sys.stderr)
        given = {"data": [""], "output": str(output), "trial": False, "started": 0}
        return processes.default_procs(TrainRequest(overrides=overrides, **given))

    return count


def test_a_long_run_of_a_small_conformer_has_a_rank_for_each_core_up_to_four(procs):
    assert [procs(cores, length={"budget": "5m"}) for cores in (1, 2, 64)] == [1, 2, 4]
    assert procs(2) == procs(2, length={"epochs": 50}, model={"name": "conformer-mini"}) == 2


@pytest.mark.parametrize(
    "overrides",
    [
        {"length": {"budget": 20}},
        {"length": {"max_steps": 10}},
        {"model": {"name": "openai/whisper-tiny"}},
        {"execution": {"threads": 2}},
        {"is_notebook": True},
    ],
)
def test_any_other_has_one(procs, overrides):
    assert procs(2, **overrides) == 1


def test_a_run_that_has_begun_is_judged_by_its_own_length(procs, trained):
    assert (procs(2, trained), procs(2, trained, length={"max_steps": 5_000})) == (1, 2)
