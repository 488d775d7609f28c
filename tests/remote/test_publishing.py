"""Publishing to a bucket, and loading from one."""

import json
import shutil

import pytest

import earsmith
from earsmith.inference.loading import ModelSource


def test_a_published_model_loads_by_its_url_and_is_fetched_once(bucket, own_run, store, tmp_path):
    url = f"{bucket.url}/models/en"
    earsmith.publish(own_run, url, dry_run=True)
    assert not bucket.asked("PUT")
    result = earsmith.publish(own_run, url, licence="mit")
    assert (result["kind"], result["place"]) == ("folder", url)
    earsmith.publish(own_run, tmp_path / "en", licence="mit")
    assert {name: bucket.get(f"models/en/{name}") for name in bucket.names("models/en")} == {
        path.name: path.read_bytes() for path in (tmp_path / "en").iterdir()
    }
    bucket.server.requests.clear()
    for _ in range(2):
        assert earsmith.evaluate(url, store) == earsmith.evaluate(own_run, store)
    assert bucket.asked("GET").count("model.safetensors") == 1


def test_publishing_again_replaces_the_model_and_never_shows_a_mixture(bucket, own_run):
    url = f"{bucket.url}/model"
    earsmith.publish(own_run, url, score=False, checkpoint=True, licence="mit")
    assert 'license: "mit"' in (ModelSource.find(url).folder / "README.md").read_text()
    bucket.server.denies = lambda method, path: method == "PUT" and path.endswith(".safetensors")
    with pytest.raises(earsmith.UserError, match="cannot be written"):
        earsmith.publish(own_run, url, score=False)
    assert 'license: "mit"' in (ModelSource.find(url).folder / "README.md").read_text()
    with pytest.raises(earsmith.UserError, match="cannot be written"):
        earsmith.publish(own_run, f"{url}-2", score=False)
    with pytest.raises(earsmith.UserError, match="is not whole"):
        earsmith.load(f"{url}-2")
    bucket.server.denies = None
    files = earsmith.publish(own_run, url, score=False, licence="isc")["files"]
    assert bucket.names("model") == files.keys()
    assert 'license: "isc"' in (ModelSource.find(url).folder / "README.md").read_text()


def test_other_files_are_left_alone(bucket, trained):
    bucket.put("model/card.json", json.dumps({"files": ["notes.txt", "card.json"]}))
    bucket.put("model/notes.txt", "mine")
    with pytest.raises(earsmith.UserError, match="holds other files"):
        earsmith.publish(trained, f"{bucket.url}/model", score=False)
    with pytest.raises(earsmith.UserError, match="There is no bucket"):
        earsmith.publish(trained, "s3://absent/model", score=False)
    assert bucket.names("model") == {"card.json", "notes.txt"}


def test_an_archive_is_uploaded_and_never_replaced(bucket, trained, tmp_path):
    url = f"{bucket.url}/models/en.tar.gz"
    result = earsmith.publish(trained, url, score=False)
    assert (result["kind"], bucket.names("models")) == ("archive", {"en.tar.gz"})
    (tmp_path / "en.tar.gz").write_bytes(bucket.get("models/en.tar.gz"))
    shutil.unpack_archive(tmp_path / "en.tar.gz", tmp_path)
    assert {path.name for path in (tmp_path / "en").iterdir()} == result["files"].keys()
    with pytest.raises(earsmith.UserError, match="exists"):
        earsmith.publish(trained, url, score=False)
