"""What `compare` is given: runs, models and tables, and the clips that all are scored on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from earsmith.comparing.references import References, open_references
from earsmith.comparing.tables import hypotheses_for
from earsmith.comparing.transcripts import Transcripts, read_transcripts
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.inference.evaluation import check_can_score, own_data, score_clips
from earsmith.inference.loading import ModelSource, load_recogniser
from earsmith.inference.results import clip_names
from earsmith.release.card import read_facts
from earsmith.remote.places import Place, is_url
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import FACTS, ModelHeader, find_model_folder
from earsmith.scoring.metric import Metric
from earsmith.store.datasets import open_split
from earsmith.store.of_run import clips_digest
from earsmith.store.remote import holds_store
from earsmith.text.normalise import Normaliser

System = ModelSource | Transcripts
_TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".json", ".jsonl")


@dataclass(frozen=True)
class ScoredSystem:
    name: str
    metric: Metric
    hypotheses: Sequence[str]
    """As near to what the system wrote as is known."""
    facts: dict[str, object] = field(default_factory=dict)
    """Its settings and the like, by name."""
    run: Run | None = None
    missing: list[str] = field(default_factory=list)
    surplus: list[str] = field(default_factory=list)


def find_system(
    name: str | Path, language: str | None, column: str | None, own_class: str | None
) -> System:
    path = Path(name)
    if path.is_dir():
        is_model = find_model_folder(path) or (path / "config.json").exists()
        is_run = Run(path).state_file.exists() or Run(path).config_file.exists()
        is_table = not (is_model or is_run or holds_store(path))
    else:
        is_table = path.exists() or (path.suffix in _TABLE_SUFFIXES and not is_url(name))
    return (
        read_transcripts(path, language, column) if is_table else ModelSource.find(name, own_class)
    )


@contextmanager
def shared_references(
    systems: Sequence[System], data: Place | None, split: str | None, language: str | None
) -> Iterator[References]:
    """Those of `data`, or else of the runs' own store, or else those that the tables hold."""
    models = [system for system in systems if isinstance(system, ModelSource)]
    tables = [system for system in systems if isinstance(system, Transcripts)]
    folder = next((model.folder for model in models if model.folder), None)
    normaliser = (
        Normaliser.from_dict(ModelHeader.read(folder).normaliser) if folder else Normaliser()
    )
    if language:
        normaliser = replace(normaliser, language=language)
    if not data and not models:
        yield _references_in(tables, split, language)
        return
    data = data or _runs_data(models, split, normaliser)
    with open_references(data, split, normaliser, needs_audio=bool(models)) as references:
        yield references


def _runs_data(models: Sequence[ModelSource], split: str | None, normaliser: Normaliser) -> Place:
    """Runs with other held-out clips may each have trained on the other's, so none is chosen."""
    stores, digests = {}, set()
    for model in [model for model in models if model.run] or models[:1]:
        stores[model.name] = own_data(model, "--data DATA")
    for store in set(stores.values()):
        with open_split(store, split, normaliser) as (clips, _):
            digests.add(clips_digest(clips))
    if len(digests) > 1:
        raise UserError(
            f"The runs {', '.join(stores)} have different {split or 'test'} clips. Name clips "
            "that none of them trained on, with --data DATA."
        )
    return next(iter(stores.values()))


def _references_in(
    tables: Sequence[Transcripts], split: str | None, language: str | None
) -> References:
    found = [one for table in tables if (one := References.in_table(table, language))]
    if not found or split:
        raise UserError("Tables are scored against a store or a corpus. Name it with --data DATA.")
    most = max(found, key=lambda one: len(one.index))
    said = set(zip(clip_names(most.index), most.texts, strict=True))
    for one in found:
        if other := set(zip(clip_names(one.index), one.texts, strict=True)) - said:
            raise UserError(
                f"The tables do not have the same reference for {min(other)[0]}. Name the store "
                "or the corpus with --data DATA."
            )
    return most


def score_systems(
    systems: Sequence[System], references: References, options: DecodingOptions, device: str | None
) -> list[ScoredSystem]:
    """Each as `evaluate` or `score` would, unless their references then differ."""
    scored = [
        _score_table(system, references)
        if isinstance(system, Transcripts)
        else _score_model(system, references, options, device)
        for system in systems
    ]
    kinds = {(type(one.metric), one.metric.headline, *one.metric.references) for one in scored}
    if len(kinds) == 1:
        return scored
    note("The systems normalise text in different ways, so all are scored in the data's way.")
    return [replace(one, metric=references.metric(one.hypotheses)) for one in scored]


def _score_table(table: Transcripts, references: References) -> ScoredSystem:
    texts, missing, surplus = hypotheses_for(table, references)
    metric = references.metric(texts)
    return ScoredSystem(str(table.path), metric, texts, missing=missing, surplus=surplus)


def _score_model(
    source: ModelSource, references: References, options: DecodingOptions, device: str | None
) -> ScoredSystem:
    clips = references.clips
    assert clips is not None
    note(f"Scoring {source.name}")
    recogniser = load_recogniser(source, options, device)
    check_can_score(recogniser, source, clips, "the data")
    metric = score_clips(recogniser.for_clips(clips), clips)
    lm = recogniser.language_model
    facts = _facts_of(source) | {"language model": lm and lm["name"]}
    return ScoredSystem(source.name, metric, metric.hypotheses, facts, source.run)


def _facts_of(source: ModelSource) -> dict[str, object]:
    if not source.folder:
        return {"model.name": source.name, "format": "transformers"}
    header = ModelHeader.read(source.folder)
    facts: dict[str, object] = {"format": "earsmith", "int8": False}
    tables = {"model": {"name": header.architecture, **header.options}}
    if run := source.run:
        tables = read_settings(run).model_dump(mode="json")
        facts["training store"] = run.state().get("store", "")[:12]
    elif (source.folder / FACTS).exists():
        card = read_facts(source.folder)
        facts = {"format": card["kind"], "int8": bool(card["int8"])}
        tables = card["settings"] or tables
    settings: dict[str, object] = {}
    for name, value in tables.items():
        is_table = isinstance(value, dict)
        settings |= (
            {f"{name}.{key}": one for key, one in value.items()} if is_table else {name: value}
        )
    return settings | facts | {"parameters": header.parameters, "weights of step": header.steps}
