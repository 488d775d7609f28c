"""Fitting a new run's tokenizer to its corpus: the language token, and what may be written."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from earsmith.console import note
from earsmith.families.seq2seq.languages import ranked, token_for
from earsmith.families.seq2seq.torch_backend import only
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.vocabulary import spread_rows
from earsmith.text.whisper_tokenizer import WhisperTokenizer

if TYPE_CHECKING:
    from earsmith.families.seq2seq.model import WhisperModel

SAMPLE_SENTENCES = 20_000
PROBE_CLIPS, CANDIDATES = 6, 6


def fit_tokenizer(
    model: "WhisperModel",
    clips: Clips,
    targets: pa.ChunkedArray,
    language: str,
    load_weights: Callable[[], None],
) -> WhisperTokenizer:
    tokenizer, token = model.whisper_tokenizer, token_for(language, model.whisper_tokenizer)
    if not tokenizer.is_multilingual:
        if base_of(language) not in ("en", UNKNOWN):
            note(f"This Whisper knows only English. A multilingual one learns {language} sooner.")
    elif not token:
        load_weights()
        token = _nearest_language(model, clips, targets)
        cause = (
            "The corpus names no language" if language == UNKNOWN else f"Whisper lacks {language}"
        )
        note(f"{cause}, so it takes the nearest token, {token}: give other runtimes that code.")
    # As published, Whisper never writes brackets and the like, and never begins with a lone space,
    # as a sentence in some scripts must.
    sample = targets.take(spread_rows(len(clips), SAMPLE_SENTENCES))
    encoded = tokenizer.encode_all(sample.to_pylist())
    used, first = {row for ids in encoded for row in ids}, {ids[0] for ids in encoded if ids}
    return replace(
        tokenizer,
        language=token,
        suppressed=tuple(row for row in tokenizer.suppressed if row not in used),
        suppressed_first=tuple(row for row in tokenizer.suppressed_first if row not in first),
    )


def _nearest_language(model: "WhisperModel", clips: Clips, targets: pa.ChunkedArray) -> str:
    """Of the languages that the audio sounds most like, the one that best explains its text."""
    tokenizer, backend = model.whisper_tokenizer, model.backend
    rows = spread_rows(len(clips), PROBE_CLIPS)
    encoded = backend.encode(list(map(clips.audio, rows.tolist())))
    heard = ranked(backend.language_probabilities(encoded))
    texts = tokenizer.encode_all(targets.take(rows).to_pylist())

    def loss(code: str) -> float:
        """It includes that of the language token itself."""
        return sum(
            model.clip_loss(only(encoded, at), [*tokenizer.prompt(code), *ids, tokenizer.end])[0]
            for at, ids in enumerate(texts)
        )

    return min(heard[:CANDIDATES], key=loss)
