"""What a Kubeflow pod runs. The submitter's earsmith is zipped into the pod's environment."""

import base64
import io
import re
import zipfile
from importlib import metadata
from pathlib import Path

from earsmith.launch.scheduler import PACKAGE_FOLDER, Submission

CODE_PREFIX = "EARSMITH_CODE_"
_PART_CHARACTERS = 100_000  # Linux limits one environment variable to 128 kB.


def command(submission: Submission) -> list[str]:
    return [
        submission.cluster.python or "python3",
        "-c",
        Path(__file__).with_name("bootstrap.py").read_text(),
    ]


def environment(submission: Submission) -> dict[str, str]:
    """The pod's variables, including the code and the requirements that `bootstrap.py` reads."""
    cluster, code = submission.cluster, _zipped_package()
    extras = ["", "train", *["pretrained"] * submission.needs_transformers]
    requirements = (line.partition(";") for line in metadata.requires("earsmith") or ())
    needed = {
        name.strip(): None
        for name, _, marker in requirements
        if "".join(re.findall(r"['\"](\w+)", marker)) in extras
    }
    parts = (
        code[start : start + _PART_CHARACTERS] for start in range(0, len(code), _PART_CHARACTERS)
    )
    return {
        "EARSMITH_JOB": "kubeflow",
        "EARSMITH_NODES": str(cluster.nodes),
        "EARSMITH_GPUS": str(cluster.gpus_per_node),
        "EARSMITH_NEEDS": " ".join(needed),
        **submission.environment,
        **{name: str(value) for name, value in cluster.environment.items()},
        **{f"{CODE_PREFIX}{number}": part for number, part in enumerate(parts)},
    }


def _zipped_package() -> str:
    root, packed = PACKAGE_FOLDER, io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(root.rglob("*.py")):
            member = zipfile.ZipInfo(str(path.relative_to(root.parent)))
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED, 9)
    return base64.b64encode(packed.getvalue()).decode()
