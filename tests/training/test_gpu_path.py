"""What can be known of the GPU path without a GPU.

PyTorch's meta device has shapes and no values. So it refuses a tensor that was left on the CPU, and
anything that would make the host wait for a result.
"""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from threading import current_thread
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from networks import tiny_pretrained
from small_encoders import BUILDERS
from small_whisper import small_whisper
from support import SMALL, steps_of
from torch.utils._python_dispatch import TorchDispatchMode

import earsmith
from earsmith.families.building import build_model, family_of, load_published_model
from earsmith.families.classifier import Labels
from earsmith.families.model import Batch, ClipTarget
from earsmith.features import devices
from earsmith.features.augment import DRAWS_PER_CLIP, Augmentation
from earsmith.models import jasper
from earsmith.models.pretrained.wav2vec2 import options_of
from earsmith.planning.epoch import Examples, perturbed
from earsmith.planning.shapes import grid_length
from earsmith.settings.recipe import AugmentSettings
from earsmith.settings.run import Settings
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.batches import Batcher
from earsmith.training.loader import LoadedStep, Position
from earsmith.training.staging import DeviceCopier

LETTERS = Vocabulary("characters", ("", *" abc"))
LABELS = Labels(("no", "yes"))
CPU, META = torch.device("cpu"), torch.device("meta")
OPTIONS = {
    "conformer": {"width": 40, "channels": 8, "layerdrop": 0.01},
    "jasper-tiny": {"scale": 0.125, "units": 2},
    "quartznet-tiny": jasper.PRESETS["quartznet-tiny"],
    "deepspeech": {"width": 32},
    "keyword-net": {},
    "audio-transformer": {},
}
WAV2VEC2 = {
    "pretrained": {},
    "xls-r": {"norm": "layer"},
    "wavlm": {"kind": "wavlm", "norm": "layer"},
}
ALL = [*OPTIONS, *WAV2VEC2, "tdt", "ctc", "w2v-bert", "whisper"]
# These have no stream that runs through their layers, or normalise it in each.
WITHOUT_STREAM = ("jasper-tiny", "quartznet-tiny", "deepspeech", "pretrained")


@pytest.fixture
def meta(monkeypatch):
    """Autocast refuses that device, even to be turned off."""
    autocast = torch.autocast
    monkeypatch.setattr(
        torch, "autocast", lambda _, *given, **options: autocast("cpu", *given, **options)
    )
    return META


@pytest.fixture
def gpu_rules(monkeypatch):
    """The CPU takes a GPU's shapes and code, and so shows their values."""
    monkeypatch.setattr(devices, "is_gpu", lambda _: True)
    monkeypatch.setattr("earsmith.models.conformer.suits", lambda *_: False)


def built(name, folder, **more):
    if name == "whisper":
        small_whisper(folder)
        return load_published_model(str(folder))[0]
    if name in WAV2VEC2:
        tiny_pretrained(folder, **WAV2VEC2[name])
        options = options_of(str(folder)) | {"layerdrop": 0.0, "freeze_features": False}
    elif name in BUILDERS:
        BUILDERS[name](folder)
        options = {"config": (folder / "config.json").read_text(), "layerdrop": 0.0}
    else:
        options = OPTIONS[name]
    is_unloaded, name = name in BUILDERS, name if name in OPTIONS else "pretrained"
    family = family_of(name, "transcription", options)
    tokenizer = LABELS if family.name == "classifier" else LETTERS
    model = build_model(name, options | more, family, tokenizer)
    if is_unloaded:
        for key, tensor in model.state_dict().items():
            tensor.copy_(key.endswith("running_var") + 0.1 * torch.randn(tensor.shape))
    model.at_step(1)
    return model


def batch_of(lengths, device=META, model=None):
    speeds, draws = torch.ones(len(lengths)), torch.rand(len(lengths), DRAWS_PER_CLIP)
    target = [1]
    if model and model.window:
        target = model.window_target([ClipTarget(target, 9_000)], [], seed=0)
    return Batch(
        audio=torch.randn(len(lengths), grid_length(max(lengths)), device=device),
        samples=torch.tensor(lengths),
        targets=[target] * len(lengths),
        augmentation=Augmentation(AugmentSettings(), speeds.to(device), draws.to(device), 0),
    )


def objective_of(loss):
    return loss.per_example.sum() if loss.objective is None else loss.objective


