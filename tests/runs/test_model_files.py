import shutil

import pytest
import torch
from safetensors.torch import save_file
from shipping import as_released, at_each_change, flip_bit, train_on
from support import SMALL

import earsmith
from earsmith.checksums import Verification, file_checksum
from earsmith.models.tensors import DamagedError, check_tensors, read_tensors, write_tensors
from earsmith.release.verifying import verify_model
from earsmith.runs import model_files
from earsmith.runs.model_files import whole_header


def test_no_flipped_bit_of_a_tensor_file_passes(tmp_path):
    tensors = {"a": torch.ones(2), "b": torch.tensor(3), "c": torch.ones(1, dtype=torch.bfloat16)}
    write_tensors(path := tmp_path / "weights", tensors | {"d": torch.ones(0).bool()})
    assert check_tensors(path) is None
    for position in range(path.stat().st_size):
        flip_bit(path, position)
        with pytest.raises(DamagedError):
            read_tensors(path)
        flip_bit(path, position)


def test_a_file_from_another_tool_is_read_but_is_none_of_a_runs(tmp_path):
    save_file({"a": torch.ones(2)}, path := tmp_path / "weights", {"format": "pt"})
    assert read_tensors(path)[0].keys() == {"a"}
    with pytest.raises(DamagedError, match="checksum is lost"):
        check_tensors(path)


@pytest.mark.parametrize(
    ("name", "is_released"),
    [("model.safetensors", False), ("model.safetensors", True), ("model.json", False)],
)
def test_a_damaged_model_is_refused_by_every_command(own_run, store, tmp_path, name, is_released):
    if is_released:
        as_released(own_run / "model/model.json")
    flip_bit(path := own_run / "model" / name, -9)
    for command in (
        lambda: earsmith.load(own_run),
        lambda: earsmith.export(own_run, tmp_path / "out"),
        lambda: earsmith.publish(own_run, tmp_path / "out", score=False),
        lambda: earsmith.train(store, tmp_path / "new", init=own_run, max_steps=1, settings=SMALL),
    ):
        with pytest.raises(earsmith.UserError, match=f"{name} is damaged.*`earsmith train`"):
            command()
    verify_model(own_run / "model", found := Verification())
    assert [fault.partition(" is damaged")[0] for fault in found.faults] == [str(path)]


def test_whole_weights_of_another_step_are_refused(own_run):
    weights = own_run / "model/model.safetensors"
    other = next(p for p in (own_run / "best").iterdir() if p.read_bytes() != weights.read_bytes())
    weights.unlink()
    shutil.copy(other, weights)
    with pytest.raises(earsmith.UserError, match="is damaged"):
        earsmith.load(own_run)


def test_a_damaged_checkpoint_is_not_published(own_run, tmp_path):
    flip_bit(path := max((own_run / "checkpoints").iterdir()), -1)
    with pytest.raises(earsmith.UserError, match=f"{path.name} is damaged"):
        earsmith.publish(own_run, tmp_path / "out", score=False, checkpoint=True)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_kill_while_the_model_is_replaced_leaves_a_matching_pair(own_run, tmp_path, is_released):
    if is_released:
        as_released(own_run / "model/model.json")
    steps, left, seen = whole_header(own_run / "model").steps, [], set()
    old = file_checksum(own_run / "model/model.safetensors")

    def look(run):
        is_old = file_checksum(run / "model/model.safetensors") == old
        assert (whole_header(run / "model").steps == steps) == is_old
        seen.add(is_old)

    def keep():
        left.append(shutil.copytree(own_run / "model", tmp_path / f"{len(left)}/model").parent)

    with at_each_change(keep):
        train_on(own_run)
    for run in left:
        with at_each_change(lambda run=run: look(run)):
            train_on(run, 1000)
    assert seen == {False, True}


def test_a_reader_that_meets_a_new_model_starts_again(own_run, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        train_on(own_run)
        model_files.check_file(*arguments)

    monkeypatch.setattr(model_files, "check_file", overtaken)
    assert whole_header(own_run / "model").steps == [999]
