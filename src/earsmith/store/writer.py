"""Writing a listing as a store: one decoding pass, then the index, and the header last."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from earsmith.audio.blocks import DecodeOptions
from earsmith.audio.decode import AudioError, decode
from earsmith.checksums import bytes_checksum, file_checksum, with_checksum
from earsmith.console import ProgressBar, note, size, warn
from earsmith.errors import UserError
from earsmith.files import remove, replacing, spreadsheet_cell, write_json
from earsmith.settings.data import Storage
from earsmith.store.audit import findings_of
from earsmith.store.decode_pool import examine_rows
from earsmith.store.examine import MAX_CLIP_BYTES, MAX_CLIP_SECONDS, ExaminedClip, encode_audio
from earsmith.store.header import (
    STORE_VERSION,
    VERSION_WITHOUT_MODEL_LABELS,
    Provenance,
    StoreHeader,
)
from earsmith.store.index import COLUMNS
from earsmith.store.listing import Listing, string_column
from earsmith.store.model_labels import count_model_labelled
from earsmith.store.reader import HEADER, INDEX, REJECTED
from earsmith.store.remarks import describe_remarks
from earsmith.store.shards import JOURNAL, ShardWriter, shard_name
from earsmith.store.splits import clip_keys

_FIXES = {
    "missing-audio": "Check that the audio lies where the table says.",
    "empty-text": "Check that the transcripts are in the column or the files that are read.",
    "foreign-letters": "Check data.alphabet.",
}


def _check_disk(folder: Path, needed_bytes: float) -> None:
    free = shutil.disk_usage(folder).free
    note(f"The store needs about {size(needed_bytes)} of disk; {size(free)} is free.")
    if needed_bytes * 1.05 > free:
        raise UserError(
            f"{folder} needs about {size(needed_bytes)}, and its disk has {size(free)} free. "
            "Free some space, give -o a folder on another disk, or take a part with --limit."
        )


def check_some_are_usable(listing: Listing) -> None:
    if not listing.usable.any():
        reason, count = Counter(listing.values("reason")).most_common(1)[0]
        first = listing.table.filter(pc.equal(listing.table["reason"], reason)).slice(0, 1)
        row = first.to_pylist()[0]
        raise UserError(
            f"No clip of {listing.sources[row['source']].tree.path} is usable. The commonest "
            f"reason is {reason} ({count:,} of {len(listing):,} rows), as in {row['path']}: "
            f"{row['detail']}. {_FIXES.get(reason, 'Mend those rows, or name another corpus.')}"
        )


def write_store(
    folder: Path,
    listing: Listing,
    storage: Storage,
    stored_bytes: NDArray[np.float64],
    provenance: Provenance,
) -> None:
    """Write or continue the store. `stored_bytes` is each row's estimated size."""
    with closing(_open_shards(folder, listing, storage, provenance["corpus_stamp"])) as shards:
        if shards.done.any():
            note(f"Continuing: {shards.done.sum():,} clips are already done.")
        _check_disk(folder, stored_bytes[~shards.done].sum())
        _pack(listing, shards, storage)
        shard_bytes, checksums = shards.finish()
    listing = _with_results(listing, shards)
    if not listing.usable.any():
        for name in (JOURNAL, shard_name(0)):
            remove(folder / name)
        check_some_are_usable(listing)
    kept = listing.filter(listing.usable)
    model_labelled = count_model_labelled(kept.table["labelled_by_model"], kept.table["samples"])
    columns = [*COLUMNS, "checksum", *["labelled_by_model"] * bool(model_labelled)]
    with replacing(folder / INDEX) as partial:
        pq.write_table(kept.table.select(columns), partial, compression="zstd")
    noise, rejected = _write_noise(folder, listing), _write_rejected(folder / REJECTED, listing)
    checksums |= {name: file_checksum(folder / name) for name in (*noise, REJECTED, INDEX)}
    header: StoreHeader = {
        "format": "earsmith-store",
        "version": STORE_VERSION if model_labelled else VERSION_WITHOUT_MODEL_LABELS,
        **provenance,
        "task": listing.task,
        "language": listing.normaliser.language,
        "normaliser": listing.normaliser.to_dict(),
        "shard_bytes": shard_bytes,
        "noise": noise,
        "rejected": rejected,
        "findings": findings_of(kept),
        "unused": [*listing.unused, *describe_remarks(listing, shards)],
        "checksums": checksums,
        "model_labelled": model_labelled,
    }
    write_json(folder / HEADER, with_checksum(header))
    remove(folder / JOURNAL)


