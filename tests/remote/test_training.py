"""Training on data in a bucket."""

import json
import re
import shutil

import pytest
from support import SMALL, PauseAt, as_flags, run_cli, steps_of, write_files

import earsmith
from earsmith.checksums import Verification, checked_record, with_checksum
from earsmith.remote.places import place_named
from earsmith.runs.folder import Run
from earsmith.store.remote import RemoteStore
from earsmith.store.verifying import verify_store
from earsmith.training import start

pytestmark = pytest.mark.slow


def train(data, run, **options):
    return earsmith.train(data, run, max_steps=4, language="en", settings=SMALL, **options)


def losses_of(run):
    return [step["loss"] for step in steps_of(run)]


@pytest.fixture(scope="module")
def local_losses(store, tmp_path_factory):
    train(store, run := tmp_path_factory.mktemp("local"))
    return losses_of(run)


@pytest.mark.parametrize("source", ["store", "corpus"])
def test_a_run_equals_a_local_one_and_continues_without_the_bucket(
    bucket, source, local_losses, request, tmp_path
):
    url, run = bucket.put_folder("data", request.getfixturevalue(source)), tmp_path / "run"
    assert train(url, run, callbacks=PauseAt(2))["state"] == "paused"
    bucket.server.requests.clear()
    assert train(f"{url}/", run)["state"] == "finished"
    assert losses_of(run) == local_losses
    earsmith.publish(run, tmp_path / "model")
    assert "Test WER" in (tmp_path / "model/README.md").read_text()
    assert bucket.server.requests == []


def test_a_deleted_copy_is_fetched_again_but_never_of_other_data(
    bucket, store, corpus, local_losses, tmp_path
):
    url, run = bucket.put_folder("store", store), tmp_path / "run"
    train(url, run, callbacks=PauseAt(2))
    shutil.rmtree(run / "downloads")
    earsmith.prepare(corpus, other := f"{bucket.url}/other", language="en", limit=20)
    with pytest.raises(earsmith.UserError, match="on other data"):
        train(other, run)
    assert not (run / "downloads").exists()
    train(url, run)
    assert losses_of(run) == local_losses


def test_an_interrupted_copy_is_no_store_and_continues(bucket, store, local_losses, tmp_path):
    url, run = bucket.put_folder("store", store), tmp_path / "run"
    bucket.server.denies = lambda _, path: path.endswith("rejected.tsv")
    with pytest.raises(earsmith.UserError, match="cannot be read"):
        train(url, run)
    assert list(run.glob("downloads/*/audio-00000.tar"))
    assert not list(run.glob("downloads/*/store.json"))
    bucket.server.denies = None
    bucket.server.requests.clear()
    train(url, run)
    assert "audio-00000.tar" not in bucket.asked("GET")
    assert losses_of(run) == local_losses


def test_damage_in_a_bucket_is_named_and_a_damaged_copy_is_fetched_again(bucket, store, tmp_path):
    url, run = bucket.put_folder("store", store), Run(tmp_path / "run")
    shard = (store / "audio-00000.tar").read_bytes()
    copy = RemoteStore(place_named(url)).copied_into(run).path
    (copy / "audio-00000.tar").write_bytes(bytes(len(shard)))
    RemoteStore(place_named(url)).copied_into(run)
    assert (copy / "audio-00000.tar").read_bytes() == shard

    bucket.put("store/audio-00000.tar", shard[:1000] + b"odd" + shard[1003:])
    remote, found = RemoteStore(place_named(url)), Verification()
    named = f"{url}/audio-00000.tar is damaged"
    with pytest.raises(earsmith.UserError, match=named):
        list(map(remote.audio, range(len(remote.all))))
    with pytest.raises(earsmith.UserError, match=named):
        remote.copied_into(run)
    verify_store(place_named(url), found)
    assert [fault[: len(named) + 11] for fault in found.faults] == [f"{named}: 1 clip(s)"]


def test_no_name_in_a_bucket_writes_outside_the_copy(bucket, store, tmp_path):
    url, run = bucket.put_folder("store", store), tmp_path / "a/b/run"
    for name in ("../../../escaped", "..", "/escaped"):
        bucket.put(f"store/{name}", b"text")
    header = json.loads((store / "store.json").read_text())
    escaping = checked_record(header) | {"noise": ["../../../escaped"]}
    bucket.put("store/store.json", json.dumps(with_checksum(escaping)))
    with pytest.raises(earsmith.UserError, match="escaped"):
        train(url, run)
    bucket.put("store/store.json", json.dumps(header))
    assert train(url, run)["state"] == "finished"
    assert not list(tmp_path.rglob("escaped"))


def test_a_store_is_fetched_before_the_queue(bucket, store, local_losses, tmp_path, monkeypatch):
    submitted = []
    monkeypatch.setattr(start, "submit", lambda request, *_, **__: submitted.append(request.data))
    train(bucket.put_folder("store", store), tmp_path / "run", on="slurm")
    bucket.server.requests.clear()
    train(submitted[0], tmp_path / "run")
    assert losses_of(tmp_path / "run") == local_losses
    assert bucket.server.requests == []


def test_a_remote_store_and_a_remote_corpus_are_mixed(bucket, store, tmp_path):
    rows = "".join(f"{at}.wav\tword {'abcdef'[at]}\n" for at in range(6))
    files = {"clips.tsv": f"path\ttext\n{rows}"} | {f"{at}.wav": None for at in range(6)}
    raw = write_files(tmp_path / "raw", files)
    urls, run = [bucket.put_folder("store", store), bucket.put_folder("raw", raw)], tmp_path / "run"
    assert train(urls, run, callbacks=PauseAt(2))["state"] == "paused"
    bucket.server.requests.clear()
    assert train(urls, run)["dev_by_corpus"].keys() == {"store", "raw"}
    assert earsmith.evaluate(run)["by_corpus"]["store"]["clips"] == 8
    assert bucket.server.requests == []


def test_several_ranks_share_one_copy(bucket, store, local_losses, tmp_path):
    url, run = bucket.put_folder("store", store), tmp_path / "run"
    flags = ("--procs", 2, "--max-steps", 4, "--stage", tmp_path, *as_flags(SMALL))
    run_cli("train", url, "-o", run, *flags)
    assert losses_of(run) == pytest.approx(local_losses, rel=1e-3)
    assert bucket.asked("GET").count("audio-00000.tar") == 1
    files = filter(lambda path: path.is_file(), run.rglob("*"))
    assert not [path for path in files if b"dummy-secret" in path.read_bytes()]


@pytest.mark.parametrize("scheduler", ["slurm", "pbs", "kubeflow"])
def test_a_job_is_given_the_url_and_no_credentials(bucket, scheduler, tmp_path):
    url = bucket.put("corpus/train.csv", "path,text")
    volume = "speech" if scheduler == "kubeflow" else None
    options = {"on": scheduler, "volume": volume, "time_limit": "1h", "dry_run": True}
    script = earsmith.train(url, tmp_path / "run", **options)["script"]
    assert re.search(rf"[ '\"]{url}\b", script)
    assert "dummy-" not in script


def test_the_advice_to_start_a_new_run_omits_a_links_token(bucket, own_run):
    with pytest.raises(earsmith.UserError, match="another recipe") as error:
        earsmith.train(f"{bucket.server.address}/a.tar?token=hunter2", own_run, lr=0.1)
    assert "hunter2" not in str(error.value)
