"""Helpers for tests of damaged models, and of kills while one is replaced."""

import json
import os
from contextlib import contextmanager
from dataclasses import replace

import pytest

from earsmith.models.tensors import read_tensors, write_tensors
from earsmith.runs.model import ModelHeader
from earsmith.runs.model_files import replace_model


def flip_bit(path, position):
    """In place, so that every link to the file has the damage."""
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def train_on(run, step=999):
    """Give the run a model that writes nothing, as a job would give it one of a later step."""
    weights = {
        name: 0 * one for name, one in read_tensors(run / "model/model.safetensors")[0].items()
    }
    write_tensors(path := run / "model/.new", weights)
    figures = {"dev_wer": 1.0, "dev_cer": 1.0, "dev_loss": 9.0, "dev_clips": 7}
    header = replace(ModelHeader.read(run / "model"), steps=[step], dev_figures=figures)
    replace_model(run / "model", path, header)


def as_released(*paths):
    """Take from JSON files what the first release did not write."""
    newer = ("checksum", "checksums", "generated", "received", "model", "unproven")
    for path in paths:
        saved = json.loads(path.read_text())
        path.write_text(json.dumps({key: one for key, one in saved.items() if key not in newer}))


@contextmanager
def at_each_change(look, owner=os, names=("rename", "replace", "link", "unlink", "rmdir", "mkdir")):
    """Call `look` before each change to a folder. It sees what a kill just then would leave."""
    is_looking = False

    def watched(change):
        def call(*arguments, **options):
            nonlocal is_looking
            if not is_looking:
                is_looking = True
                look()
                is_looking = False
            return change(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield
