"""Gathering a model's files and its card, and sending them to their destination."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from earsmith import hub
from earsmith.console import note, warn
from earsmith.errors import UserError, require_extra
from earsmith.families.decoding_options import DecodingOptions
from earsmith.inference.evaluation import evaluate_model
from earsmith.inference.loading import ModelSource, load_recogniser
from earsmith.release.card import (
    CARD,
    FACTS,
    CardFacts,
    card_facts,
    card_text,
    read_facts,
    write_card,
)
from earsmith.release.destinations import Destination
from earsmith.release.history import scores_of
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, WEIGHTS, ModelHeader, model_folder
from earsmith.store.of_run import store_of_run


@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    """The arguments of `earsmith.publish`."""

    licence: str | None
    public: bool
    lm: str | Path | None
    checkpoint: bool
    score: bool
    examples: bool
    dry_run: bool
    own_class: str | None


class PublishResult(TypedDict):
    kind: str
    place: str
    files: dict[str, int]
    """The bytes of each."""
    dry_run: bool


def publish_model(path: Path, destination: Destination, options: PublishOptions) -> PublishResult:
    """`path` is a run, a saved model, or a folder that has been exported or published before."""
    is_shipped = (path / FACTS).exists()
    _check(path, is_shipped, options)
    folder = path if is_shipped else model_folder(path)
    if not options.dry_run or destination.kind != "hub":
        destination.check(options.public, dry_run=options.dry_run)
    if not options.dry_run and destination.kind == "hub":
        _check_card(folder, is_shipped, destination, options)
    with tempfile.TemporaryDirectory(prefix="earsmith-") as name:
        scratch = Path(name)
        facts, files = _shipped_files(folder) if is_shipped else _gather(folder, scratch, options)
        facts["licence"] = options.licence or facts.get("licence")
        if not options.examples:
            facts["examples"] = []
        write_card(scratch, facts, destination.model_name, files)
        files = dict(sorted((files | {name: scratch / name for name in (CARD, FACTS)}).items()))
        sizes = {name: file.stat().st_size for name, file in files.items()}
        place = destination.place if options.dry_run else destination.send(files, options.public)
    if not facts["licence"]:
        warn("The card names no licence. Give one with --licence before others use the model.")
    return {"kind": destination.kind, "place": place, "files": sizes, "dry_run": options.dry_run}


def _check(path: Path, is_shipped: bool, options: PublishOptions) -> None:
    if options.licence and not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", options.licence):
        raise UserError(f"--licence is {options.licence}. Give its short name, such as cc-by-4.0.")
    if is_shipped and (options.lm or options.checkpoint):
        raise UserError(f"{path} is published as it is. For --lm or --checkpoint, name its run.")
    if options.public and not (options.licence or (is_shipped and read_facts(path).get("licence"))):
        raise UserError("A public model needs a licence. Add one, such as: --licence apache-2.0")


def _check_card(
    folder: Path, is_shipped: bool, destination: Destination, options: PublishOptions
) -> None:
    """The card as it stands before scoring, which may take hours."""
    if is_shipped:
        facts = read_facts(folder)
    else:
        facts = card_facts(ModelHeader.read(folder), Run.of_model(folder))
    facts["licence"], facts["examples"] = options.licence or facts.get("licence"), []
    hub.check_card(destination.place, card_text(facts, destination.model_name))


def _shipped_files(folder: Path) -> tuple[CardFacts, dict[str, Path]]:
    facts = read_facts(folder)
    present = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    if lacking := set(facts.get("files", [HEADER])) - present.keys() - {CARD}:
        raise UserError(f"{folder} lacks {min(lacking)}. Export it again.")
    return facts, {name: path for name, path in present.items() if name in facts["files"]}


def _gather(
    folder: Path, scratch: Path, options: PublishOptions
) -> tuple[CardFacts, dict[str, Path]]:
    """The facts and the files of a saved model. Files that have to be made go into `scratch`."""
    source = ModelSource(str(folder), folder, options.own_class)
    run, files = source.run, {WEIGHTS: folder / WEIGHTS}
    if options.checkpoint:
        if not run or not (last := max(run.checkpoints.glob("step-*"), default=None)):
            raise UserError(f"{folder} has no run with a checkpoint. Leave out --checkpoint.")
        require_extra("torch", "train", "Checking a checkpoint")
        from earsmith.models.checkpoint_checks import check_before_publishing

        check_before_publishing(run, last)
        parts = sorted(last.iterdir()) if last.is_dir() else [last]  # A sharded one is a folder.
        files |= {part.relative_to(run.path).as_posix(): part for part in parts}
        if run.base_file.exists():
            files[run.base_file.name] = run.base_file
    shutil.copyfile(folder / HEADER, scratch / HEADER)
    lm_by_digest: dict[str | None, Path | None] = {None: None}
    shipped_lm = None
    if lm_file := source.language_model_to_ship(options.lm):
        recogniser = load_recogniser(source, DecodingOptions(lm_file))
        recogniser.save_language_model(scratch)
        if shipped_lm := recogniser.language_model:
            lm_by_digest[shipped_lm["digest"]] = lm_file
    if run and options.score and not options.dry_run:
        _score_test(source, run, lm_by_digest)
    facts = card_facts(ModelHeader.read(folder), run)
    facts["lm"] = shipped_lm
    return facts, files | {path.name: path for path in scratch.iterdir()}


def _score_test(source: ModelSource, run: Run, lm_by_digest: dict[str | None, Path | None]) -> None:
    """Score test with each of these language models, None included, unless it has been."""
    tested = [score["lm"] for score in scores_of(run) if score["split"] == "test"]
    done = {lm["digest"] if lm else None for lm in tested}
    if not (missing := [file for digest, file in lm_by_digest.items() if digest not in done]):
        return
    if not (store := store_of_run(run)):
        warn(f"The run's store has moved. For test results: earsmith evaluate {run.path} STORE")
        return
    for file in missing if len(store.split("test")) else ():
        note(f"Scoring test {'with' if file else 'without'} a language model, for the card")
        evaluate_model(source, store.path, split="test", options=DecodingOptions(file))
