"""`lm`: an n-gram language model from text files and training transcripts."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, cast

from earsmith.console import ProgressBar, Status, note
from earsmith.corpora.text_files import text_files_in, text_lines
from earsmith.decoding.arpa_writer import arpa_blocks
from earsmith.decoding.kneser_ney import Estimate
from earsmith.decoding.perplexity import HeldOutScore
from earsmith.decoding.sentences import Sentences, ids_of
from earsmith.errors import UserError
from earsmith.files import replacing
from earsmith.store.datasets import transcripts_of
from earsmith.text.languages import UNKNOWN, base_of, language_code
from earsmith.text.normalise import Normaliser

ORDERS = range(2, 7)
# From here on, n-grams of three words or more that occur once cost more room than they are worth.
PRUNED_FROM_WORDS = 10_000_000


@dataclass
class _Sources:
    normaliser: Normaliser
    files: list[Path]
    train: list[str]
    dev: list[str]
    held_out: set[str]


def lm(
    sources: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    order: int = 4,
    language: str | None = None,
    prune: Sequence[int] | None = None,
    max_words: int = 500_000,
    held_out: str | Path | None = None,
) -> dict[str, Any]:
    """Write an interpolated modified Kneser-Ney model as ARPA; gzipped, if `output` ends in .gz.

    A source is a text file of a sentence a line, or a store or corpus, which gives its train split.
    Its dev and test sentences are kept out, as are those of `held_out`, which may also be a text
    file. An n-gram of k words is dropped if it occurs `prune[k - 1]` times or fewer. The result has
    `sentences`, `words`, `vocabulary`, `ngrams`, `kept_out`, and with dev sentences `perplexity`
    and `unknown_rate`.
    """
    output = Path(output)
    paths = [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))
    _check(output, order, prune, max_words)
    found = _gathered(paths, Path(held_out) if held_out else None, language)
    text, kept_out = _counted(found)
    if not text.words:
        names = ", ".join(map(str, paths))
        raise UserError(f"{names} holds no sentence that is not held out. Name a text with some.")
    tokens, words = text.finish(max_words)
    prune = prune or ([0, 0, 1] if text.words >= PRUNED_FROM_WORDS else [0])
    thresholds = [*prune, *[prune[-1]] * order][:order]
    note(f"Counting the n-grams of {text.words:,} words")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=output.parent) as scratch:
        estimate = Estimate(tokens, len(words), thresholds, scratch)
        dev = HeldOutScore(ids_of(found.dev, words), tokens)
        blocks = arpa_blocks(estimate.sizes, dev.watch(estimate.levels()), tokens, words)
        _write(output, blocks, sum(estimate.sizes))
    return {
        "path": str(output),
        "order": len(estimate.sizes),
        "sentences": text.count,
        "words": text.words,
        "vocabulary": len(words) - 3,
        "ngrams": estimate.sizes,
        "prune": thresholds,
        "kept_out": kept_out,
        "dev_sentences": len(found.dev),
        "perplexity": dev.perplexity if found.dev else None,
        "unknown_rate": dev.unknown_rate if found.dev else None,
    }


def _check(output: Path, order: int, prune: Sequence[int] | None, max_words: int) -> None:
    if order not in ORDERS:
        raise UserError(f"--order is {order}. Give one from {ORDERS[0]} to {ORDERS[-1]}.")
    if max_words < 1:
        raise UserError(f"--max-words is {max_words}. Give a number above 0.")
    if prune and (prune[0] or any(a > b for a, b in pairwise(prune))):
        raise UserError("--prune takes counts that begin with 0 and never fall, such as 0,0,1.")
    if output.is_dir() or (output.exists() and not _is_replaceable(output)):
        raise UserError(f"{output} exists, and is no ARPA file. Give -o another name.")


def _is_replaceable(output: Path) -> bool:
    first = [line.strip() for line in islice(text_lines(output), 200)]
    return not first or "\\data\\" in first


def _gathered(paths: list[Path], held_out: Path | None, language: str | None) -> _Sources:
    files = {path: text_files_in(path) for path in [*paths, *filter(None, [held_out])]}
    corpora = {path: transcripts_of(path, language) for path in files if not files[path]}
    normaliser = next((own for own, _ in corpora.values()), Normaliser())
    languages = {base_of(own.language) for own, _ in corpora.values()}
    languages = (languages | {base_of(language_code(language or UNKNOWN))}) - {UNKNOWN}
    if len(languages) > 1:
        raise UserError(
            f"The sources and --language name several languages ({', '.join(sorted(languages))}). "
            "Build a model for each."
        )
    if normaliser.language == UNKNOWN:
        normaliser = replace(normaliser, language=language or next(iter(languages), UNKNOWN))
    if normaliser.language == UNKNOWN:
        note("Without --language, numbers stay digits.")

    def texts(split: str, among: Iterable[Path]) -> list[str]:
        return [normaliser(t) for path in among if path in corpora for t in corpora[path][1][split]]

    dev = texts("dev", files)
    for file in files[held_out] if held_out else ():
        dev += map(normaliser, text_lines(file))
    dev = list(filter(None, dev))
    own = [file for path in dict.fromkeys(paths) for file in files[path]]
    train = texts("train", dict.fromkeys(paths))
    return _Sources(normaliser, own, train, dev, {*dev, *texts("test", files)} - {""})


def _counted(found: _Sources) -> tuple[Sentences, int]:
    text, kept_out = Sentences(), 0

    def allowed(sentences: Iterable[str], name: object) -> Iterator[str]:
        nonlocal kept_out
        for number, sentence in enumerate(sentences):
            if sentence in found.held_out:
                kept_out += 1
            else:
                yield sentence
            if number % 10_000 == 0 and status.due:
                status.show(0, f"Reading {name}: {text.words:,} words")

    with Status() as status:
        # A command such as "stop" may be in every split. It is not counted, but stays a word.
        text.know(sorted(found.held_out.intersection(found.train)))
        text.add(allowed(found.train, "the transcripts"))
        for file in found.files:
            text.add(allowed(map(found.normaliser, text_lines(file)), file))
    return text, kept_out


def _write(output: Path, blocks: Iterable[tuple[bytes, int]], total: int) -> None:
    with replacing(output) as partial, ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(partial.open("wb"))
        if output.suffix == ".gz":
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, file, 0)))
        bar = stack.enter_context(ProgressBar("Writing", total, "n-grams"))
        for block, count in blocks:
            file.write(block)
            bar.advance(count)
