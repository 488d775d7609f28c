"""What is decided by memory: recomputing activations, and sharding."""

import pytest
import torch
from networks import tiny_pretrained
from support import SMALL, steps_of

import earsmith
from earsmith.launch.topology import RankInfo
from earsmith.models.conformer import _Block
from earsmith.models.weight_memory import disk_memory, overlapping_weights
from earsmith.settings.run import Settings
from earsmith.training.hardware import Hardware
from earsmith.training.sharding import ranks_per_copy

RECOMPUTES = "Activations are computed again"


def test_the_probe_recomputes_only_when_one_clip_would_not_fit(
    store, tmp_path, monkeypatch, capsys
):
    tiny_pretrained(tmp_path / "base")
    settings = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
    settings |= {"model.tune": "full", "model.dropout": 0.0, "model.head_only_steps": 5}

    def train(name, **changes):
        given = {"model": str(tmp_path / "base"), "max_steps": 3, "settings": settings | changes}
        earsmith.train(store, tmp_path / name, **given)
        return RECOMPUTES in capsys.readouterr().err, [s["loss"] for s in steps_of(tmp_path / name)]

    roomy = train("roomy")
    monkeypatch.setattr("earsmith.training.memory.usable_memory", lambda: 4_000_000)
    tight, forbidden = train("tight"), train("forbidden", **{"execution.recompute": False})
    assert [found[0] for found in (roomy, tight, forbidden)] == [False, True, False]
    assert tight[1] == pytest.approx(roomy[1], rel=1e-4)


def test_one_clip_that_runs_out_of_memory_turns_recomputing_on(
    store, tmp_path, monkeypatch, capsys
):
    def full(*_):
        raise torch.OutOfMemoryError

    calls, forward = [], _Block.forward
    monkeypatch.setattr("earsmith.models.cpu_kernels.conformer.block_pass", full)
    monkeypatch.setattr(_Block, "forward", lambda *given: calls.append(1) or forward(*given))
    earsmith.train(store, tmp_path, max_steps=1, settings=SMALL)
    assert "now recomputes activations" in capsys.readouterr().err
    assert calls and len(steps_of(tmp_path)) == 1


class Ranks:
    """Stands for rank 0 of nodes that are all alike."""

    is_first = True

    def __init__(self, nodes, per_node):
        self.size, self.info = nodes * per_node, RankInfo(0, nodes * per_node, 0, per_node)

    def gather(self, value):
        return [value] * self.size


@pytest.mark.parametrize(
    ("parameters", "gigabytes", "nodes", "per_node", "settings", "shards"),
    [
        (3e8, 24, 2, 4, {}, 1),
        (2.2e9, 80, 2, 4, {}, 1),
        (2.2e9, 40, 2, 4, {}, 4),
        (2.2e9, 40, 1, 1, {}, 1),
        (2.2e9, 16, 2, 2, {}, 4),
        (2.2e9, 40, 2, 4, {"model": {"tune": "lora"}}, 1),
        (2.2e9, 40, 2, 4, {"execution": {"sharded": False}}, 1),
        (1e6, 80, 2, 4, {"execution": {"sharded": True}}, 4),
        (1e6, 80, 4, 1, {"execution": {"sharded": True}}, 4),
        (1e6, 80, 1, 4, {"execution": {"sharded": True}, "model": {"tune": "head"}}, 1),
    ],
)
def test_a_node_shards_what_a_device_cannot_hold_and_all_ranks_what_a_node_cannot(
    parameters, gigabytes, nodes, per_node, settings, shards
):
    group = Ranks(nodes, per_node)
    hardware = Hardware(torch.device("cpu"), group.size, 8, group.size, gigabytes * 1e9)
    assert ranks_per_copy(Settings(**settings), int(parameters), hardware, group) == shards


def test_a_model_built_on_disk_has_its_usual_weights_and_an_overlapping_one_no_memory(tmp_path):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(9)))

    with disk_memory(tmp_path) as disk, disk.adopting():
        on_disk = build()
        places = [weight.data_ptr() for weight in on_disk.parameters()]
        disk.adopt(*on_disk.parameters())
    assert [weight.data_ptr() for weight in on_disk.parameters()] == places, "none is copied twice"
    assert not list(tmp_path.iterdir())
    assert all(map(torch.equal, on_disk.parameters(), build().parameters()))
    with overlapping_weights():
        assert len({weight.data_ptr() for weight in build().parameters()}) == 1
