"""A card's scores are those of the weights, data and decoder that it is shipped with."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from shipping import as_released, flip_bit, train_on

import earsmith
from earsmith.inference import evaluation
from earsmith.release import card_scores
from earsmith.release.history import dev_hypotheses
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.runs.result_cache import ResultCache


@pytest.fixture
def published(own_run, tmp_path):
    def publish(**options):
        earsmith.publish(own_run, tmp_path / "out", **options)
        scores = json.loads((tmp_path / "out/card.json").read_text())["scores"]
        return {one["split"] + " with lm" * bool(one["lm"]): one["cer"] for one in scores}

    (own_run / "scores.json").unlink(missing_ok=True)
    return publish


def train_while_scoring(module, run, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        train_on(run)
        return module.score_clips(*arguments)

    monkeypatch.setattr(module, "score_clips", overtaken)


def test_a_score_is_not_kept_for_weights_that_came_meanwhile(
    own_run, store, published, monkeypatch
):
    train_while_scoring(evaluation, own_run, monkeypatch)
    assert earsmith.evaluate(own_run, store)["cer"] < 1
    assert published(score=False) == {"dev": 1.0}
    assert dev_hypotheses(Run(own_run))[1] == []


def test_a_published_model_is_of_one_moment(own_run, store, published, tmp_path, monkeypatch):
    train_while_scoring(card_scores, own_run, monkeypatch)
    scores = published()
    for split in ("dev", "test"):
        assert scores[split] == earsmith.evaluate(tmp_path / "out", store, split=split)["cer"] < 1
    assert published() == {"dev": 1.0, "test": 1.0}


@pytest.mark.parametrize("change", ["weights", "normaliser"])
def test_a_score_is_void_for_another_model_of_the_same_steps(own_run, store, published, change):
    earsmith.evaluate(own_run, store)
    assert "test" in published(score=False)
    header = ModelHeader.read(model := own_run / "model")
    if change == "weights":
        train_on(own_run)
        replace(ModelHeader.read(model), steps=header.steps).write(model)
    else:
        replace(header, normaliser=header.normaliser | {"folds": {"a": "b"}}).write(model)
    assert "test" not in published(score=False)


def test_damaged_scores_are_refused_and_deleted_ones_measured_again(own_run, published):
    scores, path = published(), own_run / "scores.json"
    flip_bit(path, path.read_bytes().index(b'"cer": 0.') + 9)
    with pytest.raises(earsmith.UserError, match=r"scores\.json is damaged"):
        published()
    path.unlink()
    assert published() == scores


def test_a_released_score_is_shown_until_publish_can_measure_it(own_run, published):
    scores, path = published(), own_run / "scores.json"
    as_released(path, own_run / "model/model.json")
    path.write_text(path.read_text().replace(str(scores["test"]), "0.5"))
    assert published(score=False)["test"] == 0.5
    assert published() == published(score=False) == scores


def test_scores_with_a_language_model_are_of_the_weights_that_are_shipped(
    own_run, arpa, store, published, tmp_path
):
    digest = earsmith.evaluate(own_run, store, lm=arpa, lm_weight=1)["lm"]["digest"]
    cache = ResultCache(own_run / "model/lm-weights.json", ModelHeader.read(own_run / "model"))
    for weight in (0.1, 20.0):
        cache.add(digest, {"lm_weight": weight, "word_bonus": 0.0, "unknown_letter": -1.0})
        scores = published(lm=arpa)
        for split in ("dev", "test"):
            found = earsmith.evaluate(tmp_path / "out", store, split=split)
            assert (found["lm"]["lm_weight"], found["cer"]) == (weight, scores[f"{split} with lm"])


def test_writers_at_the_same_time_lose_no_entry(trained, tmp_path):
    cache = ResultCache(tmp_path / "scores.json", ModelHeader.read(trained / "model"))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(cache.add, "abcdefgh", range(8)))
    assert len(cache.read()) == 8
