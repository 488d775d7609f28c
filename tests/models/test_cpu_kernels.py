import itertools
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import build_network
from torch.nn import functional

from earsmith.features.augment import DRAWS_PER_CLIP, Augmentation
from earsmith.models.cpu_kernels import matmul, packed, rows
from earsmith.models.cpu_kernels.arithmetic import as_array
from earsmith.models.cpu_kernels.ctc import ctc_losses
from earsmith.models.cpu_kernels.norm import residual
from earsmith.settings.recipe import AugmentSettings
from earsmith.text.vocabulary import Vocabulary

VOCABULARY = Vocabulary("characters", ("", *"abcdef"))


def gradients(network, samples, precision, seed):
    chance = torch.Generator().manual_seed(seed)
    audio = torch.randn(len(samples), max(samples), generator=chance)
    draws = torch.rand(len(samples), DRAWS_PER_CLIP, generator=chance)
    augmentation = Augmentation(AugmentSettings(), torch.ones(len(samples)), draws, seed)
    network.zero_grad()
    with torch.autocast("cpu", precision, precision != torch.float32):
        outputs = network.weighted_logits(audio, torch.tensor(samples), augmentation)
    frames = network.frames(torch.tensor(samples))
    own = torch.arange(int(frames.max())) < frames[:, None]
    logits = torch.cat([weight * one[own].float() for weight, one in outputs])
    (logits * torch.randn(logits.shape, generator=chance)).sum().backward()
    return {"logits": logits.detach(), **{name: p.grad for name, p in network.named_parameters()}}


@pytest.mark.parametrize("has_own_loops", [False, True])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.06)]
)
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": 1, "layers": 1, "intermediate_loss": 0.0},
        {"kernel": 7, "layers": 3, "width": 24, "heads": 2},
        {"kernel": 31, "layers": 4, "layerdrop": 0.5, "channels": 4, "stride": 8},
        {"layers": 2, "convolution_only": 1, "macaron": False, "patch_channels": 6, "bins": 30},
        {"streaming": True, "layers": 2, "kernel": 9, "stride": 2},
    ],
)
def test_the_fused_conformer_has_the_gradients_of_the_plain_one(
    monkeypatch, options, precision, tolerance, has_own_loops
):
    monkeypatch.setattr(matmul, "prefers_own_loops", lambda _: has_own_loops)
    torch.manual_seed(0)
    network = build_network("conformer", {"width": 40, "dropout": 0.0} | options, VOCABULARY)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    for seed, samples in enumerate(([56_000, 21_000, 700], [640], [10_080, 10_080])):
        monkeypatch.setattr(rows, "MAX_THREADS", 0)
        plain = gradients(network, samples, torch.float32, seed)
        monkeypatch.setattr(rows, "MAX_THREADS", 1_000)
        fused = gradients(network, samples, precision, seed)
        assert not torch.equal(fused["logits"], plain["logits"])
        for name, expected in plain.items():
            if expected is None:
                assert fused[name] is None
            else:
                slack = 3 if "stages" in name else 1  # A ReLU may open on one side only.
                assert (fused[name] - expected).norm() <= slack * tolerance * expected.norm(), name


def test_dropout_keeps_its_share_and_masks_the_gradient_alike():
    ones, stage = np.ones((2_000, 100), np.float32), residual(0.5, 0.2)
    (first, backward), (second, _) = stage(ones, []), stage(ones, [])
    assert np.array_equal(backward(ones.copy()), first)
    first, second = torch.from_numpy(first - 1), torch.from_numpy(second - 1)
    assert first.unique().tolist() == [0, 0.625]
    dropped = (torch.stack([first, second, first.roll(1), first.roll(1, 0)]) == 0).flatten(1)
    assert dropped.float().mean() == pytest.approx(0.2, abs=0.005)
    assert np.abs(np.corrcoef(dropped.numpy()) - np.eye(4)).max() < 0.01


def test_the_ctc_loss_and_its_gradient_are_pytorchs():
    for seed in range(60):
        chance = np.random.default_rng(seed)
        logits = torch.from_numpy(chance.normal(0, 1 + seed % 4 * 10, (3, 20, 4))).requires_grad_()
        frames = torch.from_numpy(chance.integers(1, 21, 3))
        tokens = [chance.integers(1, 4, chance.integers(0, 8)).tolist() for _ in range(3)]
        targets = torch.tensor([token for clip in tokens for token in clip], dtype=torch.long)
        lengths = torch.tensor(list(map(len, tokens)))
        scores = logits.log_softmax(2).transpose(0, 1)
        theirs = functional.ctc_loss(scores, targets, frames, lengths, reduction="none")
        ours = ctc_losses(logits.float(), frames, tokens)
        torch.testing.assert_close(ours, theirs.float(), rtol=1e-5, atol=1e-5)
        own = theirs.isfinite()
        got, want = (torch.autograd.grad(3 * loss[own].sum(), logits)[0] for loss in (ours, theirs))
        torch.testing.assert_close(got[own], want[own], rtol=0, atol=1e-4)


