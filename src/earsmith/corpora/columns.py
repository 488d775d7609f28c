"""The roles that a table's columns play, and the titles that each goes by."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product


def _times(words: str) -> str:
    """The titles of a time column: each word alone, and with what may stand before and after it."""
    before = ("", "segment", "seg", "utt", "utterance", "clip", "audio", "time", "t", "sample")
    units = ("", "s", "sec", "secs", "seconds", "ms", "msec", "millis", "milliseconds")
    after = (*units, *(f"time{unit}" for unit in units), "sample", "samples", "frame")
    return " ".join(map("".join, product(before, words.split(), after)))


TIME_COLUMNS = ("offset", "start", "end")
# The titles that each role may have, in order of preference.
_TITLES = {
    "path": "audio_filepath wav_filename path file_name filename file_path filepath audio_path "
    "audio_file audio_filename wav_path wav_file audio wav file clip",
    "text": "sentence transcript transcription text normalized_text raw_transcription raw_text wrd "
    "normalised_text text_normalized transcripts words tgt_text",
    "label": "label class keyword",
    "speaker": "client_id speaker speaker_id spk_id spk",
    "split": "split set subset partition",
    "offset": _times("offset"),
    "start": f"{_times('start begin onset')} tmin xmin",
    "end": f"{_times('end stop')} tmax xmax",
    "duration": f"{_times('duration dur')} length",
    "sample_rate": "sample_rate sampling_rate sr",
    "channel": "channel channel_selector channel_index channel_id chan",
    "age": "age",
    "gender": "gender sex",
    "accent": "accents accent",
    "locale": "locale language lang",
    "labelled_by_model": "labelled_by_model labeled_by_model",
}


def title_key(title: str) -> str:
    """Reduce a title so that `Wav Filename`, `wav_filename*` and `wavFilename:` are equal."""
    return re.sub(r"[\W_]+", "", title.lower())


_PREFERENCE = {
    title.replace("_", ""): (role, rank)
    for role, titles in _TITLES.items()
    for rank, title in enumerate(titles.split())
}


def find_columns(titles: Sequence[str], chosen: Mapping[str, str] | None = None) -> dict[str, int]:
    """Map each role to its position among `titles`.

    `chosen` is the user's `data.columns`: a title or a number for a role, or "" for none.
    """
    keys = list(map(title_key, titles))
    known = sorted((_PREFERENCE[key], at) for at, key in enumerate(keys) if key in _PREFERENCE)
    columns = {role: at for (role, _), at in reversed(known)}
    if "start" in columns and "offset" in columns and "onset" in keys[columns["start"]]:
        columns["end"] = columns.pop("offset")  # In phonetics, an offset is where a sound ends.
    for role, title in (chosen or {}).items():
        columns.pop(role, None)
        if title and title_key(title) in keys:
            position = keys.index(title_key(title))
        elif title.isdecimal() and 0 < int(title) <= len(titles):
            position = int(title) - 1
        else:
            continue
        columns = {other: at for other, at in columns.items() if at != position} | {role: position}
        if role == "label":
            columns.pop("text", None)
    return columns


def has_required_columns(columns: Collection[str]) -> bool:
    return "path" in columns and ("text" in columns or "label" in columns)


def text_column_of(columns: Collection[str]) -> str:
    """The column that holds a clip's text: its transcript if there is one, or else its label."""
    return "text" if "text" in columns else "label"
