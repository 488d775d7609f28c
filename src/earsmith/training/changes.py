"""What a later job may change about a run, and what it may not."""

import shlex
from pathlib import Path
from typing import Any

import tomli_w

from earsmith.errors import UserError
from earsmith.models.registry import architecture_of, full_name
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.settings.loading import Tables, flattened, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.run import RECIPE_TABLES, Settings
from earsmith.text.languages import language_code
from earsmith.training.recipe import LENGTHS
from earsmith.training.setup import blocklist_digest


def continued_settings(run: Run, asked: Tables, data: Path) -> Settings:
    """The run's settings with the user's changes. A change to the recipe is refused."""
    before = read_settings(run)
    named = asked.get("model", {}).get("name")
    check_named_again(before.model.name or "", named, run.path)
    asked = merged(asked, {"model": {"name": full_name(named)}}) if named else asked
    kept = before.model_dump(exclude={"execution"})
    if any(key in asked.get("length", {}) for key in LENGTHS):
        had_asked = run.state().get("asked_patience", False)
        kept["length"] = {"patience": before.length.patience if had_asked else 0}
    after = validated(Settings, merged(kept, asked))
    old, new = _recipe(before), _recipe(after)
    if "data.exclude" in flattened(asked):
        same = blocklist_digest(after.data) == run.state().get("blocklist")
        old["data.exclude"] = new["data.exclude"] if same else "another list"
    for key in ("model.init", "model.name"):
        was_folder = old[key] and (key == "model.init" or Path(old[key]).is_absolute())
        if was_folder and _has_moved(Path(old[key]), Path(new[key])):
            old[key] = new[key]
    if changed := [key for key in new if new[key] != old.get(key)]:
        if "model.name" not in changed:  # A misspelt option gets its own message.
            validated(architecture_of(old["model.name"]).options, after.model.options, "model")
        raise UserError(_refusal(run, data, changed, old, new))
    recipe = {table: getattr(before, table) for table in RECIPE_TABLES}
    return after.model_copy(update=recipe)


def is_finished(run: Run, settings: Settings) -> bool:
    """Whether the run has ended, and these settings ask for no more."""
    state, length = run.state(), settings.length
    done = {"epochs": "epochs_done", "max_steps": "step", "budget": "elapsed_seconds"}
    if state["state"] != "finished":
        return False
    goes_further = any((getattr(length, key) or 0) > state[fact] for key, fact in done.items())
    return length == read_settings(run).length or not goes_further


def _recipe(settings: Settings) -> dict[str, Any]:
    recipe = flattened(settings.model_dump(mode="json", include=set(RECIPE_TABLES)))
    return {**recipe, "data.language": language_code(recipe["data.language"])}


def _has_moved(old: Path, new: Path) -> bool:
    """The folder that the first weights came from is no longer needed, and may lie anywhere."""
    if old.exists():
        return new.exists() and old.samefile(new)
    return new.is_dir() or new.name == old.name


def _refusal(run: Run, data: Path, changed: list[str], old: Tables, new: Tables) -> str:
    listed = "; ".join(f"{key} is {old.get(key)!r} there, and {new[key]!r} now" for key in changed)
    words = ["earsmith", "train", str(data), "-o", f"{run.path}-2", "--init", str(run.path)]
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
