"""A user's edits to a card stay, and its scores are still those of the model."""

import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from shipping import as_released, train_on

import earsmith
from earsmith.release.card import card_text, read_facts
from earsmith.release.merging import merge_cards

BASE = """---
license: mit
tags:
- audio
model-index: old
---

# model

| split | WER |
| --- | ---: |
| dev | 27.2% |

The end.
"""
NEW = BASE.replace("| dev | 27.2% |", "| test | 9.0% |\n| dev | 8.5% |").replace(": old", ": new")


def shown(card):
    return re.sub(r"\n<!--.*?-->\n", "", card, flags=re.DOTALL)


def edit(folder, old, new):
    text = (folder / "README.md").read_text()
    assert old in text
    (folder / "README.md").write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "edited"),
    [
        ("# model", "# My model\n\nIt is mine.\n\nReally."),
        ("The end.\n", ""),
        ("The end.\n", "The end.\nAnd more.\n"),
        ("- audio\n", "- audio\n- mine  # a comment\ndatasets:\n- an4\n"),
        ("license: mit", "license: other"),
        ("| split | WER |", "Look:\n\n| part | WER |"),
    ],
)
def test_an_edit_beside_the_scores_stays_as_it_is(old, edited):
    merged = merge_cards(BASE, BASE.replace(old, edited), NEW)
    assert sorted(merged.text.splitlines()) == sorted(NEW.replace(old, edited).splitlines())
    assert edited in merged.text


@pytest.mark.parametrize(
    ("edited", "expected"),
    [("| dev | **27.2%** | ok |", "| dev | **8.5%** | ok |"), ("| dev | 1.0% |", "| dev | 8.5% |")],
)
def test_an_edited_row_gets_the_new_score(edited, expected):
    merged = merge_cards(BASE, BASE.replace("| dev | 27.2% |", edited), NEW)
    assert shown(merged.text) == NEW.replace("| dev | 8.5% |", expected)


def test_a_sentence_with_an_old_score_is_set_aside_and_stays_there():
    sentence = "It gets 27.2% --> wow.\n"
    merged = merge_cards(BASE, BASE + sentence, NEW)
    assert (shown(merged.text), merged.set_aside) == (NEW, [sentence])
    assert "It gets 27.2%" in merged.text
    assert merge_cards(NEW, merged.text, NEW).text == merged.text


def test_a_card_that_was_written_anew_gains_nothing():
    assert merge_cards(BASE, "All mine.\n", NEW).text.endswith("---\nAll mine.\n")


@pytest.mark.parametrize("is_released", [False, True])
def test_edits_stay_when_new_weights_are_published(own_run, tmp_path, is_released):
    earsmith.publish(own_run, out := tmp_path / "out", score=False)
    if is_released:
        (out / "README.md").write_text(card_text(read_facts(out), "renamed", is_older=True))
        as_released(out / "card.json")
    edit(out, "## Results\n", "Ask me first.\n\n## Results\n")
    edit(out, "tags:\n", "tags:\n- mine\n")
    train_on(own_run)
    for place in (out, out, tmp_path / "fresh/out"):
        earsmith.publish(own_run, place, score=False)
    edit(place, "## Results\n", "Ask me first.\n\n## Results\n")
    edit(place, "tags:\n", "tags:\n- mine\n")
    assert (out / "README.md").read_text() == (place / "README.md").read_text()
    assert {one.metric_value for one in ModelCard.load(out / "README.md").data.eval_results} == {
        100
    }


def test_the_edits_of_a_folder_and_of_where_it_goes_both_stay(trained, tmp_path):
    earsmith.publish(trained, source := tmp_path / "source", score=False)
    edit(source, "## Use\n", "First draft.\n\n## Use\n")
    earsmith.publish(source, out := tmp_path / "out")
    edit(out, "## Data\n", "Added there.\n\n## Data\n")
    edit(source, "First draft.", "Final words.")
    for model in (source, out, trained, source):
        earsmith.publish(model, out, score=False)
        card = (out / "README.md").read_text()
        assert [card.count(one) for one in ("First", "Final words.", "Added there.")] == [0, 1, 1]


def test_publishing_again_repairs_a_damaged_card_json_and_shows_no_old_score(own_run, tmp_path):
    earsmith.publish(own_run, out := tmp_path / "out", score=False)
    edit(out, "## Use\n", "Ask me first.\n\n## Use\n")
    (out / "card.json").write_text("{")
    train_on(own_run)
    earsmith.publish(own_run, out, score=False)
    assert "Ask me first." in (card := (out / "README.md").read_text())
    assert shown(card) == read_facts(out)["generated"]


def test_the_example_of_a_published_model_runs(trained, corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    earsmith.publish(trained, "./out", score=False)
    example = Path("out/README.md").read_text().split("```python")[1].split("```")[0]
    exec(example.replace("recording.mp3", str(clip := corpus / "audio/train-00000.wav")), {})
    assert capsys.readouterr().out == earsmith.transcribe(trained, clip)[0]["text"] + "\n"
