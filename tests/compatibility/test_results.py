"""The keys, columns and files that the release's commands gave are still given."""

import json
import re
import tomllib

import pyarrow.parquet
import pytest
from support import metrics_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compatibility")]

JSON_KINDS = {bool: "boolean", int: "number", float: "number", str: "text"}


def key_paths(value, path=""):
    """The path of every key at any depth, and the kind of each plain value that is not null."""
    paths = {path}
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= key_paths(item, f"{path}/{re.sub('[0-9a-f]{64}', 'DIGEST', key)}")
    elif isinstance(value, list):
        for item in value:
            paths |= key_paths(item, f"{path}[]")
    elif value is not None:
        paths.add(f"{path} as {JSON_KINDS[type(value)]}")
    return paths


def assert_keys_are_kept(released, current):
    assert released
    assert sorted(key_paths(released) - key_paths(current)) == []


def test_every_command_keeps_the_keys_of_its_result(released_work, todays_work):
    assert_keys_are_kept(released_work.results, todays_work.results)


def test_train_and_status_name_each_state_as_before(released_work, todays_work):
    def states(work):
        firsts = {name: lines[0] for name, lines in work.results.items() if lines}
        return {name: result["state"] for name, result in firsts.items() if "state" in result}

    assert set(states(released_work).values()) == {
        *("finished", "paused", "failed", "pending"),
        *("trial", "dry-run", "submitted"),
    }
    assert states(released_work).items() <= states(todays_work).items()


@pytest.mark.parametrize(
    ("run", "kinds"),
    [
        ("recogniser", {"step", "evaluation", "final mean"}),
        ("classifier", {"step", "evaluation", "final mean"}),
        ("failed", {"step", "skipped step"}),
    ],
)
def test_each_kind_of_metrics_line_keeps_its_keys(released_work, todays_work, run, kinds):
    def kind_of(line):
        if "loss" in line:
            return "skipped step" if "skipped" in line else "step"
        return "final mean" if "averaged_steps" in line else "evaluation"

    released, current = (
        {kind_of(line): line for line in metrics_of(work.folder / run)}
        for work in (released_work, todays_work)
    )
    assert released.keys() == kinds
    assert_keys_are_kept(released, current)


@pytest.mark.parametrize(
    "folder",
    [
        "speech",
        "keywords",
        "faulty",
        "recogniser",
        "recogniser/model",
        "classifier",
        "classifier/model",
        "paused",
        "failed",
        "recogniser-onnx",
        "classifier-onnx",
        "published",
    ],
)
def test_a_folder_keeps_its_files_and_they_keep_their_keys(released_work, todays_work, folder):
    def read(path):
        parse = {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix)
        return parse(path.read_text("utf-8")) if parse else None

    released, current = (
        {path.name: read(path) for path in (work.folder / folder).glob("[!.]*")}
        for work in (released_work, todays_work)
    )
    assert_keys_are_kept(released, current)


@pytest.mark.parametrize(
    "table",
    ["faulty/rejected.tsv", "paused/left-out.tsv", "clips.tsv", "labels.tsv", "suspects.tsv"],
)
def test_a_table_keeps_its_columns_in_their_places(released_work, todays_work, table):
    released, current = (
        (work.folder / table).read_text("utf-8").splitlines()[0].split("\t")
        for work in (released_work, todays_work)
    )
    assert current[: len(released)] == released


def test_the_index_of_a_store_keeps_its_columns(released_work, todays_work):
    released, current = (
        set(pyarrow.parquet.read_schema(work.folder / "speech" / "index.parquet").names)
        for work in (released_work, todays_work)
    )
    assert released <= current
