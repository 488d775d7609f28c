"""--limit on a corpus so large that only a sample of it is listed."""

import pytest
from support import index_of, write_clip

import earsmith

ROWS = 400


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    for module in ("survey", "splits"):
        monkeypatch.setattr(f"earsmith.store.{module}.LARGE_CORPUS_ROWS", 100)
    monkeypatch.setattr("earsmith.store.survey._MIN_ROWS", 40)
    monkeypatch.setattr("earsmith.store.hold_out._PROBED_ROWS", 40)
    monkeypatch.setattr("earsmith.store.survey._MIN_ROWS_PER_SPLIT", 2)


def large(folder, *, speakers=True, present=range(ROWS)):
    rows = (f"s{n % 40 * speakers}\t{n}.wav\tsay {n}\n" for n in range(ROWS))
    for number in present:
        write_clip(folder / f"clips/{number}.wav", 0.5)
    (folder / "validated.tsv").write_text("client_id\tpath\tsentence\n" + "".join(rows))
    return folder


@pytest.mark.parametrize("speakers", [True, False])
def test_a_sample_has_the_splits_of_the_whole_corpus(tmp_path, speakers):
    corpus = large(tmp_path / "c", speakers=speakers, present=range(20, ROWS))
    earsmith.prepare(corpus, tmp_path / "whole")
    whole = {(row["path"], row["split"]) for row in index_of(tmp_path / "whole")}
    for limit, clips in (("20", 20), ("10%", 38), ("15s", 30)):
        summary = earsmith.prepare(corpus, tmp_path / limit, limit=limit)
        part = {(row["path"], row["split"]) for row in index_of(tmp_path / limit)}
        assert part < whole
        assert len(part) == pytest.approx(clips, abs=0 if limit == "20" else 4)
        assert {split for _, split in part} == {"train", "dev", "test"}
        assert f"of the {ROWS} rows" in " ".join(summary["unused"])


def test_the_sample_grows_until_it_has_enough_audio(tmp_path):
    corpus = large(tmp_path / "c", present=range(30))
    assert earsmith.prepare(corpus, tmp_path / "s", limit=20)["clips"] == 20


@pytest.mark.parametrize("present", [range(9), range(50, 65), range(ROWS - 100, ROWS)])
def test_a_corpus_with_little_audio_keeps_its_splits_too(tmp_path, present, monkeypatch):
    monkeypatch.setattr("earsmith.store.survey._CHUNK_ROWS", 20)
    corpus = large(tmp_path / "c", present=present)
    earsmith.prepare(corpus, tmp_path / "whole")
    assert earsmith.prepare(corpus, tmp_path / "part", limit=6)["clips"] == 6
    part, whole = (
        {(row["path"], row["split"]) for row in index_of(tmp_path / name)}
        for name in ("part", "whole")
    )
    assert part < whole


def test_a_corpus_without_audio_is_refused(tmp_path):
    (tmp_path / "c/clips").mkdir(parents=True)
    with pytest.raises(earsmith.UserError, match="commonest reason is missing-audio"):
        earsmith.prepare(large(tmp_path / "c", present=[]), tmp_path / "s", limit=5)


def test_extra_clips_in_a_sample_share_no_speaker_with_dev_or_test(tmp_path):
    corpus = large(tmp_path / "c")
    header, *rows = (corpus / "validated.tsv").read_text().splitlines()
    parts = {"dev": range(1), "test": range(1, 10), "train": range(10, 40)}
    for split, speakers in parts.items():
        chosen = [row for n, row in enumerate(rows[:160]) if n % 40 in speakers]
        (corpus / f"{split}.tsv").write_text("\n".join([header, *chosen]))
    earsmith.prepare(corpus, tmp_path / "s", limit=30, all_validated=True)
    train = [int(r["path"][:-4]) for r in index_of(tmp_path / "s") if r["split"] == "train"]
    assert max(train) >= 160
    assert len(set(train)) == len(train)
    assert all(number % 40 >= 10 for number in train)


@pytest.mark.slow
@pytest.mark.parametrize("second", ["large", "small", "model-labelled"])
def test_a_sample_of_two_corpora_has_the_splits_of_the_whole(tmp_path, second):
    first, other = large(tmp_path / "a", speakers=False), tmp_path / "b"
    count, model = 60 if second == "small" else 150, "teacher" * (second == "model-labelled")
    rows = [
        f"{write_clip(other / f'b{n}.wav', 0.5).name},say {2 * n},{model}" for n in range(count)
    ]
    (other / "t.csv").write_text("\n".join(["path,text,labelled_by_model", *rows]))
    assert earsmith.prepare([first, other], tmp_path / "whole")["rejected"]
    summary = earsmith.prepare([first, other], tmp_path / "part", limit="50%")
    part, whole = (
        {(row["path"], row["split"]) for row in index_of(tmp_path / name)}
        for name in ("part", "whole")
    )
    assert part < whole
    assert ("--limit has looked at" in " ".join(summary["unused"])) == (second == "large")
