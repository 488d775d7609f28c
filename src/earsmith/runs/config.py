"""`config.toml`: a run's resolved settings.

Their checksum is of the parsed values, and in a comment. So layout and comments are free, and a
copy that is edited still serves as another run's `--config`.
"""

import json
import re
import tomllib

import tomli_w

from earsmith.checksums import bytes_checksum
from earsmith.errors import UserError
from earsmith.files import write_text
from earsmith.runs.folder import Run
from earsmith.settings.loading import Tables, read_toml, validated
from earsmith.settings.run import Settings

_HEAD = "# Every setting of this run. To change one, give it to `earsmith train`.\n"
_CHECKSUM_LINE = "# checksum: "


def read_settings(run: Run) -> Settings:
    path = run.config_file
    fix = f"Restore it from a copy, or {run.start_anew}."
    if not path.exists():
        raise UserError(f"{path} is damaged (it is missing). {fix}")
    try:
        tables = read_toml(path)
        checksum = recorded_checksum(run)
        settings = (
            None if checksum not in (None, _checksum(tables)) else validated(Settings, tables)
        )
    except UserError as error:
        raise UserError(f"{path} is damaged or edited. {fix}\n{error}") from error
    if "execution" not in tables:  # It is the last table.
        raise UserError(f"{path} is damaged (it ends before [execution]). {fix}")
    if settings is None:
        raise UserError(
            f"{path} is damaged or edited (its checksum is wrong). To make an edit count, undo it "
            f"and give the setting to `earsmith train`, or delete the line '{_CHECKSUM_LINE}...'. "
            "If you made none, restore the file from a copy."
        )
    return settings


def write_settings(run: Run, settings: Settings) -> None:
    text = tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True))
    # The checksum comes before the values, so that a file that is cut short still has it.
    write_text(run.config_file, f"{_HEAD}{_CHECKSUM_LINE}{_checksum(tomllib.loads(text))}\n{text}")


def recorded_checksum(run: Run) -> str | None:
    """None in an earlier release's file, and once the user has deleted its line."""
    found = re.search(rf"{_CHECKSUM_LINE}(\w{{16}})", run.config_file.read_text("latin-1"))
    return found[1] if found else None


def _checksum(tables: Tables) -> str:
    return f"{bytes_checksum(json.dumps(tables, sort_keys=True, default=str).encode()):016x}"
