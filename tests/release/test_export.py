import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from huggingface_hub import ModelCard
from networks import tiny_pretrained
from shipping import flip_bit
from support import SMALL, WITHOUT_TORCH, run_cli

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.checksums import Verification
from earsmith.families.building import build_model, family_of, header_of
from earsmith.families.classifier import Labels
from earsmith.families.logits import onnx_export
from earsmith.families.logits.onnx_backend import OnnxBackend
from earsmith.models.tensors import write_tensors
from earsmith.release.verifying import verify_model
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary

ARCHITECTURES = [
    ("conformer", {"width": 32, "layers": 1, "channels": 8}),
    ("keyword-net", {"layers": 1}),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in (
            ("deepspeech", {"width": 64}),
            ("jasper-tiny", {"units": 1, "scale": 0.0625}),
            ("quartznet-tiny", {"units": 1, "scale": 0.125, "separable": True}),
            ("audio-transformer", {"layers": 1}),
            ("wav2vec2", {"norm": "group"}),
            ("hubert", {"norm": "layer"}),
            ("wavlm", {"norm": "layer"}),
        )
    ),
]


def saved_model(folder, name, options):
    if "norm" in options:
        tiny_pretrained(folder, name, options["norm"], "ABC")
        return
    family, tokens = family_of(name, "transcription"), ("", " ", "a", "b")
    tokenizer = Vocabulary("characters", tokens) if family.name == "ctc" else Labels(tokens)
    torch.manual_seed(0)
    model = build_model(name, options, family, tokenizer)
    folder.mkdir()
    write_tensors(folder / "model.safetensors", model.saved_module.state_dict())
    header_of(model, name, options, Normaliser()).write(folder)


