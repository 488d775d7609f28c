import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import WITHOUT_TORCH, index_of, run_cli, write_files

import earsmith
from earsmith.comparing.matching import match_rows
from earsmith.comparing.transcripts import Row
from earsmith.errors import UserError

REFERENCES = "path,text\na/1.wav,I have 2 cats.\na/2.wav,Good morning\nb/1.wav,No\n"
# One wrong word of seven, and an empty transcript where one word was said.
TABLES = {
    "titled.tsv": "path\ttext\nb/1.wav\t\na/1.wav\tI have two cats!\na/2.wav\tGood, evening\n",
    "untitled.txt": "/x/a/1.wav\ti have 2 cats\n/x/a/2.wav\tgood evening\n/x/b/1.wav\t\n",
    "quoted.csv": 'Results\n\nfile;hyp\na\\1.mp3;"I have 2; cats"\na\\2.mp3;good one\nb\\1.mp3;\n',
    "untitled.csv": "a/1.wav,I have 2, cats\na/2.wav,good evening\nb/1.wav,\n",
    "kaldi": "a/1 I have 2, cats\na/2 GOOD, NAME\nb/1\n",
    "ids.csv": "utt_id,whisper\na/1,I have 2 cats\na/2,good evening\nb/1,\n",
    "map.json": '{"a/1.wav": "I have 2 cats", "a/2.wav": "good evening", "b/1.wav": ""}',
    "nemo.jsonl": "".join(
        json.dumps({"audio_filepath": path, "offset": 0, "text": text, "pred_text": heard}) + "\n"
        for path, text, heard in [
            ("a/1.wav", "I have 2 cats.", "i have two cats"),
            ("a/2.wav", "Good morning", "good evening"),
            ("b/1.wav", "No", ""),
        ]
    ),
}


@pytest.fixture
def references(tmp_path):
    return write_files(tmp_path, {"references.csv": REFERENCES}) / "references.csv"


@pytest.mark.parametrize("name", TABLES)
def test_every_form_of_table_gets_the_same_score(name, references, tmp_path):
    table = write_files(tmp_path, {name: TABLES[name]}) / name
    result = earsmith.score(table, references, language="en")
    assert (result["word_errors"], result["words"], result["clips"]) == (2, 7, 3)
    assert result["missing"] == result["surplus"] == []


def test_a_folder_of_text_files_is_a_table(references, tmp_path):
    files = {"a/1.txt": "I have\n2 cats\n", "a/2.wav.txt": "good evening", "b/1.txt": ""}
    result = earsmith.score(write_files(tmp_path / "out", files), references, language="en")
    assert (result["word_errors"], result["missing"]) == (2, [])


def test_missing_and_surplus_rows_are_named_and_missing_ones_are_wrong(references, tmp_path):
    table = write_files(tmp_path, {"h.tsv": "a/1.wav\tI have two cats\nc/1.wav\tno\n"}) / "h.tsv"
    done = run_cli("score", table, references, "--language=en", "--json", launcher=WITHOUT_TORCH)
    result = json.loads(done.stdout)
    assert (result["missing"], result["surplus"]) == (["a/2.wav", "b/1.wav"], ["c/1.wav"])
    assert (result["deletions"], result["word_errors"]) == (3, 3)
    assert "a/2.wav" in done.stderr and "c/1.wav" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.wav\tno\n", "line 1: 1.wav could be a/1.wav or b/1.wav"),
        ("a/1.wav\tno\na/1.wav\tyes\n", "line 2: a/1.wav has another transcript"),
        ("path\tsentence\ttranscription\na/1.wav\tx\ty\n", "name it with --column"),
        ("a/1.wav\t2.5\tno\n", "line 1 has 3 cells"),
        ("a/1.wav,yes,0.9\na/2.wav,no,0.8\n", "line 1 has 3 cells"),
        ("c/7.wav\tno\n", "No row .* Its first is c/7.wav, and the split's is a/1.wav"),
        ("path\ttext\n", "holds no transcripts"),
        ("a/1.wav\na/2.wav\n", "holds no transcripts"),
    ],
)
def test_an_unclear_table_is_refused(text, message, references, tmp_path):
    with pytest.raises(UserError, match=message):
        earsmith.score(write_files(tmp_path, {"h.tsv": text}) / "h.tsv", references)


