"""Opening an ARPA file. It is parsed once into an Arrow file beside it, which is then mapped.

That cache is hashed whenever it is opened, and made again if it is damaged.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from earsmith.console import note, size
from earsmith.decoding.arpa_reader import read_arpa
from earsmith.decoding.ngrams import NgramModel, read_only_trie
from earsmith.errors import UserError
from earsmith.files import replacing

CACHE_SUFFIX = ".earsmith"
_FORMAT = {"format": "earsmith-lm", "version": 1}
# These are the arrays of NgramTrie, in its order, and then the vocabulary.
_COLUMNS = {
    "word": pa.int32(),
    "log10": pa.float32(),
    "shorter": pa.int32(),
    "backoff": pa.float32(),
    "first_child": pa.int32(),
    "words": pa.large_string(),
}
_SCHEMA = pa.schema((name, pa.large_list(kind)) for name, kind in _COLUMNS.items())
# Above this size, a file with the cached size and dates is not hashed again.
_TRUST_STAMP_BYTES = 64_000_000
_SLOW_READ_BYTES = 20_000_000
# Up to this size, a cache without a checksum is compared with the parsed file, and left as it is.
_KEEP_OLD_CACHE_BYTES = 1_000_000
_KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
_SPHINX_MAGICS = (b"Trie Language Model", b"Darpa Trigram LM")


class _Cached(NamedTuple):
    model: NgramModel
    stamp: list[int]
    """The ARPA file's size, and its dates of modification and of change."""
    is_checked: bool
    """False for the cache of an earlier release, which has no checksum."""


def open_lm(path: Path) -> NgramModel:
    check_kind(path)
    cache = path.with_name(path.name + CACHE_SUFFIX)
    stat = path.stat()
    # Renaming and `cp -p` keep the date of modification, but not the date of change.
    stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    cached, trusts_stamp = _read_cache(cache), stat.st_size > _TRUST_STAMP_BYTES
    if cached and cached.is_checked and cached.stamp == stamp and trusts_stamp:
        return cached.model
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if cached and cached.is_checked and cached.model.digest == digest:
        if trusts_stamp:  # The file was copied or touched. A new stamp spares later calls its hash.
            with suppress(OSError):
                _write_cache(cache, cached.model, stamp)
        return cached.model

    is_slow = stat.st_size > _SLOW_READ_BYTES
    if is_slow:
        note(f"Reading {path} ({size(stat.st_size)}). Later calls use {cache.name} beside it.")
    model = read_arpa(path, digest)
    is_small = stat.st_size <= _KEEP_OLD_CACHE_BYTES
    if (
        cached
        and not cached.is_checked
        and is_small
        and _checksum(cached.model) == _checksum(model)
    ):
        return cached.model
    try:
        _write_cache(cache, model, stamp)
    except OSError as error:
        if is_slow:
            note(
                f"{cache} cannot be written ({error.strerror}), so each call reads the whole file. "
                "Link it into a folder that you can write to, and name the link."
            )
        return model
    # The mapped copy costs no private memory, and processes share it.
    mapped = _read_cache(cache)
    return mapped.model if mapped and mapped.model.digest == digest else model


def check_kind(path: Path) -> None:
    """Refuse a missing file, and the binary formats that users mistake for ARPA."""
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


def _read_cache(cache: Path) -> _Cached | None:
    """None if it is absent, damaged or of another version."""
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError, pa.ArrowException):
        reader = pa.ipc.open_file(pa.memory_map(str(cache)))
        header = json.loads(reader.schema.metadata[b"earsmith"])
        if reader.schema.equals(_SCHEMA) and all(header[key] == _FORMAT[key] for key in _FORMAT):
            batch = reader.get_batch(0)
            batch.validate(full=True)
            *arrays, words = (column.values for column in batch.columns)
            trie = read_only_trie(*(array.to_numpy() for array in arrays))
            nodes, contexts = len(trie.word), len(trie.backoff)
            if (
                len(words) < nodes == len(trie.log10) == len(trie.shorter)
                and 0 < contexts == len(trie.first_child) - 1 <= nodes
            ):
                model = NgramModel(words.to_pylist(), trie, header["digest"])
                is_checked = "checksum" in header
                if not is_checked or header["checksum"] == _checksum(model):
                    return _Cached(model, header["stamp"], is_checked)
    return None


def _checksum(model: NgramModel) -> str:
    hashed = xxhash.xxh3_64("\n".join([model.digest, *model.words]).encode())
    for array in model.trie:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _write_cache(cache: Path, model: NgramModel, stamp: list[int]) -> None:
    header = {**_FORMAT, "digest": model.digest, "stamp": stamp, "checksum": _checksum(model)}
    schema = _SCHEMA.with_metadata({"earsmith": json.dumps(header)})
    arrays = [*map(pa.array, model.trie), pa.array(model.words, pa.large_string())]
    columns = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
    with (
        replacing(cache) as partial,
        partial.open("wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        writer.write_batch(pa.record_batch(columns, schema=schema))
