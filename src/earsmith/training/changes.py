"""What a later job may change about a run, and what it may not."""

import shlex
from pathlib import Path

import tomli_w

from earsmith.errors import UserError
from earsmith.families.building import architecture_of
from earsmith.launch.request import TrainRequest
from earsmith.models.registry import PRESETS, full_name
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.settings.effects import ARCHITECTURE, check_effects
from earsmith.settings.loading import Tables, flattened, merged, validated
from earsmith.settings.names import AUTO, check_named_again
from earsmith.settings.run import RECIPE_TABLES, Settings
from earsmith.store.sound_folders import sound_folders
from earsmith.text.languages import language_code
from earsmith.training.early_checks import given_settings
from earsmith.training.lengths import LENGTHS
from earsmith.training.new_run import blocklist_digest
from earsmith.training.sounds import is_run_folder


def continued_settings(request: TrainRequest) -> Settings:
    """The run's settings with the user's changes. A change to the recipe is refused."""
    run, overrides = request.run, request.overrides
    before = read_settings(run)
    named = overrides.get("model", {}).get("name")
    if named == AUTO and "choice" in run.state():
        named = before.model.name
    check_named_again(before.model.name or "", named, run.path)
    overrides = merged(overrides, {"model": {"name": full_name(named)}}) if named else overrides
    kept = before.model_dump(exclude={"execution"})
    if any(key in overrides.get("length", {}) for key in LENGTHS):
        is_explicit = run.state().get("asked_patience", False)
        kept["length"] = {"patience": before.length.patience if is_explicit else 0}
    after = validated(Settings, merged(kept, overrides))
    old, new = _recipe(before), _recipe(after)
    if "data.exclude" in flattened(overrides):
        same = blocklist_digest(after.data) == run.state().get("blocklist")
        old["data.exclude"] = new["data.exclude"] if same else "another list"
    for key in ("model.init", "model.name", "model.teacher"):
        was_folder = old[key] and (key == "model.init" or Path(old[key]).is_absolute())
        if was_folder and _has_moved(Path(old[key]), Path(new[key])):
            old[key] = new[key]
    for folder in sound_folders(request.settings.augment):
        key = f"augment.{folder.kind}_folder"
        if old[key] and is_run_folder(run, folder, old[key]):
            old[key] = new[key]
    if changed := [key for key in new if new[key] != old.get(key)]:
        if "model.name" not in changed:  # A misspelt option gets its own message.
            architecture = architecture_of(old["model.name"], before.model.options)
            validated(architecture.options, after.model.options, "model")
        raise UserError(_refusal(request, changed, old, new))
    _check_job_effects(request, before, after)
    recipe = {table: getattr(before, table) for table in RECIPE_TABLES}
    # Unlike the first weights, a teacher that has moved may be read again.
    recipe["model"] = before.model.model_copy(update={"teacher": after.model.teacher})
    return after.model_copy(update=recipe)


def is_finished(run: Run, settings: Settings) -> bool:
    """Whether the run has ended, and these settings ask for no more."""
    state, length = run.state(), settings.length
    if state["state"] != "finished":
        return False
    goes_further = (
        (length.epochs or 0) > state["epochs_done"]
        or (length.max_steps or 0) > state["step"]
        or (length.budget or 0) > state["elapsed_seconds"]
    )
    return length == read_settings(run).length or not goes_further


def _check_job_effects(request: TrainRequest, before: Settings, after: Settings) -> None:
    """Only what this job changes is checked, so that the same command always continues."""
    given = given_settings(request)
    changes = {key: given[key] for key in given if key.partition(".")[0] not in RECIPE_TABLES}
    name, facts = before.model.name or "", flattened(after.model_dump())
    if name in PRESETS:
        facts[ARCHITECTURE] = PRESETS[name]
    check_effects(changes, flattened(before.model_dump()), facts)


def _recipe(settings: Settings) -> Tables:
    recipe = flattened(settings.model_dump(mode="json", include=set(RECIPE_TABLES)))
    return {**recipe, "data.language": language_code(recipe["data.language"])}


def _has_moved(old: Path, new: Path) -> bool:
    """Whether `new` may be the folder that the run's first weights or its teacher came from."""
    if old.exists():
        return new.exists() and old.samefile(new)
    return new.is_dir() or new.name == old.name


def _refusal(request: TrainRequest, changed: list[str], old: Tables, new: Tables) -> str:
    run = request.run
    listed = "; ".join(f"{key} is {old.get(key)!r} there, and {new[key]!r} now" for key in changed)
    words = [
        "earsmith",
        "train",
        *(corpus.shown for corpus in request.corpora),
        "-o",
        f"{run.path}-2",
        "--init",
        str(run.path),
    ]
    for key in changed:
        value = tomli_w.dumps({"x": new[key]}).removeprefix("x = ").strip()
        if key != "model.init" and not isinstance(new[key], dict):
            words += [
                "--set",
                f"{key}={new[key] if isinstance(new[key], str) else ''.join(value.split())}",
            ]
    return (
        f"{run.path} holds a run with another recipe: {listed}. To continue it, leave "
        f"{'that' if len(changed) == 1 else 'those'} as before. To start a new run from its best "
        f"weights:\n  {shlex.join(words)}"
    )
