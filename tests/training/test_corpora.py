"""`train` on several corpora."""

import json
import shlex
import shutil

import numpy as np
import pytest
from small_encoders import small_w2v_bert
from small_whisper import small_whisper
from support import (
    SMALL,
    PauseAt,
    as_flags,
    contents_of,
    digest_of,
    metrics_of,
    rows_of,
    run_cli,
    state_of,
    steps_of,
    write_clip,
)

import earsmith
from earsmith.families.family import Family
from earsmith.runs.clips import read_clips
from earsmith.runs.folder import Run
from earsmith.settings.recipe import TextSettings
from earsmith.store.by_corpus import seconds_by_corpus, short_names
from earsmith.store.combined import CombinedStore
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips, Store
from earsmith.training.callbacks.tracker_clients import curves_of
from earsmith.training.loader import Loader
from earsmith.training.mixture import sampled_dev

WEIGHTED = SMALL | {"data.weights": [1, 3], "batch.seconds": 8, "evaluation.average": 1}


def write_corpus(folder, **splits):
    """A row is a text and a speaker, and perhaps other fields. Its clip is a tone of a second."""
    folder.mkdir(parents=True)
    for split, rows in splits.items():
        lines = []
        for at, (text, speaker, *more) in enumerate(rows):
            row = {"audio_filepath": f"audio/{split}{at}.wav", "text": text, "speaker": speaker}
            row |= dict(*more)
            if not (folder / row["audio_filepath"]).exists():
                write_clip(folder / row["audio_filepath"], 1.0 + 2 * (split == "test"))
            lines.append(json.dumps(row))
        (folder / f"{split}.jsonl").write_text("\n".join(lines))
    return folder


def plain_corpus(folder, train, dev=2):
    def rows(split, count):
        words = (f"{chr(97 + at % 26)}{chr(97 + at // 26)}" for at in range(count))
        return [(f"{folder.name[0]}{split[1]} {word}", folder.name + split) for word in words]

    return write_corpus(
        folder, train=rows("train", train), dev=rows("dev", dev), test=rows("ttst", 3)
    )


def prepared(corpus, **options):
    earsmith.prepare(corpus, store := corpus.with_name(f"{corpus.name}-store"), **options)
    return store


