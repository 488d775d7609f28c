import json
from dataclasses import replace

import pytest

import earsmith
from earsmith.runs.model import USUAL_SECONDS, ModelHeader


def without(model, *keys):
    saved = json.loads((model / "model.json").read_text())
    del saved["checksum"]
    kept = {key: value for key, value in saved.items() if key not in keys}
    assert len(kept) == len(saved) - len(keys)
    (model / "model.json").write_text(json.dumps(kept))


def test_a_header_that_lacks_newer_fields_takes_their_defaults(own_run, corpus):
    model, clip = own_run / "model", corpus / "audio/train-00001.wav"
    whole, transcript = ModelHeader.read(model), earsmith.transcribe(model, clip)
    without(model, "family", "usual_seconds", "training")
    defaults = {"family": None, "usual_seconds": USUAL_SECONDS, "steps": [], "dev_figures": {}}
    assert ModelHeader.read(model) == replace(whole, **defaults) != whole
    assert earsmith.transcribe(model, clip) == transcript


def test_a_header_that_lacks_its_vocabulary_is_refused(own_run):
    without(own_run / "model", "vocabulary")
    with pytest.raises(earsmith.UserError, match=r"model\.json lacks 'vocabulary'"):
        earsmith.load(own_run)
