import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from networks import tiny_pretrained
from support import SMALL, PauseAt, build_network, shared, state_of, steps_of
from torch import nn

import earsmith
from earsmith.families.logits.model import TorchBackend
from earsmith.machine.probe import cpu_has_bf16
from earsmith.models import jasper
from earsmith.models.architecture import Workload
from earsmith.models.conformer_recipe import SIZES
from earsmith.models.cpu_kernels.wide_conv import WideConv
from earsmith.models.packing import Packing
from earsmith.models.registry import built_in_architecture
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.optimizers import NovoGrad

LETTERS = Vocabulary("characters", ("", *" 'abcdefghijklmnopqrstuvwxyz"))


def count_parameters(name, options):
    with torch.device("meta"):
        return sum(p.numel() for p in build_network(name, options, LETTERS).parameters())


def defaults(name, hours, gpus=0, budget=None):
    workload = Workload(
        name=name,
        samples=np.full(100, 80_000),
        targets=pa.chunked_array([["a b"] * 100]),
        hours=hours,
        has_noise=False,
        gpus=gpus,
        cores=2,
        budget_seconds=budget,
    )
    return built_in_architecture(name).defaults(workload)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("jasper-5x3", 107_681_053),
        ("jasper-10x3", 200_500_509),
        ("jasper-10x5dr", 332_632_349),
        ("quartznet", 18_924_381),
        ("deepspeech", 47_224_861),
    ],
)
def test_published_models_are_faithful_to_the_parameter(name, count):
    assert count_parameters(name, defaults(name, 100)["model"]) == count


def test_conformers_run_from_one_to_120_million_parameters():
    counts = [
        count_parameters("conformer", defaults(f"conformer-{size}", 1)["model"]) for size in SIZES
    ]
    assert counts == pytest.approx([0.9e6, 4e6, 12e6, 28e6, 118e6], rel=0.1)


@pytest.mark.parametrize(("size", "is_random"), [("tiny", False), ("small", True)])
def test_only_conformers_that_can_overfit_drop_units_out(size, is_random):
    options = defaults(f"conformer-{size}", 1)["model"] | {"layers": 1}
    network = build_network("conformer", options, LETTERS).train()
    audio, samples = torch.randn(1, 16_000), torch.tensor([16_000])
    first, second = (network(audio, samples, None) for _ in range(2))
    assert torch.equal(first, second) != is_random


def test_the_default_conformer_follows_the_corpus_the_devices_and_the_budget():
    cases = [(0.6, 0, None), (100, 1, None), (960, 16, None), (960, 0, 3600)]
    assert [defaults("conformer", *case)["model"]["width"] for case in cases] == [
        128,
        176,
        512,
        128,
    ]
    assert defaults("conformer", 960, 16)["batch"]["seconds"] >= 2000


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            ("conformer", {"width": 32, "stride": s, "channels": c})
            for s in (2, 6, 8)
            for c in (0, 8)
        ),
        ("jasper-tiny", {"scale": 0.125, "units": 2, "dense": True}),
        ("quartznet-tiny", jasper.PRESETS["quartznet-tiny"]),
        ("deepspeech", {"width": 32}),
        ("keyword-net", {}),
        ("audio-transformer", {}),
    ],
)
def test_padding_never_changes_the_scores(name, options):
    torch.manual_seed(0)
    network = build_network(name, options, LETTERS)
    for parameter in network.parameters():  # Zero biases would hide a leak.
        parameter.data += 0.05 * torch.randn_like(parameter)
    backend = TorchBackend(network)
    noise = np.random.default_rng(0).standard_normal(60_000, np.float32)
    clips = [noise[:count] for count in (60_000, 16_001, 4_799, 100)]
    for clip, together in zip(clips, backend.scores(clips), strict=True):
        np.testing.assert_allclose(together, backend.scores([clip])[0], atol=2e-4, rtol=2e-4)


def test_batch_norm_statistics_exclude_padding():
    unit = jasper._Unit(4, 4, 1, False)
    x, frames = torch.randn(2, 50, 4), torch.tensor([50, 5])
    unit(x, Packing(frames, 50, x.device))
    own = unit.pointwise(torch.cat([x[0], x[1, :5]]))
    torch.testing.assert_close(unit.norm.running_mean, 0.1 * own.mean(0))