def combined(*stores, language=None):
    names = [store.name for store in stores]
    return CombinedStore(stores[0].parent, list(map(Store, stores)), names, language)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A store, and a smaller raw corpus."""
    folder = tmp_path_factory.mktemp("corpora")
    large = prepared(plain_corpus(folder / "large", 24, dev=12), language="en")
    return [large, plain_corpus(folder / "small", 4)]


@pytest.fixture(scope="module")
def mixed(data, tmp_path_factory):
    run, before = tmp_path_factory.mktemp("mixed") / "run", contents_of(data[0])
    result = earsmith.train(data, run, epochs=2, settings=WEIGHTED)
    assert contents_of(data[0]) == before
    return run, result


def test_a_store_is_read_in_place_and_each_corpus_is_scored(mixed, tmp_path):
    run, result = mixed
    assert [path.name for path in (run / "data").iterdir()] == ["2"]
    clips = {name: one["clips"] for name, one in result["dev_by_corpus"].items()}
    assert clips == {"large-store": 12, "small": 2}
    assert metrics_of(run)[-1]["dev_by_corpus"].keys() == clips.keys()
    whole = earsmith.evaluate(run, output=tmp_path / "clips.tsv")
    alone = earsmith.evaluate(run, run / "data/2")
    assert (whole["clips"], alone["by_corpus"]) == (6, {})
    assert whole["by_corpus"]["small"] == {key: alone[key] for key in ("clips", "wer", "cer")}
    assert [row["corpus"] for row in rows_of(tmp_path / "clips.tsv")][2:4] == list(clips)
    assert len(earsmith.suspects(run, run)) == 28
    assert earsmith.compare(run, tmp_path / "clips.tsv")["difference"] == 0
    curves = curves_of(result, "dev")
    assert curves["dev/cer_small"] == result["dev_by_corpus"]["small"]["cer"]
    assert str(run / "data/2/index.parquet") in earsmith.verify(run)["checked"]


@pytest.mark.slow
def test_the_card_and_the_report_show_the_mix_and_its_scores(mixed, tmp_path):
    run = shutil.copytree(mixed[0], tmp_path / "run")
    earsmith.publish(run, tmp_path / "shipped")
    card = (tmp_path / "shipped/README.md").read_text()
    assert "| small | 4 | 0.00 | 75.0% | 5.25 | 0 |" in card
    assert "| small | test | 3 |" in card
    assert "| large-store | dev | 12 |" in card
    assert str(tmp_path.parent) not in card
    earsmith.report(run)
    page = (run / "report.html").read_text()
    assert "Dev WER by corpus" in page
    assert "<bdi>small</bdi></td><td>test</td>" in page


def test_weights_set_the_audio_heard_and_repeats_are_augmented_apart(data, tmp_path, monkeypatch):
    heard, collect = [], Loader._collect

    def spy(*arguments):
        loaded = collect(*arguments)
        heard.extend(zip(loaded.share.first_rows.tolist(), map(bytes, loaded.draws), strict=True))
        return loaded

    monkeypatch.setattr(Loader, "_collect", spy)
    earsmith.train(data, tmp_path / "run", epochs=1, settings=WEIGHTED | {"augment.join": 0})
    assert np.bincount([row >= 24 for row, _ in heard]).tolist() == [7, 21]
    assert len({draws for _, draws in heard}) == 28


def test_it_continues_bit_for_bit_and_only_on_the_same_data(data, mixed, tmp_path):
    run, options = tmp_path / "run", {"epochs": 2, "settings": WEIGHTED}
    assert earsmith.train(data, run, callbacks=PauseAt(3), **options)["state"] == "paused"
    for other in (data[::-1], [*data, plain_corpus(tmp_path / "third", 3)], data[0]):
        with pytest.raises(earsmith.UserError, match=r"in its order \(large-store, small\)"):
            earsmith.train(other, run, epochs=2, settings=SMALL | {"batch.seconds": 8})
    with pytest.raises(earsmith.UserError, match=r"another recipe: data\.weights"):
        earsmith.train(data, run, epochs=2, settings=WEIGHTED | {"data.weights": [1, 1]})
    shutil.rmtree(run / "data/2")
    for name in ("state.json", "clips.npz", "corpus.json"):
        (run / name).write_text("damaged")
    moved = [shutil.copytree(data[0], tmp_path / "moved"), data[1]]
    earsmith.train(moved, run, **options)
    assert digest_of(run) == digest_of(mixed[0])
    assert (run / "corpus.json").read_text() == (mixed[0] / "corpus.json").read_text()
    moved[0] = moved[0].rename(tmp_path / "moved-again")
    with pytest.raises(earsmith.UserError, match="their new places"):
        earsmith.evaluate(run)
    earsmith.train(moved, run, **options)
    assert earsmith.evaluate(run)["clips"] == 6


def test_only_a_run_on_several_stores_has_the_newer_format(data, mixed, tmp_path):
    earsmith.train(data[:1], tmp_path / "run", max_steps=1, settings=SMALL)
    assert (state_of(tmp_path / "run")["version"], state_of(mixed[0])["version"]) == (1, 2)
    assert "dev_by_corpus" not in metrics_of(tmp_path / "run")[-1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2, 3], "3 number.* 2 corpora"),
        ([1, -1], "greater than or equal to 0"),
        ([1, float("nan")], "data.weights.1 cannot be nan"),
        ([0, 0], "at least one corpus"),
        ("3,1", "give a list"),
    ],
)
@pytest.mark.parametrize("on", [None, "slurm", "kubeflow"])
def test_wrong_weights_are_refused_before_anything_is_made(data, tmp_path, weights, message, on):
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.train(data, tmp_path / "run", settings={"data.weights": weights}, on=on)
    assert not (tmp_path / "run").exists()


def test_corpora_that_do_not_go_together_are_refused(data, tmp_path):
    for at in range(6):
        write_clip(tmp_path / "words" / ("yes", "no")[at % 2] / f"{at}.wav")
    for other, message in (
        (data[0] / ".." / data[0].name, "named twice"),
        (shutil.copytree(data[0], tmp_path / "copy"), "the same clips"),
        (prepared(plain_corpus(tmp_path / "german", 3), language="de"), "different languages"),
        (tmp_path / "words", "Labels and transcripts"),
    ):
        with pytest.raises(earsmith.UserError, match=message):
            earsmith.train([data[0], other], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_way_of_reading_needs_to_suit_only_one_raw_corpus(data, tmp_path):
    spare = plain_corpus(tmp_path / "spare", 3)
    write_clip(spare / "audio/more.wav")
    (spare / "other.jsonl").write_text('{"audio_filepath": "audio/more.wav", "text": "more"}')
    with pytest.raises(earsmith.UserError, match="--include others would have no effect"):
        earsmith.train([spare, *data], tmp_path / "run", include="others")
    earsmith.train([spare, *data], tmp_path / "run", include="other", max_steps=1, settings=SMALL)
    record = json.loads((tmp_path / "run/corpus.json").read_text())
    assert [one["clips"] for one in record["corpora"]] == [4, 24, 4]


def test_one_normaliser_spells_every_corpus(tmp_path):
    def store_of(name, texts, **options):
        rows = [(text, name) for text in texts]
        held_out = {"dev": [(f"a {name}", "d")], "test": [(f"the {name}", "t")]}
        return prepared(write_corpus(tmp_path / name, train=rows, **held_out), **options)

    plain = {"data.alphabet": "abcdefghijklmnopqrstuvwxyz"}
    english = store_of("english", ["café", "naïve"], language="en", settings=plain)
    unstated = store_of("unstated", ["2 cafés"])
    assert Store(english).split("train").column("text").to_pylist() == ["cafe", "naive"]
    texts = combined(english, unstated).split("train").column("text").to_pylist()
    assert texts == ["café", "naive", "two cafés"]
    assert combined(english, unstated, language="de").column("text")[4].as_py() == "zwei cafés"
    spelt = [store_of(new, ["a & b"], settings={"data.replacements": {"&": new}}) for new in "xy"]
    with pytest.raises(earsmith.UserError, match="replacements for '&'"):
        combined(*spelt)


def test_what_another_corpus_holds_out_is_not_trained_on(tmp_path, capsys):
    held_out = {"dev": [("a dog", "dora")], "test": [("the end", "tom"), ("so long", "tom")]}
    first = write_corpus(tmp_path / "first", train=[("a cat", "ann"), ("a hen", "al")], **held_out)
    copy = shutil.copy(first / "audio/dev0.wav", tmp_path / "copy.wav")
    part = {"audio_filepath": str(first / "audio/test1.wav"), "offset": 1.0, "duration": 1.0}
    rows = [
        ("one", "ann"),
        ("a cat", "bo"),
        ("two", "tom"),
        ("The end!", "bo"),
        ("a log", "bo", {"audio_filepath": str(copy)}),
        ("long", "bo", part),
    ]
    second = write_corpus(tmp_path / "second", train=rows, dev=[("b", "al")], test=[("c", "cy")])
    earsmith.train([first, second], run := tmp_path / "run", max_steps=1, settings=SMALL)
    trained = Clips(store_of_run(Run(run)), read_clips(Run(run))["train"])
    assert trained.column("text").to_pylist() == ["a cat", "one", "a cat"]
    assert sorted(row["detail"] for row in rows_of(run / "left-out.tsv")) == [
        *["its audio is in the dev or test of first"] * 2,
        "its sentence is in the dev or test of first",
        "its speaker is in the dev or test of first",
        "its speaker is in the dev or test of second",
    ]
    said = capsys.readouterr().err
    assert "4 of the 6 training clips of second are left out" in said
    assert "such as tom" in said


def test_a_model_labelled_corpus_needs_no_dev_and_cannot_bring_in_the_test(tmp_path):
    voices, speakers = tmp_path / "voices", {"train": "ann", "dev": "bo", "test": "cy"}
    for split, speaker in speakers.items():
        write_clip(voices / f"clips/{split}.wav", 2.0)
        rows = f"client_id\tpath\tsentence\n{speaker}\t{split}.wav\tthe {split}\n"
        (voices / f"{split}.tsv").write_text(rows)
    cut = {"offset": 0.5, "duration": 1.0, "labelled_by_model": "whisper"}
    (tmp_path / "link").symlink_to(voices / "clips")
    paths = ["../voices/clips/train.wav", "../voices/clips/dev.wav", "../link/test.wav"]
    rows = [("heard", "", cut | {"audio_filepath": path}) for path in paths]
    labelled = write_corpus(tmp_path / "labelled", train=rows)
    result = earsmith.train([voices, labelled], tmp_path / "run", max_steps=1, settings=SMALL)
    assert result["dev_by_corpus"].keys() == {"voices"}
    record = json.loads((tmp_path / "run/corpus.json").read_text())
    assert (record["corpora"][1]["leaked_clips"], record["model_labelled"][0]["clips"]) == (2, 1)
    assert earsmith.lm(tmp_path / "run", tmp_path / "lm.arpa")["sentences"] == 2


def test_a_corpus_is_never_emptied_unless_it_is_only_scored(data, tmp_path):
    rows = {"train": [("one", "largedev")], "dev": [("two", "x")], "test": [("six", "y")]}
    both = [data[0], prepared(write_corpus(tmp_path / "same", **rows))]
    with pytest.raises(earsmith.UserError, match="same-store has no training clip"):
        earsmith.train(both, tmp_path / "run", settings=SMALL)
    settings = SMALL | {"data.weights": [1, 0]}
    result = earsmith.train(both, tmp_path / "run", epochs=1, settings=settings)
    assert sum(line["clips"] for line in steps_of(tmp_path / "run")) == 24
    assert result["dev_by_corpus"]["same-store"]["clips"] == 1


def test_a_part_of_dev_covers_each_corpus(mixed):
    dev = store_of_run(Run(mixed[0])).split("dev")
    for seconds, parts in ((0.5, [1, 1]), (4, [2, 2]), (9, [7, 2]), (20, [12, 2])):
        assert seconds_by_corpus(sampled_dev(dev, seconds, None)).tolist() == parts


def test_weights_apply_to_the_sources_of_a_merged_store_and_are_no_part_of_it(data, tmp_path):
    sources, store = [data[0].with_name("large"), data[1]], tmp_path / "store"
    (config := tmp_path / "settings.toml").write_text("[data]\nweights = [1, 3]")
    earsmith.prepare(sources, store, config=config)
    assert "weights" not in Store(store).header["settings"]
    with pytest.raises(earsmith.UserError, match="2 corpora: large, small"):
        earsmith.train(store, tmp_path / "run", settings={"data.weights": [1]})
    result = earsmith.train(store, tmp_path / "run", max_steps=1, config=config, settings=SMALL)
    assert result["dev_by_corpus"].keys() == {"large", "small"}
    record = json.loads((tmp_path / "run/corpus.json").read_text())
    assert [one["share"] for one in record["corpora"]] == [0.25, 0.75]


def test_corpora_of_one_name_are_told_apart():
    paths = ["/a/store", "/b/store", "/c/train.jsonl", "/d/an4", "/e/x/y", "/f/x/y"]
    names = ["a/store", "b/store", "c/train.jsonl", "an4", "x/y (5)", "x/y (6)"]
    assert short_names(paths) == names


@pytest.mark.slow
@pytest.mark.parametrize(("build", "tune"), [(small_whisper, "full"), (small_w2v_bert, "head")])
def test_windows_and_cached_outputs_follow_the_weights(data, tmp_path, build, tune):
    build(base := tmp_path / "base")
    settings = {key: WEIGHTED[key] for key in WEIGHTED if not key.startswith("model.")}
    options = {"model": str(base), "tune": tune, "epochs": 2, "settings": settings}
    earsmith.train(data, tmp_path / "whole", **options)
    assert sum(line["clips"] for line in steps_of(tmp_path / "whole")) == 2 * 28
    earsmith.train(data, tmp_path / "paused", callbacks=PauseAt(1), **options)
    earsmith.train(data, tmp_path / "paused", **options)
    assert digest_of(tmp_path / "paused") == digest_of(tmp_path / "whole")


def test_each_corpus_keeps_its_own_convention_of_case(tmp_path):
    def store_of(name, texts):
        rows = [(text, name) for text in texts]
        return prepared(write_corpus(tmp_path / name, train=rows, dev=rows[:1], test=rows[:1]))

    both = combined(store_of("cased", ["Go on."] * 20 + ["NATO"]), store_of("upper", ["STOP IT"]))
    targets = Family().targets(both.split("train"), TextSettings(case_and_punctuation=True))
    assert targets.to_pylist()[-2:] == ["NATO", "Stop it."]


@pytest.mark.slow
def test_a_submitted_job_gets_every_corpus(data, tmp_path):
    options = {"settings": {"data.weights": [1, 3]}, "dry_run": True}
    script = earsmith.train(data, tmp_path / "run", on="slurm", **options)["script"]
    assert shlex.join(["train", *map(str, data)]) in script
    assert "'data.weights=[1, 3]'" in script
    pods = {"on": "kubeflow", "image": "earsmith", "volume": "speech"}
    words = earsmith.train(["a", "b"], "run", **pods, **options)["script"].split()
    assert [word.strip("\"',")[-2:] for word in words[words.index("train") :][2:5:2]] == [
        "/a",
        "/b",
    ]


@pytest.mark.slow
def test_two_ranks_on_staged_stores_take_the_same_steps(data, mixed, tmp_path):
    flags = ("--procs", 2, "--epochs", 2, "--stage", tmp_path, *as_flags(WEIGHTED))
    done = run_cli("train", *data, "-o", tmp_path / "run", *flags)
    assert "Corpus small: 4 s, 75.0% of the audio, 5.25 pass(es) an epoch" in done.stderr
    ours, theirs = (
        [line["loss"] for line in steps_of(run)] for run in (tmp_path / "run", mixed[0])
    )
    assert ours == pytest.approx(theirs, rel=1e-3)
