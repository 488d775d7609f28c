import json
import re
import shutil
import tomllib

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support import run_cli, steps_of

import earsmith


def test_the_hubs_metadata_names_a_corpus_with_its_release(marked_up, tmp_path):
    run = shutil.copytree(marked_up, tmp_path / "run")
    earsmith.publish(run, tmp_path / "first", licence="MIT")
    facts = json.loads((tmp_path / "first/card.json").read_text())
    facts["corpus"]["sources"][0] |= {"layout": "Common Voice", "release": "17.0"}
    del facts["checksum"]
    (tmp_path / "first/card.json").write_text(json.dumps(facts))
    earsmith.publish(tmp_path / "first", tmp_path / "out", licence="MIT")
    results = ModelCard.load(tmp_path / "out/README.md").data.eval_results
    assert {(one.dataset_name, one.dataset_type) for one in results} == {
        ("Common Voice 17.0", "common_voice_17.0")
    }


def test_the_card_tells_the_run_without_paths_speakers_or_live_markup(marked_up, arpa, tmp_path):
    earsmith.publish(marked_up, tmp_path / "out", licence="MIT", lm=arpa)
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.license, card.data.language) == ("mit", ["en"])
    results = {one.metric_name: one.metric_value for one in card.data.eval_results}
    for name, lm in (("Test WER", "none"), ("Test WER (with LM)", None)):
        wer = earsmith.evaluate(tmp_path / "out", marked_up / "data", lm=lm)["wer"]
        assert results[name] == round(100 * wer, 2)
    page = MarkdownIt().enable("table").render(card.text)
    assert "&lt;script&gt;document.title = 'ran'&lt;/script&gt; | [go](x) `left`</td>" in page
    assert "<th>language model</th>" in page
    assert page.count(f"<td>{arpa.name}</td>") == 2
    assert "<script" not in card.content
    assert re.search(r"\| train \| 60 \| [\d.]+ \| 60 \| 1 missing", card.text)
    assert "20 steps in" in card.text
    assert "over 2 job(s)" in card.text
    for name in ("README.md", "card.json", "model.json"):
        text = (tmp_path / "out" / name).read_text()
        assert not re.search("private-place|pytest-|whotrain|whodev", text)


def test_the_cards_settings_train_the_same_run(trained, corpus, tmp_path):
    earsmith.publish(trained, tmp_path / "out", score=False)
    settings = (tmp_path / "out/README.md").read_text().split("```toml")[1].split("```")[0]
    assert tomllib.loads(settings)["length"]["max_steps"] == 500
    (config := tmp_path / "settings.toml").write_text(settings)
    earsmith.prepare(corpus, tmp_path / "store", config=config)
    quiet = {"execution.threads": 1, "evaluation.report": False}
    earsmith.train(tmp_path / "store", tmp_path / "run", config=config, max_steps=5, settings=quiet)
    again, first = (
        [step["loss"] for step in steps_of(run)[:3]] for run in (tmp_path / "run", trained)
    )
    assert again == pytest.approx(first)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_an_archive_holds_a_working_model(own_run, store, tmp_path, suffix):
    listed = earsmith.publish(own_run, tmp_path / f"m{suffix}", checkpoint=True, dry_run=True)
    assert not (tmp_path / f"m{suffix}").exists()
    earsmith.publish(own_run, tmp_path / f"m{suffix}", checkpoint=True)
    shutil.unpack_archive(tmp_path / f"m{suffix}", tmp_path)
    names = {str(p.relative_to(tmp_path / "m")) for p in (tmp_path / "m").rglob("*.*")}
    assert names == listed["files"].keys() > {"checkpoints/step-000000500.safetensors"}
    assert earsmith.evaluate(tmp_path / "m", store) == earsmith.evaluate(own_run, store)
    with pytest.raises(earsmith.UserError, match="exists"):
        earsmith.publish(own_run, tmp_path / f"m{suffix}")


def test_an_upload_is_private_unless_asked_and_loads_by_name(hub, own_run, corpus, tmp_path):
    def publish(*flags, status=0):
        arguments = ("publish", own_run, "me/model", "--no-score", *flags)
        done = run_cli(*arguments, env=hub.env, status=status, cwd=tmp_path)
        assert hub.env["HF_TOKEN"] not in done.stdout + done.stderr
        return done.stdout + done.stderr

    assert "model.safetensors" in publish("--dry-run")
    assert "needs a licence" in publish("--public", status=2)
    assert hub.private is None
    publish()
    assert hub.private
    assert hub.files["model.safetensors"] == (own_run / "model/model.safetensors").read_bytes()

    clip = corpus / "audio/train-00000.wav"
    heard = run_cli("transcribe", "me/model", clip, "--json", env=hub.env, cwd=tmp_path).stdout
    assert json.loads(heard)["text"] == earsmith.transcribe(own_run, clip)[0]["text"]

    hub.files["lm.arpa.gz"] = b"of an earlier model"
    publish("--public", "--license", "cc0-1.0")
    assert not hub.private
    assert sorted(hub.files) == ["README.md", "card.json", "model.json", "model.safetensors"]
    assert b'license: "cc0-1.0"' in hub.files["README.md"]
    assert "is public" in publish(status=2)
    hub.env["HF_TOKEN"] = "hf_a0wrong0one"
    assert "hf auth whoami" in publish(status=2)


def test_a_corpus_name_stays_text_in_the_front_matter(marked_up, tmp_path):
    name = 'ü: "x"\n---\nlicense: other\n<script>`' + "long " * 30
    earsmith.publish(shutil.copytree(marked_up, tmp_path / "run"), tmp_path / "a", licence="MIT")
    facts = json.loads((tmp_path / "a/card.json").read_text())
    facts["corpus"]["sources"][0] |= {"name": name, "release": None}
    del facts["checksum"]
    (tmp_path / "a/card.json").write_text(json.dumps(facts))
    earsmith.publish(tmp_path / "a", tmp_path / "out", licence="MIT")
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.license, card.data.eval_results[0].dataset_name) == ("mit", name)
    assert "<script" not in (tmp_path / "out/README.md").read_text()
