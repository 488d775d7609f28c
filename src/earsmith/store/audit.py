"""The checks that need no audio: the blocklist, and findings that are reported to the user."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.console import warn
from earsmith.corpora.utterance import SPLITS
from earsmith.store.blocklist import match_blocklist, read_blocklist
from earsmith.store.header import Findings, StoreHeader
from earsmith.store.listing import Listing
from earsmith.store.model_labels import describe_model_labelled
from earsmith.store.transcripts import transcript_findings, transcript_notes


def without_blocked(listing: Listing, blocklist: Path, language: str | None) -> Listing:
    mask, unused = match_blocklist(
        read_blocklist(blocklist, language), listing.values("path"), listing.values("start")
    )
    if unused:
        warn(f"{len(unused):,} line(s) of {blocklist} name no clip, such as {unused[0]}.")
    return listing.with_rejections(mask, "excluded", "it is on the blocklist")


def findings_of(kept: Listing) -> Findings:
    """The findings for the clips that go into the store, which must have their digests."""
    train_digests = kept.table["digest"].filter(kept.in_splits("train"))
    return {
        "shared_recordings": _count_shared_recordings(kept),
        "repeated_audio_in_train": len(train_digests) - len(train_digests.unique()),
        "shared_speakers": _shared_between_splits(kept, kept.table["speaker"]),
        "shared_sentences": _shared_between_splits(kept, kept.transcripts()),
        **transcript_findings(kept),
    }


def _count_shared_recordings(kept: Listing) -> int:
    is_segment, is_train = ~np.isnan(kept.array("start")), kept.in_splits("train")
    trained, held_out = (
        kept.table["audio"].filter(is_segment & rows).unique() for rows in (is_train, ~is_train)
    )
    return int(pc.sum(pc.is_in(held_out, trained)).as_py() or 0)


def _shared_between_splits(listing: Listing, column: pa.ChunkedArray) -> dict[str, int]:
    """The number of distinct, non-empty values in common, for each pair of splits that has any."""
    values = {split: column.filter(listing.in_splits(split)).unique() for split in SPLITS}
    counts = {
        f"{first} and {second}": pc.sum(
            pc.and_(pc.is_in(values[second], values[first]), pc.not_equal(values[second], ""))
        ).as_py()
        for first, second in combinations(SPLITS, 2)
    }
    return {pair: count for pair, count in counts.items() if count}


def describe_findings(header: StoreHeader) -> list[str]:
    """A store's findings as sentences for the user."""
    findings, notes = header["findings"], describe_model_labelled(header["model_labelled"])
    if count := findings["repeated_audio_in_train"]:
        notes.append(f"{count:,} training clip(s) repeat the audio of another. They are kept.")
    for shared, what in (
        (findings["shared_speakers"], "speaker(s)"),
        (findings["shared_sentences"], "sentence(s)"),
    ):
        for pair, count in shared.items():
            notes.append(f"{count:,} {what} are in both {pair}, which may flatter scores.")
    if count := findings.get("shared_recordings", 0):
        notes.append(
            f"{count:,} recording(s) have clips both in train and in dev or test, which may "
            "flatter scores."
        )
    return notes + transcript_notes(header)
