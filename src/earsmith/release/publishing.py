"""Gathering a model's files and its card, and sending them to their destination."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from earsmith import hub
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.inference.loading import NO_LM, ModelSource, apply_decoding, load_recogniser
from earsmith.release.card import CardFacts, card_facts, card_text, read_facts
from earsmith.release.card_edits import write_card
from earsmith.release.card_scores import lacks_score, score_for_card, store_to_score
from earsmith.release.destinations import Destination
from earsmith.release.exporting import add_language_model
from earsmith.release.snapshots import copy_checkpoint, copy_model, copy_shipped
from earsmith.release.verifying import is_shipped_folder
from earsmith.runs.folder import Run
from earsmith.runs.model import CARD, model_folder, whole_folder
from earsmith.runs.model_files import present_header
from earsmith.settings.names import check_named_again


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
    path = whole_folder(path)
    is_shipped = is_shipped_folder(path)
    _check(path, is_shipped, options)
    folder = path if is_shipped else model_folder(path)
    if may_look := not options.dry_run or destination.kind != "hub":
        destination.check(options.public, dry_run=options.dry_run)
    if not options.dry_run and destination.kind == "hub":
        _check_card(folder, is_shipped, destination, options)
    with tempfile.TemporaryDirectory(prefix="earsmith-") as name:
        scratch = Path(name)
        if is_shipped:
            facts, own_card = copy_shipped(folder, scratch)
        else:
            facts, own_card = _gather(folder, scratch, options), None
        facts["licence"] = options.licence or facts.get("licence")
        if not options.examples:
            facts["examples"] = []
        old_card = destination.old_card() if may_look else None
        write_card(scratch, facts, destination.model_name, old_card, own_card)
        paths = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        files = {path.relative_to(scratch).as_posix(): path for path in paths}
        sizes = {name: file.stat().st_size for name, file in files.items()}
        has_licence = re.search(rb"^license:", files[CARD].read_bytes(), re.MULTILINE)
        place = destination.place if options.dry_run else destination.send(files, options.public)
    if not has_licence:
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
        facts = card_facts(present_header(folder), Run.of_model(folder))
    facts["licence"], facts["examples"] = options.licence or facts.get("licence"), []
    hub.check_card(destination.place, card_text(facts, destination.model_name))


def _gather(folder: Path, scratch: Path, options: PublishOptions) -> CardFacts:
    """Copy a saved model into `scratch`, and score that copy: its run may still be training."""
    source = ModelSource(str(folder), folder, options.own_class)
    run, header = source.run, copy_model(folder, scratch)
    facts = card_facts(header, run)
    if options.checkpoint:
        copy_checkpoint(run, folder, scratch)
    lm_file = source.language_model_to_ship(options.lm)
    may_score = options.score and not options.dry_run
    needs_score = run and may_score and lacks_score(facts, run, header, "test", None)
    store = store_to_score(run, "test") if run and needs_score else None
    if not (lm_file or store):
        return facts
    check_named_again(header.architecture, options.own_class, folder)
    greedy = load_recogniser(replace(source, folder=scratch), DecodingOptions(NO_LM))
    # The copy's header has checksums, and an older run's records are of the one without.
    greedy.info = replace(greedy.info, header=header)
    if run and store:
        score_for_card(facts, run, greedy, ["test"])
    if lm_file:
        recogniser = apply_decoding(greedy, source, DecodingOptions(lm_file))
        add_language_model(scratch, recogniser)
        facts["lm"] = recogniser.language_model
        if run:
            score_for_card(facts, run, recogniser, ["test", "dev"] if may_score else [])
    return facts
