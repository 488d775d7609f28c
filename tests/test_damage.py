import random
import shutil
from collections import Counter

import pytest
from damage import CRASHED, REFUSED, SAME, SILENT, WAYS, Workspace
from support import SMALL, contents_of, run_cli, write_files

import earsmith


@pytest.mark.slow
def test_after_any_damage_each_read_is_the_same_or_refused(corpus, trained, tmp_path):
    recordings = sorted(corpus.rglob("*.wav"))[:3]
    space, chance = Workspace(tmp_path, corpus, trained, recordings), random.Random(0)
    outcomes = []
    for files in space.files().values():
        while not (found := space.trial(chance.choice(files), chance.choice(WAYS), chance)):
            pass  # That damage changed nothing.
        outcomes += found
    assert [one for one in outcomes if one.verdict in (SILENT, CRASHED)] == []
    verdicts = Counter(one.verdict for one in outcomes)
    assert verdicts[REFUSED] > 50 and verdicts[SAME] > 20


def test_verify_names_every_damaged_file_of_a_run(own_run, store):
    assert earsmith.verify(store)["kind"] == "store"
    assert earsmith.verify(own_run / "model")["kind"] == "model"
    sound = earsmith.verify(own_run)
    assert (sound["kind"], sound["unchecked"]) == ("run", [])
    damaged = [own_run / "clips.npz", own_run / "model/model.safetensors"]
    assert set(map(str, damaged)) < set(sound["checked"])
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-9])
    message = run_cli("verify", own_run, status=2).stderr
    assert all(f"{path} is damaged" in message for path in damaged)


def test_verify_refuses_a_folder_that_is_not_ours(tmp_path):
    with pytest.raises(earsmith.UserError, match="is not a store, run, model or export"):
        earsmith.verify(tmp_path)


def test_a_run_refuses_a_store_that_was_prepared_again_after_a_swap(tmp_path):
    names = [f"{split}/{n}" for split in ("train", "dev", "test") for n in range(3)]
    files = {f"{name}.wav": None for name in names} | {f"{name}.txt": "a b" for name in names}
    corpus, store, run = write_files(tmp_path / "corpus", files), tmp_path / "s", tmp_path / "run"
    earsmith.prepare(corpus, store)
    earsmith.train(store, run, max_steps=1, settings=SMALL)
    shutil.rmtree(store)
    earsmith.prepare(corpus, store)
    assert earsmith.evaluate(run)["clips"] == 3
    one, other = (corpus / f"test/{n}.wav" for n in range(2))
    write_files(corpus, {one: other.read_bytes(), other: one.read_bytes()})
    shutil.rmtree(store)
    earsmith.prepare(corpus, store)
    with pytest.raises(earsmith.UserError, match="has moved or changed"):
        earsmith.evaluate(run)
    with pytest.raises(earsmith.UserError, match="on other data"):
        earsmith.train(store, run, max_steps=2)


def test_a_mended_run_passes_and_its_status_has_its_models_figures(own_run, store):
    for path in (own_run / "model/model.safetensors", min((own_run / "best").iterdir())):
        path.write_bytes(path.read_bytes()[:-9])
    result = earsmith.train(store, own_run)
    assert earsmith.verify(own_run)["unchecked"] == []
    assert earsmith.status(own_run)["dev_cer"] == result["dev_cer"]


def test_a_finished_run_without_its_models_header_gets_no_report(own_run):
    (own_run / "model/model.json").unlink()
    with pytest.raises(earsmith.UserError, match=r"model\.json"):
        earsmith.report(own_run)


def test_status_does_not_pass_off_an_earlier_step_as_the_last(own_run):
    (path := own_run / "metrics.jsonl").write_bytes(path.read_bytes()[:5_000])
    with pytest.raises(earsmith.UserError, match=r"is finished.*metrics\.jsonl is damaged"):
        earsmith.status(own_run)


def test_a_refused_extension_leaves_a_run_finished(own_run, store):
    shutil.rmtree(own_run / "checkpoints")
    before = contents_of(own_run)
    with pytest.raises(earsmith.UserError, match="no sound checkpoint"):
        earsmith.train(store, own_run, max_steps=600)
    assert contents_of(own_run) == before


def test_an_editors_backup_does_not_stop_publishing_again(own_run, tmp_path):
    earsmith.publish(own_run, folder := tmp_path / "out", score=False)
    write_files(folder, {"README.md~": "old"})
    earsmith.publish(own_run, folder, score=False)
    with pytest.raises(earsmith.UserError, match=r"such as notes\.txt"):
        earsmith.publish(own_run, write_files(folder, {"notes.txt": "mine"}), score=False)
