"""The model card: facts from a run's records, and their Markdown. No paths, and no speakers."""

import json
import re
import shlex
import unicodedata
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NotRequired, TypedDict, cast

import tomli_w
import yaml
from jinja2 import UndefinedError
from markupsafe import Markup

from earsmith.errors import UserError
from earsmith.families.decoding_options import LanguageModelRecord
from earsmith.families.family import recorded_family
from earsmith.hub import licence_of
from earsmith.inference.results import SplitScore
from earsmith.release.history import (
    HardwareUse,
    History,
    corpus_of,
    dev_hypotheses,
    scores_of,
    settings_of,
    sounds_of,
)
from earsmith.release.pages import render
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.runs.model_files import read_card_record
from earsmith.runs.result_cache import check_result_caches
from earsmith.runs.state import ModelLabelled
from earsmith.scoring.metric import Rates, rate_label, rates_in
from earsmith.settings.loading import Tables
from earsmith.settings.names import is_class
from earsmith.store.of_run import CorpusRecord
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.normalise import SavedNormaliser
from earsmith.text.vocabulary import SavedTokenizer

EXAMPLES, EXAMPLE_CHARACTERS = 3, 300


class PretrainedBase(TypedDict):
    name: str
    on_hub: bool
    licence: str | None


class Int8Cost(TypedDict, total=False):
    """The error on dev before and after quantising. Without a dev split there is only `clips`."""

    clips: int
    metric: str
    before: float
    after: float


class CardFacts(TypedDict):
    """`card.json`: all that the card is written from."""

    kind: str
    """The model's format: earsmith, onnx, transformers or ctranslate2."""
    architecture: str
    family: NotRequired[str | None]
    parameters: int
    vocabulary: SavedTokenizer
    normaliser: SavedNormaliser
    licence: str | None
    base: PretrainedBase | None
    corpus: CorpusRecord | None
    settings: Tables | None
    lm: LanguageModelRecord | None
    int8: Int8Cost | None
    scores: list[SplitScore]
    hardware: list[HardwareUse]
    examples: list[dict[str, str]]
    before: NotRequired[Rates]
    """On dev, of the weights that fine-tuning began from."""
    inherited_model_labels: NotRequired[list[ModelLabelled]]
    """The model-labelled clips that those weights were trained on."""
    steps: NotRequired[int]
    sounds: NotRequired[dict[str, str]]
    """The noise, rooms and telephone band of training, in words."""
    files: NotRequired[list[str]]
    checksums: NotRequired[dict[str, str]]
    """Of all the files but the card and this one."""
    generated: NotRequired[str]
    """The card before any edit, by which the user's edits are told."""
    received: NotRequired[str | None]
    """The card with the edits that it had in the folder that it was published from."""


def card_facts(header: ModelHeader, run: Run | None, base: str | None = None) -> CardFacts:
    """`base` is the Transformers model that was exported without training."""
    if run:
        check_result_caches(run.path)
    facts: CardFacts = {
        "kind": "earsmith",
        "architecture": header.architecture,
        "family": header.family,
        "parameters": header.parameters,
        "vocabulary": header.vocabulary,
        "normaliser": header.normaliser,
        "licence": None,
        "base": None,
        "corpus": corpus_of(run) if run else None,
        "settings": settings_of(run) if run else None,
        "lm": None,
        "int8": None,
        "scores": scores_of(run, header) if run else [],
        "hardware": [],
        "examples": _examples(run, header) if run else [],
    }
    if run:
        name, history = read_settings(run).model.name or "", History.read(run)
        base = name if "/" in name else None
        facts["hardware"] = history.hardware(run.state())
        if before := rates_in(run.state().get("before", {}), "dev_"):
            facts["before"] = before
        if inherited := run.state().get("inherited_model_labels"):
            facts["inherited_model_labels"] = inherited
        facts["steps"] = history.step_count
        if sounds := sounds_of(run):
            facts["sounds"] = sounds
    if base:
        is_folder = PurePath(base).is_absolute()
        name = PurePath(base).name if is_folder else base
        facts["base"] = {"name": name, "on_hub": not is_folder, "licence": licence_of(base)}
    return facts


def _examples(run: Run, header: ModelHeader) -> list[dict[str, str]]:
    """The dev clips with the most markup or punctuation, which show what the normaliser does."""
    clips = dev_hypotheses(run, header)[1]
    clips.sort(key=lambda clip: -len(re.findall(r"[^\w\s]", clip["raw_text"])))
    return [
        {
            "raw_text": clip["raw_text"][:EXAMPLE_CHARACTERS],
            "said": clip["said"][:EXAMPLE_CHARACTERS],
            "heard": clip["heard"][:EXAMPLE_CHARACTERS],
        }
        for clip in clips[:EXAMPLES]
    ]


