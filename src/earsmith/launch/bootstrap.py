# Runs in each pod: unpack the submitter's earsmith, add the dependencies that the image lacks, run.
import base64
import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata


def is_met(requirement: str) -> bool:
    name, _, minimum = requirement.partition(">=")
    try:
        versions = (metadata.version(name), minimum)
    except metadata.PackageNotFoundError:
        return False
    installed, required = ([int(n) for n in re.findall(r"\d+", version)] for version in versions)
    return installed >= required


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: the image has a Python older than 3.11. Name another with --image.")
    folder = tempfile.mkdtemp(prefix="earsmith-")
    parts = [os.environ.pop(key) for key in sorted(os.environ) if key.startswith("EARSMITH_CODE_")]
    zipfile.ZipFile(io.BytesIO(base64.b64decode("".join(parts)))).extractall(folder)
    missing = [one for one in os.environ["EARSMITH_NEEDS"].split() if not is_met(one)]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--target", folder]
    if missing and subprocess.run(pip + missing).returncode:
        sys.exit(f"error: pip cannot install {missing}. Build an image from containers/Dockerfile.")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, "-P", "-m", "earsmith", *sys.argv[1:]])
