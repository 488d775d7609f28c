"""A way to a file for the libraries that take only UTF-8 paths."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def utf8_path(path: Path) -> Iterator[Path]:
    """`path`, or else a path through a temporary link. A file keeps its neighbours."""
    if os.fsencode(path).decode(errors="replace") == str(path):
        yield path
        return
    folder, name = (path, "") if path.is_dir() else (path.parent, path.name)
    with tempfile.TemporaryDirectory(prefix="earsmith-") as temporary:
        (link := Path(temporary, "link")).symlink_to(folder.absolute())
        yield link / name
