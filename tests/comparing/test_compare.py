import json
import shutil

import pytest
from support import SMALL, WITHOUT_TORCH, run_cli, write_files

import earsmith
from earsmith.errors import UserError

HOSTILE = "<script>alert(1)</script>"


def tables(folder):
    """Twelve speakers of three clips. `better` mends a word in each clip of eleven of them."""
    clips = [(f"{speaker}-{n}.wav", speaker) for speaker in range(12) for n in range(3)]
    rows = [f"{HOSTILE[:8]}{p}\tone two three four\t{s or HOSTILE}\n" for p, s in clips]
    worse = [f"{HOSTILE[:8]}{p}\tone two three\n" for p, _ in clips]
    better = [
        row.replace("three", "three four") if speaker != 5 else row
        for row, (_, speaker) in zip(worse, clips, strict=True)
    ]
    better[0] = f"{HOSTILE[:8]}0-0.wav\tone two three five six\n"
    files = {"data.tsv": ["path\ttext\tspeaker\n", *rows], "worse.tsv": worse, "better.tsv": better}
    write_files(folder, {name: "".join(lines) for name, lines in files.items()})
    return [folder / name for name in files]


def test_tables_are_compared_without_pytorch_in_words_and_on_a_page(tmp_path):
    tables(tmp_path)
    arguments = "compare", "worse.tsv", "better.tsv", "--data", "data.tsv"
    shown = run_cli(*arguments, cwd=tmp_path, launcher=WITHOUT_TORCH).stdout
    assert "The difference is real: better.tsv is better than worse.tsv." in shown
    assert "-21.53 points" in shown and "resampling speakers" in shown
    page = (tmp_path / "comparison.html").read_text()
    assert "<script" not in page and "&lt;script&gt;0-0.wav" in page


def test_each_system_is_compared_with_the_first(tmp_path):
    data, worse, better = tables(tmp_path)
    result = json.loads(json.dumps(earsmith.compare(worse, better, worse, data=data)))
    assert result["difference"] == -31 / 144
    assert result["interval"][0] < result["difference"] < result["interval"][1] < 0
    assert result["p_value"] < 0.01 and result["is_real"]
    assert result["changed_clips"][0]["errors_b"] == 2
    assert {one["group"] for one in result["groups"]} == {HOSTILE, *map(str, range(1, 12))} - {"5"}
    same = result["comparisons"][1]
    assert (same["difference"], same["interval"], same["p_value"]) == (0, [0, 0], 1)
    assert not same["is_real"] and "no difference" in same["verdict"]


def test_a_higher_accuracy_is_the_better(tmp_path):
    for name, wrong in (("a.csv", 15), ("b.csv", 0)):
        rows = [f"{n}.wav,1,yes,{'no' if n < wrong else 'yes'}\n" for n in range(30)]
        write_files(tmp_path, {name: "path,correct,said,heard\n" + "".join(rows)})
    result = earsmith.compare(tmp_path / "a.csv", tmp_path / "b.csv")
    assert (result["headline"], result["difference"]) == ("accuracy", 0.5)
    assert "b.csv is better" in result["verdict"] and "No speakers" in result["verdict"]


def test_runs_are_compared_on_their_own_data_with_settings_and_curves(trained, store, tmp_path):
    earsmith.train(store, short := tmp_path / "short", max_steps=3, settings=SMALL)
    scores = [
        earsmith.evaluate(run, output=tmp_path / f"{n}.tsv")
        for n, run in enumerate((trained, short))
    ]
    result = earsmith.compare(trained, short, tmp_path / "0.tsv", output=tmp_path / "page.html")
    assert result["difference"] == pytest.approx(scores[1]["wer"] - scores[0]["wer"])
    assert (
        result["settings"]["model.width"] == [64, 32] and "model.layers" not in result["settings"]
    )
    assert result["comparisons"][1]["difference"] == 0
    assert (tmp_path / "page.html").read_text().count("<svg") == 4
    of_tables = earsmith.compare(tmp_path / "0.tsv", tmp_path / "1.tsv")
    assert of_tables["interval"] == result["interval"]


def test_what_cannot_be_compared_is_refused(trained, tmp_path):
    data, worse, better = tables(tmp_path)
    with pytest.raises(UserError, match="--data DATA"):
        earsmith.compare(worse, better)
    with pytest.raises(UserError, match="is no comparison"):
        earsmith.compare(worse, better, data=data, output=data)
    model = shutil.copytree(trained / "model", tmp_path / "alone")
    with pytest.raises(UserError, match=r"no data of its own. Add DATA"):
        earsmith.evaluate(model)
