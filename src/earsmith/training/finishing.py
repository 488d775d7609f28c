"""What `train` does last: tune the language model, and write the report."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from earsmith.commands.evaluate import evaluate
from earsmith.commands.report import report
from earsmith.console import note, warn
from earsmith.errors import UserError, message_for_user
from earsmith.runs.config import read_settings, write_settings
from earsmith.runs.folder import Run
from earsmith.settings.run import Settings
from earsmith.store.of_run import store_of_run


def finish(run: Run, asked: Settings, has_trained: bool) -> dict[str, Any]:
    """The model is safe by now, so a fault that the user can fix is only a warning."""
    settings = read_settings(run)
    wanted, result = settings.evaluation, {}
    lm = asked.evaluation.lm or (wanted.lm if has_trained else None)
    try:
        if lm:
            result = _with_lm(run, Path(lm), settings.model.name, asked.execution.device)
        if lm and lm != wanted.lm:
            changed = wanted.model_copy(update={"lm": lm})
            write_settings(run, settings.model_copy(update={"evaluation": changed}))
    except (UserError, OSError) as error:
        if not has_trained:
            raise
        warn(f"The language model is not tuned. {message_for_user(error) or error}")
    is_due = has_trained or lm or not run.report_file.exists()
    if wanted.report and is_due and find_spec("matplotlib"):
        try:
            note(f"The report is in {report(run.path)}")
        except (UserError, OSError) as error:
            warn(f"The report is not written. {message_for_user(error) or error}")
    return result


def _with_lm(run: Run, lm: Path, network: str | None, device: str) -> dict[str, Any]:
    store = store_of_run(run)
    if not store or not len(store.split("dev")):
        note(f"There is no dev split to tune {lm.name} on, so it gets the default weights.")
        return {}
    found = evaluate(run.path, store.path, split="dev", lm=lm, network=network, device=device)
    note(f"With {lm.name}: dev WER {found['wer']:.1%}, CER {found['cer']:.1%}.")
    return {"dev_wer_with_lm": found["wer"], "dev_cer_with_lm": found["cer"]}
