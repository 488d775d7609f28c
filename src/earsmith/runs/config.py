"""`config.toml`: a run's resolved settings."""

import tomli_w

from earsmith.files import write_text
from earsmith.runs.folder import Run
from earsmith.settings.loading import read_toml, validated
from earsmith.settings.run import Settings

_HEAD = "# Every setting of this run. To change one, give it to `earsmith train`.\n"


def read_settings(run: Run) -> Settings:
    return validated(Settings, read_toml(run.config_file))


def write_settings(run: Run, settings: Settings) -> None:
    tables = settings.model_dump(mode="json", exclude_none=True)
    write_text(run.config_file, _HEAD + tomli_w.dumps(tables))
