"""The commands that use a trained model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import earsmith
from earsmith.cli import options
from earsmith.errors import UserError


def evaluate(
    model: options.Model,
    data: Annotated[
        str | None, Argument(help="A store or a raw corpus, or its URL. Default: the run's own.")
    ] = None,
    split: options.ScoredSplit = None,
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    hotwords: options.Hotwords = None,
    hotword_bonus: options.HotwordBonus = None,
    beam_width: options.BeamWidth = None,
    language: options.SpokenLanguage = None,
    latency: Annotated[
        float | None, Option(metavar="SECONDS", help="Score a streaming model as it hears live.")
    ] = None,
    output: options.ClipTable = None,
    batch_seconds: Annotated[
        float,
        Option(metavar="N", help="Audio at a time, except for Whisper. The result is the same."),
    ] = 60.0,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on every clip of a split."""
    result = earsmith.evaluate(
        model,
        data,
        split=split,
        lm=lm,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        hotwords=hotwords or (),
        hotword_bonus=hotword_bonus,
        beam_width=beam_width,
        language=language,
        latency=latency,
        output=output,
        batch_seconds=batch_seconds,
        device=device,
        network=network,
    )
    if as_json:
        print(json.dumps(result))
    else:
        from earsmith.cli.scores import show

        show(result)


def suspects(
    model: options.Model,
    data: options.Data,
    split: Annotated[str, Option(metavar="train|dev|test|all")] = "train",
    top: Annotated[str | None, Option(metavar="N|5%", help="Only the worst. Default: all.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.tsv", help="A list for --exclude.")
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Rank clips by how badly audio and transcript disagree."""
    from earsmith.files import table_lines

    rows = earsmith.suspects(
        model, data, split=split, top=top, output=output, device=device, network=network
    )
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
    elif output:
        print(f"Wrote {len(rows):,} clips to {output}. Keep the lines of those to leave out.")
    else:
        print(*table_lines(rows), sep="\n")


def lm(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Text files, stores or corpora.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.arpa")],
    order: Annotated[int, Option(metavar="N", help="2 to 6.")] = 4,
    language: options.Language = None,
    prune: Annotated[
        str | None,
        Option(metavar="0,0,1", help="For each order, drop what occurs this often or less."),
    ] = None,
    max_words: Annotated[int, Option(metavar="N", help="The size of the vocabulary.")] = 500_000,
    held_out: Annotated[
        str | None,
        Option(metavar="STORE|FILE", help="Keep its dev and test sentences out, and score dev."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Build an n-gram language model."""
    counts = prune.replace(",", " ").split() if prune else []
    if not all(map(str.isdecimal, counts)):
        raise UserError(f"--prune is {prune}. Give a count for each order, such as 0,0,1.")
    result = earsmith.lm(
        sources,
        output,
        order=order,
        language=language,
        prune=list(map(int, counts)) or None,
        max_words=max_words,
        held_out=held_out,
    )
    if as_json:
        print(json.dumps(result))
        return
    print(
        f"{output}: order {result['order']}, {sum(result['ngrams']):,} n-grams of "
        f"{result['vocabulary']:,} words, from {result['sentences']:,} sentences"
    )
    if result["kept_out"]:
        print(f"{result['kept_out']:,} sentence(s) are kept out, because dev or test holds them.")
    if result["dev_sentences"]:
        print(
            f"On {result['dev_sentences']:,} dev sentences: perplexity "
            f"{result['perplexity']:,.1f}, {result['unknown_rate']:.1%} unknown words"
        )
    else:
        print("For perplexity, and to keep test sentences out, add: --held-out STORE")


COMMANDS = (evaluate, lm, suspects)