def test_the_ctc_gradient_stays_precise_over_a_long_clip():
    torch.manual_seed(0)
    logits, targets = (3 * torch.randn(1, 1_000, 30)).requires_grad_(), torch.randint(1, 30, (600,))
    scores = logits.double().log_softmax(2).transpose(0, 1)
    theirs = functional.ctc_loss(scores, targets, [1_000], [600], reduction="sum")
    ours = ctc_losses(logits, torch.tensor([1_000]), [targets.tolist()])[0]
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    got, want = (torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs))
    torch.testing.assert_close(got, want, rtol=0, atol=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_packed_products_are_right_at_any_size_and_write_only_their_result(dtype):
    chance = np.random.default_rng(0)
    for _ in range(40):
        count, half, width = chance.integers(1, chance.choice([9, 70, 420]), 3).tolist()
        a, b, other = (
            torch.from_numpy(chance.integers(-3, 4, shape)).to(dtype)
            for shape in ((count, 2 * half), (2 * half, width), (count, width))
        )
        bias = torch.from_numpy(chance.integers(-3, 4, (1, width))).float()
        for words in (packed.pack(as_array(b)), packed.pack_transposed(as_array(b.T.contiguous()))):
            c = torch.full((count + 2, width), 7.0)
            packed.multiply(as_array(a), words, as_array(bias), as_array(c[1:-1]))
            assert torch.equal(c[1:-1], a.float() @ b.float() + bias)
            assert (c[[0, -1]] == 7).all()
        total = torch.ones(2 * half, width)
        packed.add_transposed_product(as_array(a), as_array(other), as_array(total))
        assert torch.equal(total, a.float().T @ other.float() + 1)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2,+fma")])
def test_they_are_right_on_a_cpu_with_narrower_vectors(tmp_path, name, features):
    test = test_the_packed_products_are_right_at_any_size_and_write_only_their_result.__name__
    numba = {"CPU_NAME": name, "CPU_FEATURES": features, "CACHE_DIR": str(tmp_path)}
    environment = os.environ | {f"NUMBA_{key}": value for key, value in numba.items()}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::{test}"]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_logit_that_is_not_finite_shows_in_its_clips_loss(value):
    logits = torch.zeros(2, 9, 40)
    logits[1, 3, 17] = value
    assert ctc_losses(logits, torch.tensor([9, 9]), [[1], [1]]).isfinite().tolist() == [True, False]


@pytest.fixture
def amd_cpu(monkeypatch):
    """Route products as on an AMD CPU with AVX-512 and bf16, on one thread."""
    monkeypatch.setattr(matmul, "_prefers_onednn", lambda: True)
    monkeypatch.setattr(matmul, "_has_bf16", lambda: True)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("has_avx512", [False, True])
@pytest.mark.parametrize("rows", [(1,), (5,), (100,), (3, 4)])
def test_a_product_with_large_weights_for_amd_equals_a_linear_layer(monkeypatch, has_avx512, rows):
    monkeypatch.setattr(matmul, "_cpu_info", lambda: "AuthenticAMD")
    monkeypatch.setattr(matmul, "_prefers_onednn", lambda: has_avx512)
    torch.manual_seed(0)
    x, weight = torch.randn(*rows, 24), torch.randn(40, 24)
    for bias in (None, torch.randn(40)):
        expected = torch.nn.functional.linear(x, weight, bias)
        torch.testing.assert_close(matmul.weights_product(x, weight, bias), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3)])
@pytest.mark.parametrize("shape", [(1, 1, 1), (16, 7, 3), (400, 120, 96), (5, 24, 300)])
def test_products_for_amd_equal_plain_ones_in_every_layout(amd_cpu, shape, dtype, tolerance):
    def layouts(height, width):
        values = torch.randn(height, width).to(dtype)
        return values, values.T.contiguous().T, values.repeat(1, 2)[:, :width]

    torch.manual_seed(0)
    count, inputs, outputs = shape
    bias = torch.randn(outputs).to(dtype)
    for a, b in itertools.product(layouts(count, inputs), layouts(inputs, outputs)):
        expected = a.float() @ b.float()
        for found, offset in ((matmul.product(a, b), 0), (matmul.product(a, b, bias), bias)):
            assert found.dtype == dtype
            assert found.is_contiguous()  # The compiled loops reshape it without a copy.
            torch.testing.assert_close(found.float(), expected + offset, rtol=0, atol=tolerance)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_linear_layers_product_for_amd_reaches_onednn(amd_cpu):
    """The results would stay right if PyTorch sent this convolution to MKL. Only speed is lost."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        matmul.product(torch.randn(400, 120), torch.randn(480, 120).T, torch.randn(480))
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}
