"""A model that was published to a URL, as a folder in the user's cache."""

import json
from contextlib import suppress
from pathlib import Path

from earsmith.errors import UserError
from earsmith.remote.copies import cache_folder, download_files, folder_for
from earsmith.remote.url import Url
from earsmith.runs.model import HEADER, INCOMING

# A folder is taken for a model once it has one of these, so they are the last to be copied.
MODEL_MARKERS = ("config.json", HEADER)
# This file is there while a model is being published. It lists the files that may be, and under
# `whole` it names the subfolder that holds a whole model meanwhile: "" for the folder itself.
PUBLISHING = "publishing.json"
# There are two, so that one can be filled while the other holds the only whole model.
SPARE_FOLDERS = (f"{INCOMING}-0", f"{INCOMING}-1")


def whole_part(url: Url) -> str | None:
    """Of an unfinished upload: the subfolder in which a model is whole, if there is one."""
    with suppress(ValueError, KeyError, TypeError):
        if (whole := json.loads((url / PUBLISHING).read())["whole"]) in ("", *SPARE_FOLDERS):
            return str(whole)
    return None


def fetch_model(url: Url) -> Path:
    """It is fetched again only after it has changed. Checkpoints are left where they are."""
    files, folder = url.entries().files, folder_for(url, cache_folder("models"))
    if files.pop(PUBLISHING, None):
        if (whole := whole_part(url)) is None:
            raise UserError(f"{url} is not whole. Run its `earsmith publish` command again.")
        if whole:
            files = (url := url / whole).entries().files
    if not files.keys() & MODEL_MARKERS:
        advice = "Name the folder that `earsmith publish` wrote."
        url.check_exists(advice)
        raise UserError(f"{url} is not a published model. {advice}")
    names = sorted(files, key=lambda name: (name in MODEL_MARKERS, name))
    download_files(url, {name: files[name] for name in names}, folder)
    return folder
