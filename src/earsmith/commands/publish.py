"""`publish`: a model and its card, to the Hugging Face Hub, a folder or an archive."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from earsmith.commands.evaluate import evaluate
from earsmith.commands.listening import Decoding, described, listener_for, lm_of_run
from earsmith.console import note, warn
from earsmith.errors import UserError
from earsmith.inference.loading import open_backend
from earsmith.release.card import CARD, FACTS, Facts, facts_of, read_facts, write_card
from earsmith.release.destinations import Destination
from earsmith.release.folders import add_lm
from earsmith.release.history import scores_of
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, WEIGHTS, ModelHeader, model_folder
from earsmith.store.of_run import store_of_run


def publish(
    run: str | Path,
    repo: str | Path,
    *,
    licence: str | None = None,
    public: bool = False,
    lm: str | Path | None = None,
    checkpoint: bool = False,
    score: bool = True,
    examples: bool = True,
    dry_run: bool = False,
    network: str | None = None,
) -> dict[str, Any]:
    """Publish a run, a saved model or an export to `OWNER/NAME`, a folder, or a .zip or .tar.gz.

    A new repository is private unless `public`. With `score`, test is first scored if it has not
    been. `examples` are three dev transcripts in the card. The result has `kind` (hub, folder or
    archive), `place`, and `files` with their bytes.
    """
    source, destination = Path(run), Destination.named(repo)
    if licence and not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", licence := licence.lower()):
        raise UserError(f"--licence is {licence}. Give its short name, such as cc-by-4.0.")
    is_shipped = (source / FACTS).exists()
    if is_shipped and (lm or checkpoint):
        raise UserError(f"{source} is published as it is. For --lm or --checkpoint, name its run.")
    if public and not (licence or (is_shipped and read_facts(source).get("licence"))):
        raise UserError("A public model needs a licence. Add one, such as: --licence apache-2.0")
    if not is_shipped:
        source = model_folder(source)
    if not dry_run or destination.kind != "hub":
        destination.check(public)
    with tempfile.TemporaryDirectory(prefix="earsmith-") as name:
        scratch = Path(name)
        if is_shipped:
            facts, files = _of_export(source)
        else:
            facts, files = _of_model(
                source, scratch, lm, checkpoint, score and not dry_run, network
            )
        facts |= {
            "licence": licence or facts.get("licence"),
            **({} if examples else {"examples": []}),
        }
        write_card(scratch, facts, destination.model_name, files)
        files = dict(sorted((files | {name: scratch / name for name in (CARD, FACTS)}).items()))
        sizes = {name: path.stat().st_size for name, path in files.items()}
        place = destination.place if dry_run else destination.send(files, public)
    if not facts["licence"]:
        warn("The card names no licence. Give one with --licence before others use the model.")
    return {"kind": destination.kind, "place": place, "files": sizes, "dry_run": dry_run}


def _of_export(folder: Path) -> tuple[Facts, dict[str, Path]]:
    facts = read_facts(folder)
    present = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    if lacking := set(facts.get("files", [HEADER])) - present.keys() - {CARD}:
        raise UserError(f"{folder} lacks {min(lacking)}. Export it again.")
    return facts, {name: path for name, path in present.items() if name in facts["files"]}


def _of_model(
    folder: Path,
    scratch: Path,
    lm: str | Path | None,
    checkpoint: bool,
    score: bool,
    network: str | None,
) -> tuple[Facts, dict[str, Path]]:
    run, files = Run.of_model(folder), {WEIGHTS: folder / WEIGHTS}
    if checkpoint:
        if not run or not (last := max(run.checkpoints.glob("step-*"), default=None)):
            raise UserError(f"{folder} has no run with a checkpoint. Leave out --checkpoint.")
        files[f"checkpoints/{last.name}"] = last
    shutil.copyfile(folder / HEADER, scratch / HEADER)
    shipped_lm = None
    if lm_file := lm_of_run(run, folder, lm):
        listener = listener_for(open_backend(folder, None, network), folder, Decoding(lm_file))
        assert listener.decoder
        add_lm(scratch, lm_file, listener.decoder.weights)
        shipped_lm = described(listener, lm_file)
    if run and score:
        _score(run, lm_file, shipped_lm and shipped_lm["digest"], network)
    facts = facts_of(ModelHeader.read(folder), run) | {"lm": shipped_lm}
    return facts, files | {path.name: path for path in scratch.iterdir()}


def _score(run: Run, lm: Path | None, digest: object, network: str | None) -> None:
    done = {one["lm"] and one["lm"]["digest"] for one in scores_of(run) if one["split"] == "test"}
    missing = [file for key, file in {digest: lm, None: None}.items() if key not in done]
    if not missing:
        return
    if not (store := store_of_run(run)):
        warn(f"The run's store has moved. For test results: earsmith evaluate {run.path} STORE")
        return
    for file in missing if len(store.split("test")) else ():
        note(f"Scoring test {'with' if file else 'without'} a language model, for the card")
        evaluate(run.path, store.path, lm=file, network=network)
