"""The model card: facts from a run's records, and their Markdown. No paths, and no speakers."""

import json
import re
import shlex
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import tomli_w
from markupsafe import Markup

from earsmith.errors import UserError
from earsmith.files import read_versioned, write_json, write_text
from earsmith.hub import licence_of
from earsmith.release.history import History, corpus_of, heard_on_dev, scores_of, settings_of
from earsmith.release.pages import render
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.text.languages import UNKNOWN, base_of

CARD, FACTS, CARD_VERSION = "README.md", "card.json", 1
EXAMPLES = 3
Facts = dict[str, Any]


def facts_of(header: ModelHeader, run: Run | None, base: str | None = None) -> Facts:
    """`base` is the Transformers model that was exported without training."""
    facts: Facts = {
        "kind": "earsmith",
        "architecture": header.architecture,
        "parameters": header.parameters,
        "vocabulary": header.vocabulary,
        "normaliser": header.normaliser,
        **dict.fromkeys(("licence", "base", "corpus", "settings", "lm", "int8")),
        **{key: [] for key in ("scores", "hardware", "examples")},
    }
    if run:
        name, history = read_settings(run).model.name or "", History.read(run)
        base = name if "/" in name else None
        clips = heard_on_dev(run)[1]
        # Those with the most markup or punctuation show best what the normaliser does.
        clips.sort(key=lambda clip: -len(re.findall(r"[^\w\s]", clip["raw_text"])))
        facts |= {
            "corpus": corpus_of(run),
            "settings": settings_of(run),
            "scores": scores_of(run),
            "hardware": history.hardware(run.state()),
            "steps": len(history.steps["step"]),
            "examples": [
                {key: clip[key][:300] for key in ("raw_text", "said", "heard")}
                for clip in clips[:EXAMPLES]
            ],
        }
    if base:
        is_folder = PurePath(base).is_absolute()
        name = PurePath(base).name if is_folder else base
        facts["base"] = {"name": name, "on_hub": not is_folder, "licence": licence_of(base)}
    return facts


def read_facts(folder: Path) -> Facts:
    return read_versioned(folder / FACTS, "card", CARD_VERSION)


def write_card(folder: Path, facts: Facts, name: str, files: Iterable[str]) -> None:
    """`name` is what a user gives as MODEL, and `files` are those that the card goes with."""
    facts = facts | {"files": sorted({*files, CARD, FACTS})}
    try:
        text = _markdown(facts, name)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"The records of this model are damaged ({error!r}). Export it again."
        ) from error
    write_json(folder / FACTS, {"format": "earsmith-card", "version": CARD_VERSION, **facts})
    write_text(folder / CARD, text)


def _markdown(facts: Facts, name: str) -> str:
    classifies = facts["vocabulary"]["kind"] == "labels"
    task = "audio-classification" if classifies else "automatic-speech-recognition"
    head = _metadata(facts, name.rpartition("/")[2], task)
    # JSON is YAML, and in both, as in TOML, these escapes keep markup from being seen as such.
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in head.items())
    plain = re.sub(r"[^\w./-]", "_", name)
    return render(
        "card.md",
        **facts,
        title=name.rpartition("/")[2],
        classifies=classifies,
        metadata=_code("".join(lines)),
        toml=_code(tomli_w.dumps(facts["settings"] or {})),
        argument=Markup(shlex.quote(plain)),
        literal=Markup(json.dumps(plain)),
    )


def _code(text: str) -> Markup:
    return Markup(re.sub(r"[<>`\x7f-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", text))


def _metadata(facts: Facts, title: str, task: str) -> dict[str, Any]:
    language, base = base_of(facts["normaliser"]["language"]), facts["base"]
    sources = facts["corpus"]["sources"] if facts["corpus"] else []
    corpus = " + ".join(
        f"{source['layout']} {source['release']}" if source["release"] else source["name"]
        for source in sources
    )
    names = {"wer": "WER", "cer": "CER", "accuracy": "Accuracy"}
    results = [
        {
            "task": {"type": task},
            "dataset": {
                "name": corpus,
                "type": re.sub(r"[^\w.-]+", "_", corpus.lower()),
                "split": score["split"],
            },
            "metrics": [
                {
                    "type": key,
                    "name": f"{score['split'].title()} {name}" + " (with LM)" * bool(score["lm"]),
                    "value": round(100 * score[key], 2),
                }
                for key, name in names.items()
                if key in score
            ],
        }
        for score in facts["scores"]
    ]
    head = {
        "language": language != UNKNOWN and [language],
        "license": facts["licence"],
        "library_name": "transformers" if facts["kind"] == "transformers" else "earsmith",
        "pipeline_tag": task,
        "tags": ["earsmith", "audio", *["onnx"] * (facts["kind"] == "onnx")],
        "base_model": base and base["on_hub"] and base["name"],
        "model-index": results and [{"name": title, "results": results}],
    }
    return {key: value for key, value in head.items() if value}
