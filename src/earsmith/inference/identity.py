"""What a transcript depends on beside its recording, to tell when one is out of date."""

import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

from earsmith.checksums import file_checksum
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.recogniser import Recogniser
from earsmith.inference.loading import ModelSource, load_recogniser

# Cards and cached scores are left out, since they change while the model stays the same.
_MODEL_FILE = re.compile(
    r".*\.(safetensors|bin|onnx.*)|(model|.*config|.*token.*|vocab.*)\.json|merges\.txt"
)


def load_with_identity(
    source: ModelSource, options: DecodingOptions, device: str | None
) -> tuple[Recogniser, str]:
    """The text is the same only for the same weights, decoder and options."""
    # A run may replace its weights at any time. Read first, the checksums are never the newer.
    folder = source.folder or Path(source.name)
    files = {
        path.name: file_checksum(path)
        for path in sorted(folder.glob("*"))
        if _MODEL_FILE.fullmatch(path.name) and path.is_file()
    }
    recogniser = load_recogniser(source, options, device)
    module = sys.modules.get((source.own_class or "").partition(":")[0])
    # Without a latency, the text is as earlier releases wrote it, whose transcripts still count.
    asked = {key: value for key, value in asdict(options).items() if key != "latency" or value}
    identity = {
        "model": files or _hub_revision(source.name),
        "network": module and module.__file__ and file_checksum(Path(module.__file__)),
        # The language model counts by its content and its tuned weights, and not by its path.
        "options": asked | {"lm": recogniser.language_model},
    }
    return recogniser, json.dumps(identity, default=list)


def _hub_revision(name: str) -> list[str]:
    """The Hub's cache keeps a model in a folder that is named for its commit."""
    from huggingface_hub import try_to_load_from_cache

    return [name, Path(str(try_to_load_from_cache(name, "config.json"))).parent.name]