def test_a_models_table_scores_as_the_model_does(trained, store, corpus, tmp_path):
    evaluated = earsmith.evaluate(trained, output=tmp_path / "clips.tsv")
    assert evaluated == earsmith.evaluate(trained, store)
    for data in (store, corpus):
        scored = earsmith.score(tmp_path / "clips.tsv", data, language="en")
        assert scored == evaluated | {"missing": [], "surplus": []}


def test_labels_are_scored_by_accuracy(tmp_path):
    clips = dict.fromkeys(f"{label}/{n}.wav" for label in ("yes", "no") for n in range(3))
    table = "path,label\n" + "".join(f"{name},{name.partition('/')[0]}\n" for name in clips)
    write_files(tmp_path, clips | {"all.csv": table, "h.csv": table.replace(",no\n", ",YES\n", 1)})
    earsmith.prepare(tmp_path / "all.csv", tmp_path / "store")
    result = earsmith.score(tmp_path / "h.csv", tmp_path / "store", split="all")
    assert len(index_of(tmp_path / "store")) == 6
    assert (result["accuracy"], result["confusion"]) == (5 / 6, [[2, 1], [0, 3]])


def test_a_clip_of_another_split_does_not_stand_in_for_its_namesake():
    rows = [Row("/data/train/1.wav", "x", ""), Row("/tmp/copies/2.flac", "y", "")]
    assert match_rows(rows, ["test/1.wav", "test/2.wav"], [None] * 2) == ([None, rows[1]], rows[:1])


@given(
    st.lists(
        st.tuples(
            st.text("abc", max_size=3), st.sampled_from("12"), st.sampled_from([0, 0.999, 7.25])
        ),
        unique=True,
    ),
    st.sampled_from(["", "/data/", "C:\\data\\"]),
    st.randoms(use_true_random=False),
)
def test_each_row_finds_its_own_clip_in_any_order(clips, root, random):
    paths = ["/".join([*folders, f"{stem}.wav"]) for folders, stem, _ in clips]
    starts = [start for *_, start in clips]
    rows = [
        Row(f"{root}{path}@{start:.2f}", str(at), "")
        for at, (path, start) in enumerate(zip(paths, starts, strict=True))
    ]
    assert match_rows(random.sample(rows, len(rows)), paths, starts) == (rows, [])


def test_the_references_are_not_scored_in_place_of_an_unknown_column(references, tmp_path):
    rows = [f"{line},no no {n}\n" for n, line in enumerate(REFERENCES.splitlines()[1:])]
    table = write_files(tmp_path, {"h.csv": "file,text,whisper\n" + "".join(rows)}) / "h.csv"
    with pytest.raises(UserError, match=r"references themselves.*--column whisper"):
        earsmith.score(table, references)
    assert earsmith.score(table, references, column="whisper")["wer"] > 1


def test_kaldi_ids_name_segments_in_a_corpus_its_store_or_a_bare_list(tmp_path):
    corpus = {
        "call.wav": None,
        "wav.scp": "call call.wav\n",
        "segments": "u1 call 0.0 0.4\nu2 call 0.5 0.9\n",
        "text": "u1 one two\nu2 three\n",
    }
    folder = write_files(tmp_path / "test", corpus)
    files = {"hyp": "u2 three\nu1 one to\n", "alone/ref.txt": corpus["text"]}
    write_files(tmp_path, files)
    earsmith.prepare(folder, tmp_path / "store")
    for data in (folder, tmp_path / "store", tmp_path / "alone/ref.txt"):
        result = earsmith.score(tmp_path / "hyp", data, split="all")
        assert (result["word_errors"], result["words"], result["missing"]) == (1, 3, [])
