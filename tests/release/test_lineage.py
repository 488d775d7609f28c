"""What the report and the card say of model-labelled clips."""

import json

import pytest
from markdown_it import MarkdownIt
from support import SMALL, metrics_of

import earsmith

TEACHER = "/home/ann/runs/<b>a|b*/model"


@pytest.fixture(scope="module")
def labelled(corpus, tmp_path_factory):
    rows = map(json.loads, (corpus / "train.jsonl").read_text().splitlines()[:12])
    table = tmp_path_factory.mktemp("labelled") / "train.jsonl"
    with table.open("w") as file:
        for row in rows:
            audio = str(corpus / row["audio_filepath"])
            row |= {"audio_filepath": audio, "labelled_by_model": TEACHER}
            print(json.dumps(row), file=file)
    return table.parent


def pages_of(run, published):
    earsmith.publish(run, published, score=False)
    earsmith.report(run)
    card = MarkdownIt().enable("table").render((published / "README.md").read_text())
    return card, (run / "report.html").read_text()


@pytest.mark.slow
def test_the_pages_name_the_labelling_model_also_for_later_runs(labelled, store, tmp_path, capsys):
    first = tmp_path / "first"
    for steps in (1, 2):
        assert earsmith.train(labelled, first, max_steps=steps, settings=SMALL)["step"] == steps
    assert "add a corpus with true transcripts" in capsys.readouterr().err
    assert all("loss" in line for line in metrics_of(first))
    for page in pages_of(first, tmp_path / "published"):
        assert "these are model-labelled" in page
        assert "&lt;b&gt;a|b*<" in page
        assert ">12</td>" in page.partition("labelled by")[2]
        assert "began from" not in page
    assert "/home/ann" not in (tmp_path / "published/card.json").read_text()
    assert len(earsmith.suspects(first, first / "data")) == 12

    quiet = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
    for init, name in (("published", "second"), ("second", "third")):
        earsmith.train(store, tmp_path / name, init=tmp_path / init, max_steps=1, settings=quiet)
    for page in pages_of(tmp_path / "third", tmp_path / "last"):
        assert "these are model-labelled" not in page
        assert "&lt;b&gt;a|b*<" in page.partition("began from were trained on")[2]


def test_the_pages_of_a_run_on_true_transcripts_say_nothing_of_it(own_run, tmp_path):
    assert not any("model-labelled" in page for page in pages_of(own_run, tmp_path / "published"))