@pytest.mark.parametrize(
    ("kernel", "dilation", "frames"), [(11, 1, 403), (25, 1, 320), (29, 2, 601)]
)
def test_the_tiled_convolution_equals_the_direct_one(kernel, dilation, frames, monkeypatch):
    monkeypatch.setattr("earsmith.models.cpu_kernels.wide_conv.BLOCK_VALUES", 1)
    layer = WideConv(160, 200, kernel, dilation=dilation)
    x, slope = torch.randn(6, frames, 160, requires_grad=True), torch.randn(6, frames, 200)
    assert layer._tile(x)
    assert not layer._tile(x[:1, :20])
    results = [
        (y, *torch.autograd.grad(y, [x, layer.weight], slope))
        for y in (layer(x), nn.Conv1d.forward(layer, x.transpose(1, 2)).transpose(1, 2))
    ]
    for tiled, direct in zip(*results, strict=True):
        assert (tiled - direct).norm() < 1e-5 * direct.norm()


def test_novograd_follows_its_published_rule():
    weight = nn.Parameter(torch.tensor([1.0, 2.0]))
    optimizer = NovoGrad([{"params": [weight], "weight_decay": 0.1}], 0.5, (0.9, 0.5))
    for gradient in ([3.0, 4.0], [0.0, 5 * 7**0.5]):
        weight.grad = torch.tensor(gradient)
        optimizer.step()
    first = torch.tensor([0.6 + 0.1, 0.8 + 0.2])
    second = 0.9 * first + torch.tensor([0.0, 7**0.5 / 2]) + 0.1 * torch.tensor([0.65, 1.5])
    torch.testing.assert_close(weight.data, torch.tensor([0.65, 1.5]) - 0.5 * second)


@pytest.mark.parametrize(
    ("name", "steps", "more"),
    [
        ("conformer", 200, {}),
        ("jasper-tiny", 200, {}),
        ("quartznet-tiny", 200, {}),
        ("deepspeech-tiny", 400, {}),
        ("pretrained", 500, {"model.freeze_features": False, "optimizer.learning_rate": 3e-3}),
        ("keyword-net", 60, {}),
        ("audio-transformer", 60, {}),
    ],
)
@pytest.mark.slow
def test_every_architecture_overfits_eight_real_clips(tmp_path, name, steps, more):
    folder = shared("an4")
    rows = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    rows = list({row["text"]: row for row in rows if row["duration"] <= 1}.values())[:8]
    key = "label" if name in ("keyword-net", "audio-transformer") else "text"
    for split, some in (("train", rows), ("dev", [None]), ("test", [None])):
        lines = [
            {"path": str(folder / r["audio_filepath"]), key: r["text"]}
            if r
            else {"path": "none", key: "x"}
            for r in some
        ]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    if name == "pretrained":
        tiny_pretrained(name := tmp_path / "base")
    still = {
        f"augment.{key}": 0
        for key in ("speed", "frequency_warp", "time_warp", "time_masks", "frequency_masks")
    }
    settings = still | more | {"batch.seconds": 8, "execution.threads": 1}
    earsmith.train(tmp_path, tmp_path / "run", model=str(name), max_steps=steps, settings=settings)
    result = earsmith.evaluate(tmp_path / "run", tmp_path / "run/data", split="train")
    assert result["clips"] == 8
    assert result.get("accuracy") == 1 or result["cer"] <= 0.03


@pytest.mark.parametrize("length", [{"max_steps": 1}, {"budget": 0.01}])
@pytest.mark.parametrize(("width", "precision"), [(32, "fp32"), (192, "bf16")])
def test_precision_follows_the_models_size_and_not_the_budget(
    store, tmp_path, monkeypatch, length, width, precision
):
    monkeypatch.setattr("earsmith.training.hardware.cpu_has_bf16", lambda: True)
    settings = SMALL | {"execution.precision": "auto", "model.width": width, "batch.seconds": 3}
    earsmith.train(store, tmp_path, **length, settings=settings, callbacks=[PauseAt(1)])
    assert state_of(tmp_path)["hardware"]["1"]["precision"] == precision


@pytest.mark.skipif(not cpu_has_bf16(), reason="needs a CPU with bf16 instructions")
@pytest.mark.parametrize(
    "name", ["conformer-small", "jasper-tiny", "quartznet-tiny", "deepspeech-tiny"]
)
def test_bf16_gives_about_the_loss_of_fp32(store, tmp_path, name):
    for precision in ("fp32", "bf16"):
        settings = {"execution.precision": precision, "batch.seconds": 8, "model.dropout": 0}
        earsmith.train(store, tmp_path / precision, model=name, max_steps=1, settings=settings)
    exact, rounded = (steps_of(tmp_path / precision)[0]["loss"] for precision in ("fp32", "bf16"))
    assert exact != rounded == pytest.approx(exact, rel=0.02)
