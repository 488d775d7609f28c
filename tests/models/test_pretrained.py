import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from networks import tiny_pretrained
from safetensors.torch import load_file
from support import IN_CI, as_flags, run_cli, shared, torchrun

import earsmith
from earsmith.audio.decode import read_audio

BASE = "facebook/wav2vec2-base-960h"
QUIET = {
    "execution.threads": 1,
    "execution.tensorboard": False,
    "batch.seconds": 6,
    "evaluation.report": False,
}


@pytest.mark.parametrize("norm", ["group", "layer"])
@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm"])
def test_in_any_batch_the_scores_are_those_of_transformers_alone(tmp_path, kind, norm):
    model = tiny_pretrained(tmp_path, kind, norm, "ABC")
    noise = np.random.default_rng(0).standard_normal(32_000, np.float32) + 1
    loaded, clips = earsmith.load(tmp_path, device="cpu"), [noise, noise[:16_000] / 9]
    assert loaded.vocabulary.tokens == ("", "a", "b", "c", " ", "")
    for clip, scores in zip(clips, loaded.scores(clips), strict=True):
        with torch.no_grad():
            logits = model(torch.from_numpy((clip - clip.mean()) / clip.std())[None]).logits[0]
        np.testing.assert_allclose(scores, logits.log_softmax(1).roll(1, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "letters"), [("wav2vec2", None), ("hubert", "AB"), ("wavlm", None)]
)
def test_a_fine_tuned_run_needs_its_base_no_longer(store, tmp_path, kind, letters):
    tiny_pretrained(base := tmp_path / "base", kind, "layer", letters)
    settings = QUIET | {"model.frozen_layers": 1, "model.layerdrop": 0}
    earsmith.train(store, tmp_path / "run", model=str(base), max_steps=2, settings=settings)
    old = {
        key.removeprefix(f"{kind}."): value
        for key, value in load_file(base / "model.safetensors").items()
    }
    shutil.rmtree(base)
    earsmith.train(store, tmp_path / "run", max_steps=3)
    new = load_file(max((tmp_path / "run/checkpoints").iterdir()))
    for name, is_frozen in (
        ("feature_extractor.conv_layers.0.conv.weight", True),
        ("encoder.layers.0.attention.q_proj.weight", True),
        ("encoder.layers.1.attention.q_proj.weight", False),
    ):
        assert torch.equal(new[f"model/model.{kind}.{name}"], old[name]) == is_frozen
    assert earsmith.evaluate(tmp_path / "run", store)["clips"] == 8
    assert str(tmp_path) not in (tmp_path / "run/model/model.json").read_text()


def test_an_upper_case_head_starts_the_lower_case_one(store, tmp_path):
    old = tiny_pretrained(tmp_path / "base", letters=string.ascii_uppercase).lm_head.weight
    settings = QUIET | {"optimizer.learning_rate": 0}
    earsmith.train(
        store, tmp_path / "run", model=str(tmp_path / "base"), max_steps=1, settings=settings
    )
    new = load_file(tmp_path / "run/model/model.safetensors")["model.lm_head.weight"]
    tokens = json.loads((tmp_path / "run/model/model.json").read_text())["vocabulary"]["tokens"]
    for token, row in (("", -1), (" ", -3), ("a", 0), ("z", 25)):
        assert torch.equal(new[tokens.index(token)], old[row])


def test_a_model_without_a_head_cannot_transcribe(store, tmp_path):
    tiny_pretrained(tmp_path)
    with pytest.raises(earsmith.UserError, match="Fine-tune it first"):
        earsmith.evaluate(tmp_path, store)


@pytest.mark.slow
def test_ranks_stay_equal_through_layerdrop_checkpointing_and_unfreezing(store, tmp_path):
    tiny_pretrained(tmp_path / "base")
    script = tmp_path / "rank.py"
    script.write_text(
        "import os, torch\n"
        "from earsmith.cli import main\n"
        "from earsmith.training.checkpoints import Checkpointer\n"
        "def keep(self, **_):\n"
        f"    torch.save(self.network.state_dict(), '{tmp_path}/' + os.environ['RANK'])\n"
        "Checkpointer.save = keep\n"
        "main()\n"
    )
    settings = {
        "model.layerdrop": 0.5,
        "model.gradient_checkpointing": True,
        "model.head_only_steps": 2,
    }
    arguments = [
        "train",
        store,
        "-o",
        tmp_path / "run",
        "--model",
        tmp_path / "base",
        "--max-steps",
        10,
    ]
    run_cli(*arguments, *as_flags(QUIET | settings), launcher=torchrun(2, script))
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert all(torch.equal(first[name], second[name]) for name in first)
    name = "encoder.layers.0.attention.q_proj.weight"
    assert not torch.equal(
        first[f"model.wav2vec2.{name}"], load_file(tmp_path / "base/model.safetensors")[name]
    )


@pytest.mark.slow
def test_wav2vec2_base_gives_the_transcripts_of_transformers_in_any_batch_and_offline():
    paths = sorted(shared("LibriSpeech/test-other").rglob("*.flac"))[::6]
    try:
        processor = transformers.AutoProcessor.from_pretrained(BASE)
    except OSError:
        (pytest.fail if IN_CI else pytest.skip)(f"needs {BASE} from the Hugging Face Hub")
    model, loaded = transformers.AutoModelForCTC.from_pretrained(BASE), earsmith.load(BASE)
    clips, theirs = sorted(map(read_audio, paths), key=len), []
    for clip in clips:
        with torch.no_grad():
            logits = model(**processor(clip, sampling_rate=16_000, return_tensors="pt")).logits
        theirs.append(" ".join(processor.decode(logits[0].argmax(1)).lower().split()))
    batches = (loaded.recognise(clips[at : at + 5]) for at in range(0, len(clips), 5))
    assert [hypothesis.text for batch in batches for hypothesis in batch] == theirs
    offline = run_cli("transcribe", BASE, paths[0], env={"HF_HUB_OFFLINE": "1"})
    assert offline.stdout.strip() in theirs