def read_facts(folder: Path) -> CardFacts:
    return cast(CardFacts, read_card_record(folder))


def files_listed(facts: bytes | None) -> set[str]:
    """The files that the content of a `card.json` names. Empty if it is absent or not ours."""
    with suppress(ValueError, KeyError, TypeError):
        if facts and (card := json.loads(facts))["format"] == "earsmith-card":
            return set(map(str, card["files"]))
    return set()


def card_text(facts: CardFacts, name: str, *, is_older: bool = False) -> str:
    """`name` is what a user gives as MODEL. With `is_older`, it is as the first release had it."""
    try:
        return _markdown(facts, name, is_older)
    except (LookupError, TypeError, ValueError, AttributeError, UndefinedError) as error:
        raise UserError(
            f"The records of this model's card.json are damaged ({error!r}). Export it again."
        ) from error


def plain_name(name: str) -> str:
    """The name as the card's commands have it."""
    return re.sub(r"[^\w./-]", "_", name)


def _markdown(facts: CardFacts, name: str, is_older: bool) -> str:
    family = recorded_family(facts.get("family"), facts["vocabulary"])
    head = _front_matter(facts, name.rpartition("/")[2], family.pipeline_tag, is_older)
    plain, architecture = plain_name(name), facts["architecture"]
    needs_class = facts["kind"] == "earsmith" and is_class(architecture)
    return render(
        "card.md",
        **{**facts, "family": family},
        title=name.rpartition("/")[2],
        metadata=_code(f"{head}\n"),
        toml=_code(tomli_w.dumps(facts["settings"] or {})),
        argument=Markup(shlex.quote(plain)),
        literal=Markup(json.dumps(plain)),
        network=Markup(re.sub(r"[^\w.:]", "_", architecture)) if needs_class else None,
        is_older=is_older,
    )


def _metric_title(name: str, score: SplitScore) -> str:
    """Such as `Test WER (with LM)`."""
    label = name[0].upper() + rate_label(name)[1:]
    return f"{score['split'].title()} {label}" + " (with LM)" * bool(score["lm"])


def _decoder_remark(facts: CardFacts) -> str:
    """The scores are PyTorch's. Only a plain ONNX export is sure to decode as that did."""
    if facts["int8"]:
        return " (before int8)"
    return " (before export)" * (facts["kind"] not in ("earsmith", "onnx"))


def _code(text: str) -> Markup:
    """Escape markup as \\uXXXX, which YAML and TOML both read back as the same text."""
    return Markup(re.sub(r"[<>`\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text))


def _dataset_id(corpus: str) -> str:
    """The Hub takes only ASCII letters and digits, `_`, `.` and `-` here."""
    letters = unicodedata.normalize("NFKD", corpus.casefold())
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^\w.-]+", "_", bare, flags=re.ASCII).strip("_") or "unknown"


class _Quoted(str):
    """A user's text, which YAML puts in double quotes so that `_code` can escape its markup."""


yaml.add_representer(
    _Quoted,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text.encode(errors="replace").decode(), style='"'
    ),
)


def _front_matter(facts: CardFacts, title: str, task: str, is_older: bool) -> str:
    """The YAML head of the card, which the Hub reads."""
    from huggingface_hub import EvalResult, ModelCardData

    language, base = base_of(facts["normaliser"]["language"]), facts["base"]
    sources = facts["corpus"]["sources"] if facts["corpus"] else []
    corpus = " + ".join(
        f"{source['layout']} {source['release']}" if source["release"] else source["name"]
        for source in sources
    )
    results = [
        EvalResult(
            task_type=task,
            dataset_type=_dataset_id(corpus),
            dataset_name=_Quoted(corpus),
            dataset_split=score["split"],
            metric_type=name,
            metric_name=_metric_title(name, score) + ("" if is_older else _decoder_remark(facts)),
            metric_value=round(100 * rate, 2),
        )
        for score in facts["scores"]
        for name, rate in rates_in(score).items()
    ]
    return ModelCardData(
        language=None if language == UNKNOWN else [language],
        license=_Quoted(facts["licence"]) if facts["licence"] else None,
        library_name="transformers" if facts["kind"] == "transformers" else "earsmith",
        pipeline_tag=task,
        tags=["earsmith", "audio", *({facts["kind"]} & {"onnx", "ctranslate2"})],
        base_model=base["name"] if base and base["on_hub"] else None,
        model_name=_Quoted(title) if results else None,
        eval_results=results or None,
    ).to_yaml()
