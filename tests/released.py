"""The released source, and a process in which to call it beside today's."""

import compileall
import io
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support import IN_CI, ROOT

RELEASE_COMMIT = "fcaa1a72efd7a1de5ed077f0377da49b329b3a0b"


def released_source(cache):
    """The release's `src`, unpacked in `cache`. Without the commit a test skips, but fails in CI.

    It is unpacked only once, so that numba's compiled loops are kept between test runs.
    """
    source = cache / RELEASE_COMMIT
    if source.exists():
        return source
    try:
        command = ["git", "-C", ROOT, "archive", f"{RELEASE_COMMIT}:src"]
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        (pytest.fail if IN_CI else pytest.skip)(
            f"needs git, and a clone whose history includes commit {RELEASE_COMMIT[:7]}"
        )
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(Path(scratch, "src"), filter="data")
        compileall.compile_dir(scratch, quiet=2)  # Python may be told to write no bytecode itself.
        try:
            Path(scratch, "src").rename(source)
        except OSError:
            if not source.exists():  # Otherwise another pytest process unpacked it first.
                raise
    return source


class Version:
    """A long-lived process that has imported earsmith from `source`, so that imports are paid once.

    `version.train(...)` is `earsmith.train(...)` in that process, and so for each public function.
    """

    def __init__(self, source, folder):
        self._log = folder / "output.log"
        search_path = os.pathsep.join(map(str, [source, ROOT / "tests"]))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "compatibility.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env={**os.environ, "PYTHONPATH": search_path, "HF_HUB_OFFLINE": "1"},
            )
        imported = Path(self._receive())
        assert imported.resolve() == (source / "earsmith" / "__init__.py").resolve()

    def call(self, function, /, *arguments, **options):
        """Call a function of an importable module, or the public function of that name."""
        __tracebackhide__ = True
        self._process.stdin.write(pickle.dumps((function, arguments, options)))
        self._process.stdin.flush()
        result, traceback = self._receive()
        if traceback:
            pytest.fail(traceback)
        return result

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments, **options: self.call(name, *arguments, **options)

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _receive(self):
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            pytest.fail(f"the process ended:\n{self._log.read_text()[-4_000:]}")
        except BaseException:
            # After a timeout, the late answer would be taken for that of the next call.
            self._process.kill()
            raise