@pytest.fixture(scope="module")
def exported(trained, arpa, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    earsmith.export(shutil.copytree(trained, folder / "run"), folder / "onnx", lm=arpa)
    return folder / "onnx"


@pytest.mark.parametrize(("name", "options"), ARCHITECTURES)
def test_onnx_runtime_and_openvino_match_pytorch_at_any_batch_and_length(
    tmp_path, corpus, monkeypatch, name, options
):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # It would report its own import.
    import openvino

    saved_model(tmp_path / "model", name, options)
    earsmith.export(tmp_path / "model", tmp_path / "onnx")
    original, ours = (earsmith.load(tmp_path / folder).backend for folder in ("model", "onnx"))
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    intel = openvino.Core().compile_model(tmp_path / "onnx/model.onnx", "CPU", settings)
    speech = np.resize(read_audio(corpus / "audio/train-00000.wav"), 17 * 16_000)
    for seconds in ([0.3], [1.01], [17], [1.01, 17, 0.3]):
        samples = (16_000 * np.array(seconds)).astype("i8")
        audio = np.tile(speech[: samples.max()], (len(samples), 1))  # The padding is not silent.
        expected = [original.scores([speech[:count]])[0] for count in samples]
        theirs = intel({"audio": audio, "samples": samples})["scores"]
        for want, got, other in zip(expected, ours.run(audio, samples), theirs, strict=True):
            np.testing.assert_allclose(got, want, atol=2e-3)
            np.testing.assert_allclose(other[: len(want)], want, atol=5e-3)
    assert os.fsencode(sys.prefix) not in (tmp_path / "onnx/model.onnx").read_bytes()


def test_an_export_gives_the_runs_transcripts_and_scores(exported, store, arpa):
    for lm in (None, arpa):
        expected = earsmith.evaluate(exported.parent / "run", store, split="all", lm=lm)
        found = earsmith.evaluate(exported, store, split="all", lm=None if lm else "none")
        assert found | {"lm": None} == expected | {"lm": None}
    assert found["lm"]["lm_weight"] == expected["lm"]["lm_weight"]


def test_an_exports_card_has_the_results_of_its_language_model(exported, store):
    results = ModelCard.load(exported / "README.md").data.eval_results
    stated = {one.metric_name: one.metric_value for one in results}["Dev WER (with LM)"]
    assert stated == round(100 * earsmith.evaluate(exported, store, split="dev")["wer"], 2)


def test_an_exports_example_runs(exported, corpus, monkeypatch, capsys):
    monkeypatch.chdir(exported.parent)
    clip = corpus / "audio/train-00000.wav"
    card = (exported / "README.md").read_text()
    exec(card.split("```python")[1].split("```")[0].replace("recording.mp3", str(clip)), {})
    assert capsys.readouterr().out == earsmith.transcribe(exported, clip)[0]["text"] + "\n"
    assert "pip install './earsmith[run]'" in card


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize(
    "name", ["model.onnx", "model.json", "card.json", "lm.arpa.gz", "lm-weights.json"]
)
def test_an_export_with_a_damaged_file_is_refused(exported, tmp_path, name, is_deleted):
    path = shutil.copytree(exported, tmp_path / "copy") / name
    path.unlink() if is_deleted else flip_bit(path, path.stat().st_size // 2)
    verify_model(path.parent, found := Verification())
    assert str(path) in found.faults[0]
    with pytest.raises(earsmith.UserError, match=re.escape(str(path))):
        earsmith.publish(path.parent, tmp_path / "out")
    if (name, is_deleted) != ("card.json", True):  # Loading needs no card.
        with pytest.raises(earsmith.UserError, match=re.escape(str(path))):
            earsmith.load(path.parent)


def test_without_pytorch_an_export_transcribes_an_mp3_with_its_language_model(
    exported, corpus, arpa, tmp_path
):
    for clip in sorted(corpus.glob("audio/dev-*.wav")):
        soundfile.write(tmp_path / f"{clip.stem}.mp3", read_audio(clip), 16_000)
    done = run_cli("transcribe", exported, tmp_path, "--json", launcher=WITHOUT_TORCH)
    heard = [json.loads(line)["text"] for line in done.stdout.splitlines()]
    with_lm, without = (
        [one["text"] for one in earsmith.transcribe(exported.parent / "run", tmp_path, lm=lm)]
        for lm in (arpa, None)
    )
    assert heard == with_lm != without


@pytest.mark.slow
def test_int8_stays_close_in_both_runtimes(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    import openvino

    saved_model(tmp_path / "model", "deepspeech", {"width": 64})
    earsmith.export(tmp_path / "model", folder := tmp_path / "onnx")
    clip = np.random.default_rng(0).normal(0, 0.1, 16_000).astype("f4")
    before = earsmith.load(folder).backend.scores([clip])
    onnx_export.quantise(folder)
    assert b"MatMulInteger" in (folder / "model.onnx").read_bytes()
    np.testing.assert_allclose(OnnxBackend(folder).scores([clip]), before, atol=0.02)
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    intel = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    found = intel({"audio": clip[None], "samples": np.array([len(clip)])})["scores"]
    np.testing.assert_allclose(found, before, atol=0.02)


@pytest.mark.slow
def test_int8_is_scored_on_dev_and_refused_if_it_costs_too_much(trained, tmp_path, monkeypatch):
    result = earsmith.export(trained, tmp_path / "out", int8=True, max_loss=15)
    assert result["int8"]["clips"] == 7
    results = ModelCard.load(tmp_path / "out/README.md").data.eval_results
    assert all(one.metric_name.endswith("(before int8)") for one in results)
    assert b"MatMulInteger" in (kept := (tmp_path / "out/model.onnx").read_bytes())

    def ruin(folder):
        import onnx

        model = onnx.load(path := folder / "model.onnx")
        for tensor in model.graph.initializer:
            if len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT:
                tensor.raw_data = bytes(len(tensor.raw_data))
        onnx.save(model, path)

    monkeypatch.setattr(onnx_export, "quantise", ruin)
    with pytest.raises(earsmith.UserError, match=r"not kept: int8 takes the WER .* to 100"):
        earsmith.export(trained, tmp_path / "out", int8=True)
    assert (tmp_path / "out/model.onnx").read_bytes() == kept
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_graph_that_differs_from_pytorch_is_not_kept(store, tmp_path):
    network = "networks:Unexportable"
    earsmith.train(store, tmp_path / "run", model=network, max_steps=1)
    with pytest.raises(earsmith.UserError, match="differ from PyTorch"):
        earsmith.export(tmp_path / "run", tmp_path / "out", network=network)
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_files_is_left_alone(trained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(earsmith.UserError, match="holds other files"):
        earsmith.export(trained, tmp_path)
    with pytest.raises(earsmith.UserError, match="not fine-tuned"):
        earsmith.export(trained, tmp_path / "new", format="transformers")


@pytest.mark.parametrize(("kind", "norm"), [("wav2vec2", "group"), ("hubert", "layer")])
def test_the_pipeline_of_transformers_gives_our_transcripts(store, corpus, tmp_path, kind, norm):
    tiny_pretrained(tmp_path / "base", kind, norm, "ABCDE")
    (tmp_path / "base/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    settings = {key: value for key, value in SMALL.items() if not key.startswith("model")}
    earsmith.train(
        store, tmp_path / "run", model=str(tmp_path / "base"), max_steps=1, settings=settings
    )
    earsmith.export(tmp_path / "run", tmp_path / "out", format="transformers")
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    for one in earsmith.transcribe(tmp_path / "run", sorted(corpus.glob("audio/dev-*"))):
        assert pipeline(read_audio(Path(one["path"])))["text"].split() == one["text"].split() != []
    card = (tmp_path / "out/README.md").read_text()
    assert "base, licence: cc-by-nc-4.0" in card
    assert str(tmp_path) not in card
    flip_bit(tmp_path / "out/model.safetensors", -1)
    with pytest.raises(earsmith.UserError, match=r"model\.safetensors is damaged"):
        earsmith.load(tmp_path / "out")