class BlockingCopies(TorchDispatchMode):
    """Counts the copies from the CPU that would wait for all that a GPU has been given."""

    count = 0

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        found = operator(*arguments, **keywords or {})
        if operator is torch.ops.aten._to_copy.default and arguments[0].is_cpu and found.is_meta:
            self.count += not keywords.get("non_blocking")
        return found


def logits_of(model, lengths):
    batch = batch_of(lengths)
    return model.network(batch.audio, batch.samples, batch.augmentation)


@pytest.mark.parametrize("name", [*OPTIONS, "pretrained"])
def test_near_lengths_share_a_shape(name, meta, tmp_path):
    model = built(name, tmp_path).to(meta)
    first, second = (logits_of(model, [longest, 9_000]) for longest in (22_800, 23_000))
    assert first.shape == second.shape


@pytest.mark.parametrize("name", ALL)
def test_a_loss_waits_only_in_one_call_of_ctc_and_reaches_every_weight(
    name, meta, tmp_path, monkeypatch
):
    def ctc_loss(scores, ids, frames, lengths, blank, reduction):
        """PyTorch's has no meta kernel. On a GPU it would also wait to read lengths from there."""
        calls.append((ids.is_meta, frames.is_cpu, lengths.is_cpu))
        return scores.sum((0, 2))

    monkeypatch.setattr(torch.nn.functional, "ctc_loss", ctc_loss)
    model, calls = built(name, tmp_path).to(meta), []
    batch = batch_of([23_000, 9_000], model=model)
    with BlockingCopies() as copies:
        loss = model.loss(batch)
        objective_of(loss).backward()
        torch.ones(1).to(meta)  # The one that it must count.
    assert (copies.count, loss.per_example.shape) == (1, (2,))
    assert calls == [(True, True, True)] * (model.family.name == "ctc")
    unreached = [
        key for key, one in model.named_parameters() if one.requires_grad and one.grad is None
    ]
    assert [key for key in unreached if name != "w2v-bert" or "masked_spec_embed" not in key] == []


def passed(model, staged):
    """All that a step takes from one pass over three clips, and the pass's shape."""
    noise = np.random.default_rng(0).standard_normal(50_000, np.float32) / 10
    audio, speeds = [noise[:23_000], noise[23_000:40_000], noise[41_000:]], [0.95, 1.1, 1.0]
    recorded = np.array(list(map(len, audio)))
    samples = perturbed(recorded, np.array(speeds)) if model.perturbs_speed else recorded
    share = Examples(np.arange(3), np.arange(3), np.ones(3, int), np.array(speeds), samples)
    targets = [[1], [0], [1]] if model.family.name == "classifier" else [[2, 3], [4], [3, 1]]
    if model.window:
        targets = [model.window_target([ClipTarget(ids, 9_000)], [], 0) for ids in targets]
    loaded = LoadedStep(
        position=Position(0, 0, 1),
        examples=share,
        share=share,
        audio=audio,
        targets=targets,
        draws=np.random.default_rng(0).random((3, DRAWS_PER_CLIP), np.float32),
        on_device=DeviceCopier(CPU).copy(audio) if staged else None,
        ranks=1,
    )
    settings = Settings(batch={"seconds": 150 if model.window else 9, "buckets": 1})
    plan = SimpleNamespace(settings=settings, train=SimpleNamespace(samples=recorded))
    batcher = Batcher(plan=plan, model=model, device=CPU)
    (part,) = batcher.parts(loaded, math.inf) if staged else [slice(0, 3)]
    batch = batcher.batch(loaded, part, step=1)
    loss = model.train().loss(batch)
    objective_of(loss).backward()
    gradients = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
    found = {"losses": loss.per_example, "weight": loss.weight, "figures": dict(loss.figures)}
    return found | {"buffers": dict(model.named_buffers())}, gradients, batch.audio.shape


@pytest.mark.parametrize("name", ALL)
def test_padding_and_filler_change_no_loss_gradient_figure_or_statistic(name, tmp_path, request):
    torch.manual_seed(0)
    model = built(name, tmp_path, dropout=0.0)
    for parameter in model.parameters():  # Zero biases would hide a leak.
        parameter.data += 0.02 * torch.randn_like(parameter)
    plain, plain_gradients, plain_shape = passed(deepcopy(model), staged=False)
    request.getfixturevalue("gpu_rules")
    padded, gradients, shape = passed(model, staged=True)
    assert (plain_shape, shape[0] > 3, shape[1] > 23_000) == ((3, 23_000), True, True)
    torch.testing.assert_close(padded, plain, rtol=1e-4, atol=1e-4)
    assert gradients.keys() == plain_gradients.keys()
    largest = max(float(one.abs().max()) for one in plain_gradients.values())
    torch.testing.assert_close(gradients, plain_gradients, rtol=1e-3, atol=2e-4 * largest)


