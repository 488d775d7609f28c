"""Opening an ARPA file. It is parsed once into an Arrow file beside it, which is then mapped."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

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
# Above this size, a file with the cached size and date is not hashed again.
_TRUST_STAMP_BYTES = 64_000_000
_SLOW_READ_BYTES = 20_000_000
_KENLM_MAGIC = b"mmap lm http://kheafield.com/code"
_SPHINX_MAGICS = (b"Trie Language Model", b"Darpa Trigram LM")


def open_lm(path: Path) -> NgramModel:
    check_kind(path)
    cache = path.with_name(path.name + CACHE_SUFFIX)
    stat = path.stat()
    stamp = [stat.st_size, stat.st_mtime_ns]
    cached, cached_stamp = _read_cache(cache) or (None, None)
    if cached and cached_stamp == stamp and stat.st_size > _TRUST_STAMP_BYTES:
        return cached
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if cached and cached.digest == digest:
        return cached

    is_slow = stat.st_size > _SLOW_READ_BYTES
    if is_slow:
        note(f"Reading {path} ({size(stat.st_size)}). Later calls use {cache.name} beside it.")
    model = read_arpa(path, digest)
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
    mapped, _ = _read_cache(cache) or (model, None)
    return mapped if mapped.digest == digest else model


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


def _read_cache(cache: Path) -> tuple[NgramModel, list[int]] | None:
    """The model, and its ARPA file's size and date. None if it is absent, damaged or outdated."""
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
                return NgramModel(words.to_pylist(), trie, header["digest"]), header["stamp"]
    return None


def _write_cache(cache: Path, model: NgramModel, stamp: list[int]) -> None:
    header = json.dumps({**_FORMAT, "digest": model.digest, "stamp": stamp})
    schema = _SCHEMA.with_metadata({"earsmith": header})
    arrays = [*map(pa.array, model.trie), pa.array(model.words, pa.large_string())]
    columns = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
    with (
        replacing(cache) as partial,
        partial.open("wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        writer.write_batch(pa.record_batch(columns, schema=schema))