def _open_shards(folder: Path, listing: Listing, storage: Storage, stamp: str) -> ShardWriter:
    """Continue from the journal, unless the clips that it holds are no longer the corpus's."""
    shards = ShardWriter(folder, len(listing), stamp)
    if shards.is_trusted:
        return shards
    with ExitStack() as unless_kept:
        unless_kept.callback(shards.close)
        # A clip that was rejected has left nothing to compare with, so it is examined anew.
        shards.forget_unpacked()
        if _is_packed_as_now(listing, shards, storage):
            unless_kept.pop_all()
            return shards
    note(f"The clips that {folder} holds so far differ from the corpus's, so it is begun again.")
    (folder / JOURNAL).unlink()
    return ShardWriter(folder, len(listing), stamp)


def _is_packed_as_now(listing: Listing, shards: ShardWriter, storage: Storage) -> bool:
    rows = np.flatnonzero(shards.done)
    columns = (shards.columns["samples"], shards.columns["digest"], shards.checksums)
    if not listing.usable[rows].all():
        return False
    with (
        ProgressBar("Comparing", len(rows)) as bar,
        closing(examine_rows(listing, rows, storage)) as clips,
    ):
        for clip in clips:
            packed = tuple(int(column[clip.row]) for column in columns)
            if packed != (clip.samples, clip.digest, bytes_checksum(clip.data)):
                return False
            bar.advance()
    return True


def _pack(listing: Listing, shards: ShardWriter, storage: Storage) -> None:
    rows, is_train = np.flatnonzero(listing.usable & ~shards.done), listing.in_splits("train")
    held_out_digests = set(shards.columns["digest"][shards.done & ~is_train].tolist())
    with (
        ProgressBar("Decoding", len(rows)) as bar,
        closing(examine_rows(listing, rows, storage)) as clips,
    ):
        for clip in clips:
            if not is_train[clip.row]:
                _check_held_out_length(listing, clip)
                held_out_digests.add(clip.digest)
            elif not clip.reason and clip.digest in held_out_digests:
                # A copy of a dev or test clip is not packed. `_with_results` rejects it.
                clip = clip._replace(data=b"")
            shards.add(clip)
            bar.advance()


def _check_held_out_length(listing: Listing, clip: ExaminedClip) -> None:
    """Refuse an overlong dev or test clip, since dropping it would silently change the scores."""
    if clip.reason == "audio-too-long":
        row = listing.table.slice(clip.row, 1).to_pylist()[0]
        raise UserError(
            f"{row['path']} ({row['split']}) is past the limit for a clip, "
            f"{MAX_CLIP_SECONDS // 60} minutes or {size(MAX_CLIP_BYTES)}. Give the table start and "
            "end columns that cut it up, or leave it out with --exclude."
        )


def _with_results(listing: Listing, shards: ShardWriter) -> Listing:
    """Add the decoding pass's columns and rejections, and reject copies of held-out audio."""
    rejections = dict(shards.rejections)
    digests, is_train = shards.columns["digest"], listing.in_splits("train")
    held_out = np.flatnonzero(~is_train & (shards.columns["samples"] > 0))
    originals = dict(zip(digests[held_out].tolist(), held_out.tolist(), strict=True))
    for row in np.flatnonzero(is_train & np.isin(digests, digests[held_out])).tolist():
        original = listing.table["path"][originals[digests[row]]].as_py()
        rejections[row] = ("in-held-out-split", f"same audio as {original}")
    reasons, details = (
        string_column(
            rejections[row][part] if row in rejections else None for row in range(len(listing))
        )
        for part in (0, 1)
    )
    listing = listing.with_rejections(reasons.is_valid(), reasons, details)
    added = {**shards.columns, "checksum": shards.checksums, "key": clip_keys(listing)}
    for name, values in added.items():
        listing = listing.with_column(name, pa.array(values))
    return listing


def _write_rejected(path: Path, listing: Listing) -> dict[str, dict[str, int]]:
    """Write the table of rejected clips, and return their counts by split and reason."""
    rejected, columns = listing.filter(~listing.usable), ("path", "split", "reason", "detail")
    counts: dict[str, Counter[str]] = {}
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        print(*columns, sep="\t", file=file)
        for row in zip(*map(rejected.values, columns), strict=True):
            print(*map(spreadsheet_cell, row), sep="\t", file=file)
            counts.setdefault(row[1], Counter())[row[2]] += 1
    return {split: dict(reasons) for split, reasons in counts.items()}


def encoded_noises(listing: Listing) -> Iterator[bytes]:
    """The corpora's noise files as FLAC."""
    for source in listing.sources:
        for name in source.corpus.noise:
            try:
                with source.tree.open(name) as file:
                    samples = decode(file.read(MAX_CLIP_BYTES), DecodeOptions(name=name))
            except AudioError as error:
                warn(f"The noise file {source.tree.describe(name)} is left out: {error}.")
                continue
            yield encode_audio(samples, "flac")


def _write_noise(folder: Path, listing: Listing) -> list[str]:
    """Copy the corpora's noise files into the store, and return their new names."""
    names: list[str] = []
    for data in encoded_noises(listing):
        names.append(f"noise-{len(names):03d}.flac")
        with replacing(folder / names[-1]) as partial:
            partial.write_bytes(data)
    return names
