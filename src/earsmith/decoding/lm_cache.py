"""An ARPA file is parsed once, into an Arrow file beside it that is then memory-mapped."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from earsmith.console import note, size
from earsmith.decoding.arpa_reader import read_arpa
from earsmith.decoding.ngrams import NgramModel, Tree, frozen_tree
from earsmith.errors import UserError
from earsmith.files import replacing

CACHE_SUFFIX = ".earsmith"
_FORMAT = {"format": "earsmith-lm", "version": 1}
_SCHEMA = pa.schema(
    (name, pa.large_list(kind))
    for name, kind in zip(
        [*Tree._fields, "words"],
        [pa.int32(), pa.float32(), pa.int32(), pa.float32(), pa.int32(), pa.large_string()],
        strict=True,
    )
)
# A smaller file is always hashed. For a larger one, the same size and date are proof enough.
_LARGE_BYTES = 64_000_000
_SLOW_BYTES = 20_000_000
_KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
_SPHINX_MAGICS = (b"Trie Language Model", b"Darpa Trigram LM")


def open_lm(path: Path) -> NgramModel:
    check_kind(path)
    cache = path.with_name(path.name + CACHE_SUFFIX)
    facts = path.stat()
    stamp = [facts.st_size, facts.st_mtime_ns]
    cached, cached_stamp = _read_cache(cache) or (None, None)
    if cached and cached_stamp == stamp and facts.st_size > _LARGE_BYTES:
        return cached
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if cached and cached.digest == digest:
        return cached

    slow = facts.st_size > _SLOW_BYTES
    if slow:
        note(f"Reading {path} ({size(facts.st_size)}). Later calls use {cache.name} beside it.")
    model = read_arpa(path, digest)
    try:
        _write_cache(cache, model, stamp)
    except OSError as error:
        if slow:
            note(
                f"{cache} cannot be written ({error.strerror}), so each call reads the whole file. "
                "Link it into a folder that you can write to, and name the link."
            )
        return model
    # The mapped copy costs no private memory, and processes share it.
    mapped, _ = _read_cache(cache) or (model, None)
    return mapped if mapped.digest == digest else model


def check_kind(path: Path) -> None:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise UserError(
            f"The language model {path} {problem}. Name an ARPA file; `earsmith lm` builds one."
        )
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(_KENLM_MAGIC):
        kind = "DeepSpeech or Coqui scorer" if path.suffix == ".scorer" else "KenLM binary"
        raise UserError(
            f"{path} is a {kind}, which cannot be turned back into the ARPA file that it was made "
            "from. Use that ARPA file (it is often published beside it, as .arpa or .arpa.gz), or "
            "build one from text with: earsmith lm TEXT -o FILE.arpa"
        )
    if any(magic in start for magic in _SPHINX_MAGICS):
        raise UserError(
            f"{path} is a CMU Sphinx binary. Turn it into ARPA with: "
            "sphinx_lm_convert -i FILE -ofmt arpa -o FILE.arpa"
        )
    if start.startswith(b"ARROW1"):
        raise UserError(f"{path} is the cache of a language model. Name the ARPA file beside it.")


def _read_cache(cache: Path) -> tuple[NgramModel, list[int]] | None:
    """None for a cache that is absent, damaged or of another version: it is made again."""
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError, pa.ArrowException):
        reader = pa.ipc.open_file(pa.memory_map(str(cache)))
        header = json.loads(reader.schema.metadata[b"earsmith"])
        if reader.schema.equals(_SCHEMA) and all(header[key] == _FORMAT[key] for key in _FORMAT):
            batch = reader.get_batch(0)
            batch.validate(full=True)
            *arrays, words = (column.values for column in batch.columns)
            tree = frozen_tree(*(array.to_numpy() for array in arrays))
            nodes, contexts = len(tree.word), len(tree.backoff)
            if (
                len(words) < nodes == len(tree.log10) == len(tree.shorter)
                and 0 < contexts == len(tree.first_child) - 1 <= nodes
            ):
                return NgramModel(words.to_pylist(), tree, header["digest"]), header["stamp"]
    return None


def _write_cache(cache: Path, model: NgramModel, stamp: list[int]) -> None:
    header = json.dumps({**_FORMAT, "digest": model.digest, "stamp": stamp})
    schema = _SCHEMA.with_metadata({"earsmith": header})
    arrays = [*map(pa.array, model.tree), pa.array(model.words, pa.large_string())]
    columns = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
    with (
        replacing(cache) as partial,
        partial.open("wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        writer.write_batch(pa.record_batch(columns, schema=schema))
