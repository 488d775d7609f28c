"""The training clips of one corpus that would give away the dev or test of another."""

import os
import posixpath
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import PurePath
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.store.combined import CombinedStore, store_numbers
from earsmith.store.overlaps import has_held_out_value, is_in, overlaps_held_out
from earsmith.store.reader import Clips, Store

Shared = Literal["audio", "sentence", "speaker"]


class Leak(NamedTuple):
    rows: NDArray[np.int64]
    """Of the combined store. They are all from one corpus, and in no other `Leak`."""
    corpus: int
    held_out_by: int
    shared: Shared


def find_leaks(store: Store) -> list[Leak]:
    """None in a single store, whose splits `prepare` has settled."""
    if not isinstance(store, CombinedStore):
        return []
    numbers, is_train = store_numbers(store.all), np.isin(store.all.rows, store.split("train").rows)
    is_kept, leaks = is_train.copy(), []
    for other in range(len(store.stores)):
        own = numbers == other
        for shared, is_shared in _shared_with(store, own & ~is_train, own & is_train):
            rows = np.flatnonzero(is_shared & is_kept & ~own)
            is_kept[rows] = False
            for corpus in np.unique(numbers[rows]).tolist():
                leaks.append(Leak(rows[numbers[rows] == corpus], corpus, other, shared))
    return leaks


def _shared_with(
    store: Store, is_held_out: NDArray[np.bool_], own_train: NDArray[np.bool_]
) -> Iterator[tuple[Shared, NDArray[np.bool_]]]:
    """For each thing that can be shared, a mask of the store's rows that share it."""
    if not len(held_out := store.all.take(is_held_out)):
        return
    has_same_sound = is_in(store.column("digest"), held_out.column("digest"))
    yield "audio", has_same_sound | _overlaps(held_out, store.all)
    if store.task == "transcription":  # A label is no sentence.
        yield "sentence", has_held_out_value(store.column("text"), is_held_out, own_train)
    yield "speaker", has_held_out_value(store.column("speaker"), is_held_out, own_train)


def _overlaps(held_out: Clips, every_clip: Clips) -> NDArray[np.bool_]:
    """The clips that are cut from the same stretch of the same file, as `label` may cut them."""

    def file_names(clips: Clips) -> pa.ChunkedArray:
        return pc.replace_substring_regex(clips.column("path"), "^.*/", "")

    is_other = ~is_in(every_clip.column("source"), held_out.column("source"))
    namesakes = every_clip.take(is_other & is_in(file_names(every_clip), file_names(held_out)))
    if not len(namesakes):
        return np.zeros(len(every_clip), bool)
    held_out = held_out.take(is_in(file_names(held_out), file_names(namesakes)))
    clips = every_clip.take(np.concatenate([held_out.rows, namesakes.rows]))
    numbers, recordings = dict[str, int](), []
    for names in _names_of_files(clips):
        number = next((numbers[name] for name in names if name in numbers), len(numbers))
        numbers |= dict.fromkeys(names, number)
        recordings.append(number)
    starts = clips.column("start").to_numpy()  # A whole file's is NaN.
    ends, is_held_out = starts + clips.samples / SAMPLE_RATE, np.arange(len(clips)) < len(held_out)
    overlaps = overlaps_held_out(np.array(recordings), starts, ends, is_held_out)
    return np.isin(every_clip.rows, clips.rows[overlaps & ~is_held_out])


def _names_of_files(clips: Clips) -> Iterator[list[str]]:
    """For each clip: the path of its file, and those that another corpus may give it."""
    without_links = cache(os.path.realpath)
    folders = [_folder_of(source["path"]) for source in clips.store.header["sources"]]
    columns = (clips.column(name).to_pylist() for name in ("source", "path"))
    for source, listed in zip(*columns, strict=True):
        named = posixpath.normpath(posixpath.join(folders[source], listed))
        names = [named, without_links(named)]
        # A layout may list its files without the folder that they lie in, such as `clips/`.
        yield names + [
            folder + path.removeprefix(folder).split("/", 1)[-1]
            for path, folder in product(names, folders)
            if path.startswith(folder) and not path.startswith(folders[source])
        ]


def _folder_of(corpus: str) -> str:
    """Told by the name alone, so that the answer is the same once the corpus is gone."""
    place = PurePath(corpus)
    is_table = place.suffix.lower() in (".jsonl", ".json", ".tsv", ".csv", ".txt")
    return f"{place.parent if is_table else place}/"