def test_a_users_network_gets_no_filler_since_it_may_have_batch_norm(gpu_rules):
    model = build_model("networks:Plain", {}, family_of("conformer", "transcription"), LETTERS)
    assert passed(model, staged=True)[2][0] == 3


@pytest.mark.parametrize(
    "name",
    [
        "conformer",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pretrained", "head", "whisper")),
    ],
)
def test_a_run_under_the_gpus_rules_has_the_cpus_losses(name, store, tmp_path, request):
    settings = {key: value for key, value in SMALL.items() if not key.startswith("model")}
    settings |= {"model.dropout": 0.0, "batch.seconds": 24, "batch.buckets": 2}
    settings |= {"execution.micro_batch_seconds": 7}
    model = name if name == "conformer" else str(tmp_path / "base")
    if name == "whisper":
        small_whisper(model)
        settings |= {"batch.seconds": 150, "execution.micro_batch_seconds": 90}
    elif name != "conformer":
        BUILDERS["w2v-bert"](Path(model)) if name == "head" else tiny_pretrained(Path(model))
    earsmith.train(store, tmp_path / "plain", model=model, max_steps=3, settings=settings)
    request.getfixturevalue("gpu_rules")
    earsmith.train(store, tmp_path / "padded", model=model, max_steps=3, settings=settings)
    plain, padded = ([s["loss"] for s in steps_of(tmp_path / run)] for run in ("plain", "padded"))
    assert padded == pytest.approx(plain, rel=1e-3)


def test_no_text_is_tokenised_in_the_loaders_threads(store, tmp_path, monkeypatch):
    threads, encode = set(), Vocabulary.encode
    monkeypatch.setattr(
        Vocabulary, "encode", lambda *given: threads.add(current_thread()) or encode(*given)
    )
    earsmith.train(store, tmp_path, max_steps=2, settings=SMALL)
    assert threads == {current_thread()}


@pytest.mark.parametrize("name", [name for name in ALL if name not in WITHOUT_STREAM])
def test_the_residual_stream_stays_in_fp32_under_autocast(name, tmp_path, gpu_rules):
    model, types = built(name, tmp_path), []
    last = [one for one in model.blocks() if one not in model.decoder_blocks()][-1]
    # Each of these is given the stream as it stands in the last block.
    readers = ("attention_norm", "norm", "final_layer_norm", "norm_self_att")
    reader = next((getattr(last, key) for key in readers if hasattr(last, key)), last)
    reader.register_forward_pre_hook(lambda _, given: types.append(given[0].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        model.loss(batch_of([9_000], CPU, model))
    assert types == [torch.float32]


def test_deepspeechs_lstm_runs_outside_autocast(tmp_path, gpu_rules):
    model, seen = built("deepspeech", tmp_path), []
    model.network.lstm.register_forward_hook(
        lambda _, given, found: seen.append((torch.is_autocast_enabled("cpu"), found[0].dtype))
    )
    with torch.autocast("cpu", torch.bfloat16):
        model.loss(batch_of([9_000], CPU))
    assert seen == [(False, torch.float32)]


@pytest.mark.parametrize("name", ["conformer", "pretrained"])
def test_the_layers_compile_to_one_graph_for_all_lengths(name, meta, tmp_path, monkeypatch):
    graphs, compile = [], torch.compile

    def counted(function, **options):
        return compile(function, backend=backend, fullgraph=True, **options)

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", counted)
    model = built(name, tmp_path).to(meta)
    model.compile_layers()
    for lengths in ([40_000, 30_000, 9_000], [52_000, 9_000], [70_000] * 4 + [60_000]):
        logits_of(model, lengths)
    assert len(graphs) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_streaming_conformer_trains_without_waiting_for_the_device(meta, seed):
    model = built("conformer", None, streaming=True, channels=0).to(meta).train()
    batch = batch_of([30_000, 9_000])
    with BlockingCopies() as copies:
        augmentation = replace(batch.augmentation, step_seed=seed)
        for _, logits in model.network.weighted_logits(batch.audio, batch.samples, augmentation):
            assert logits.shape[:2] == (2, model.network.frames(torch.tensor(grid_length(30_000))))
    assert copies.count == 0
