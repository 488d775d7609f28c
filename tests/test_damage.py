import random
from collections import Counter

import pytest
from damage import CRASHED, REFUSED, SAME, SILENT, WAYS, Workspace
from support import run_cli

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
