"""What `publish` asks of the Hub before it works, and what it leaves there."""

import io
import json
import threading
from functools import partial

import pytest
from huggingface_hub import ModelCard, constants, file_download
from shipping import flip_bit

import earsmith
from earsmith import hub as client
from earsmith.release import publishing


@pytest.fixture
def hub(hub, tmp_path, monkeypatch):
    """The stand-in, for this process. The client has read its variables already."""
    for name, value in hub.env.items():
        monkeypatch.setenv(name, value)
    for name, value in {
        "ENDPOINT": hub.address,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hf"),
        "HF_TOKEN_PATH": str(tmp_path / "hf/token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    assert file_download.hf_hub_url("a/b", "c").startswith(hub.address)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return hub


@pytest.fixture
def publish(trained):
    return partial(earsmith.publish, trained, score=False)


@pytest.fixture
def refusal(trained, hub, monkeypatch):
    """The message of a `publish` that must end before it scores or creates anything."""
    monkeypatch.setattr(publishing, "score_for_card", lambda *_: pytest.fail("it scored first"))

    def refusal(repo, **options):
        hub.requests.clear()
        with pytest.raises(earsmith.UserError) as error:
            earsmith.publish(trained, repo, **options)
        assert "/api/repos/create" not in hub.requests
        assert "network" not in str(error.value)
        return str(error.value)

    return refusal


def test_a_folder_that_does_not_exist_yet_is_not_taken_for_an_owner(refusal, monkeypatch):
    assert "exports is not an organisation of yours" in refusal("exports/de")
    assert refusal("exports/de").endswith("write ./exports/de")
    monkeypatch.delenv("HF_TOKEN")
    assert refusal("exports/de").endswith("write ./exports/de")


def test_a_name_that_is_both_a_folder_and_an_owner_must_be_spelt_out(
    hub, refusal, publish, tmp_path
):
    (folder := tmp_path / "here/me").mkdir()
    assert "hf://me/model for the Hub, or ./me/model" in refusal("me/model")
    assert not any(folder.iterdir())
    assert publish("hf://me/model")["kind"] == "hub"
    assert "model.json" in hub.files
    assert not any(folder.iterdir())
    assert publish("./me/model")["kind"] == "folder"
    assert (folder / "model/model.json").exists()


@pytest.mark.parametrize("token", ["valid", "", "hf_expired"])
def test_a_folder_that_is_no_owner_of_the_users_is_a_folder(
    hub, publish, token, tmp_path, monkeypatch
):
    (tmp_path / "here/exports").mkdir()
    if token != "valid":
        monkeypatch.setenv("HF_TOKEN", token)
    assert publish("exports/de")["kind"] == "folder"
    assert hub.requests == ["/api/whoami-v2"] * bool(token)


def test_an_organisations_repository_needs_no_scheme_and_loads_with_one(
    hub, publish, trained, store
):
    hub.organisations = [{"name": "Lab", "roleInOrg": "write"}]
    assert publish("lab/model")["place"] == f"{hub.address}/lab/model"
    wer = earsmith.evaluate(trained / "model", store, split="train")["wer"]
    assert earsmith.evaluate("hf://lab/model", store, split="train")["wer"] == wer


def fine_grained(*permissions):
    scope = {"entity": {"type": "user", "name": "Me"}, "permissions": permissions}
    return {"role": "fineGrained", "fineGrained": {"global": [], "scoped": [scope]}}


@pytest.mark.parametrize("token", [{"role": "read"}, fine_grained("repo.content.read")])
def test_a_token_that_may_not_write_is_refused_first(hub, refusal, token):
    hub.token = token
    assert "token with write access" in refusal("me/model")


def test_a_token_that_may_not_write_is_refused_for_an_existing_repository(hub, refusal):
    hub.token, hub.private = {"role": "read"}, True
    assert "token with write access" in refusal("me/model")


def test_a_fine_grained_token_may_publish(hub, publish):
    hub.token = fine_grained("repo.content.read", "repo.write")
    publish("me/model")
    assert "model.json" in hub.files


def test_a_licence_that_the_hub_lacks_is_refused_first(refusal):
    message = refusal("me/model", licence="apache2")
    assert "apache-2.0" in message
    assert "--licence" in message


@pytest.mark.parametrize(("name", "dataset"), [("Hörbücher", "horbucher"), ("语音", "unknown")])
def test_a_corpus_may_have_any_name(hub, own_run, name, dataset):
    record = json.loads((own_run / "corpus.json").read_text())
    del record["checksum"]
    record["sources"][0]["name"] = name
    (own_run / "corpus.json").write_text(json.dumps(record))
    earsmith.publish(own_run, "me/model")
    results = ModelCard(hub.files["README.md"].decode()).data.eval_results
    assert {(one.dataset_name, one.dataset_type) for one in results} == {(name, dataset)}


def test_publishing_again_removes_the_earlier_model_and_nothing_else(hub, publish):
    publish("me/model", checkpoint=True)
    facts = json.loads(hub.files["card.json"])
    facts["files"] += ["config.json", "preprocessor_config.json"]
    hub.files["card.json"] = json.dumps(facts).encode()
    others = ("config.json", "preprocessor_config.json", "decoder.onnx", "LICENSE")
    hub.files |= dict.fromkeys(others, b"{}")
    assert hub.files.keys() - {"LICENSE"} > publish("me/model", dry_run=True)["files"].keys()
    files = publish("me/model")["files"]
    assert hub.files.keys() == {*files, "LICENSE"}


def test_edits_to_the_card_on_the_hub_stay(hub, publish):
    publish("me/model")
    hub.files["README.md"] += b"\nAsk me first.\n"
    publish("me/model", licence="mit")
    assert hub.files["README.md"].endswith(b"\nAsk me first.\n")
    assert ModelCard(hub.files["README.md"].decode()).data.license == "mit"


def test_a_damaged_copy_in_the_hubs_cache_is_fetched_again(hub, publish):
    publish("me/model")
    flip_bit(client.fetch_own_model("me/model") / "model.safetensors", -1)
    weights = client.fetch_own_model("me/model") / "model.safetensors"
    assert weights.read_bytes() == hub.files["model.safetensors"]


def test_a_model_with_only_bin_weights_counts_as_cached(hub):
    hub.private, hub.files = False, {"config.json": b"{}", "pytorch_model.bin": b"weights"}
    file_download.hf_hub_download("a/b", "config.json")
    assert not client.is_cached("a/b")
    file_download.hf_hub_download("a/b", "pytorch_model.bin")
    assert client.is_cached("a/b")


def test_loading_bin_weights_starts_no_conversion(hub, monkeypatch):
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC, modeling_utils

    from earsmith.models.pretrained.checkpoint import read_weights

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = Wav2Vec2Config(num_hidden_layers=1, conv_dim=[8] * 7, **sizes)
    torch.save(weights := Wav2Vec2ForCTC(config).state_dict(), file := io.BytesIO())
    hub.private, hub.files = False, {"pytorch_model.bin": file.getvalue()}
    started = threading.Event()
    monkeypatch.setattr(modeling_utils, "auto_conversion", lambda *_, **__: started.set())
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    read = read_weights("a/b", config, None)
    assert read["model.lm_head.weight"].equal(weights["lm_head.weight"])
    assert not started.wait(0.2)
