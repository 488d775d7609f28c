"""`lm`: build an n-gram language model from text files and training transcripts."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.decoding.lm_builder import LmResult, build_lm
from earsmith.remote.places import local_path, place_named


def lm(
    sources: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    order: int = 4,
    language: str | None = None,
    prune: Sequence[int] | None = None,
    max_words: int = 500_000,
    held_out: str | Path | None = None,
) -> LmResult:
    """Build an n-gram language model from text, and write it to the ARPA file `output`.

    The result has `sentences`, `words`, `vocabulary`, `ngrams` and `kept_out`. If there are dev
    sentences, it also gives their `perplexity` and `unknown_rate`. The smoothing is interpolated
    modified Kneser-Ney, and the file is gzipped if its name ends in .gz.

    A source is a text file with one sentence per line, or a store or corpus, whose train split is
    used. Its dev and test sentences are kept out, as are those of `held_out`, which may also be a
    text file. `order` is the most words in an n-gram, and one of k words is dropped if it occurs
    `prune[k - 1]` times or fewer.
    """
    paths = list(map(place_named, [sources] if isinstance(sources, str | Path) else sources))
    return build_lm(
        paths,
        local_path(output, "A language model"),
        order=order,
        language=language,
        prune=prune,
        max_words=max_words,
        held_out=place_named(held_out) if held_out else None,
    )
