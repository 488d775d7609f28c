"""Workers of `label` that stand still, so that a test can act on them without a race."""

import os
from pathlib import Path

from support import wait_until

from earsmith.lock import process_state

# A worker tells its process id, and then waits to be killed for as long as the file `hold` exists.
_SITE = """
import os, pathlib, sys, time
if "earsmith.labelling.worker" in sys.orig_argv and pathlib.Path({hold!r}).exists():
    from earsmith.launch.local import Launcher
    def stand_still(self, start=Launcher.__init__):
        start(self)
        pathlib.Path({hold!r}).with_name(f"{{os.getpid()}}.pid").touch()
        time.sleep(600)
    Launcher.__init__ = stand_still
"""


class HeldWorkers:
    def __init__(self, folder: Path):
        folder.mkdir()
        self._folder, self._hold = folder, folder / "hold"
        self._hold.touch()
        (folder / "sitecustomize.py").write_text(_SITE.format(hold=str(self._hold)))
        self.env = {"PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}

    @property
    def pids(self):
        return sorted(int(path.stem) for path in self._folder.glob("*.pid"))

    def wait_for(self, count, process=None):
        wait_until(lambda: len(self.pids) == count, process)

    def spare_later_ones(self):
        self._hold.unlink()

    def are_gone(self):
        return all(process_state(pid) in (None, "Z") for pid in self.pids)
