"""What a Kubeflow pod is given. The submitter's earsmith is packed into the pod's environment."""

import base64
import io
import lzma
import zipfile
from pathlib import Path

from earsmith.launch.dependencies import requirements_for
from earsmith.launch.scheduler import PACKAGE_FOLDER, Submission

CODE_PREFIX = "EARSMITH_CODE_"
_PART_CHARACTERS = 100_000  # Linux limits one environment variable to 128 kB.
# A pod runs `train` or `label`, and the import layers keep both from using these.
_UNUSED_PACKAGES = ("aligning", "benchmark", "comparing", "serving", "synthesis")


def command(submission: Submission) -> list[str]:
    return [
        submission.cluster.python or "python3",
        "-c",
        Path(__file__).with_name("bootstrap.py").read_text(),
    ]


def environment(submission: Submission) -> dict[str, str]:
    """The pod's variables, which include earsmith's code and its requirements."""
    cluster, code = submission.cluster, _packed_package()
    parts = (
        code[start : start + _PART_CHARACTERS] for start in range(0, len(code), _PART_CHARACTERS)
    )
    return {
        "EARSMITH_JOB": "kubeflow",
        "EARSMITH_NODES": str(cluster.nodes),
        "EARSMITH_GPUS": str(cluster.gpus_per_node),
        "EARSMITH_NEEDS": " ".join(requirements_for(["train", *submission.extras])),
        **submission.environment,
        **{name: str(value) for name, value in cluster.environment.items()},
        **{f"{CODE_PREFIX}{number:02}": part for number, part in enumerate(parts)},
    }


def _packed_package() -> str:
    """The package's files, as text. A whole TrainJob must fit in etcd's 1.5 MiB.

    The archive is compressed as one stream, which takes 40% less room than file by file.
    """
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(PACKAGE_FOLDER.rglob("*")):
            name = path.relative_to(PACKAGE_FOLDER.parent)
            is_stray = any(part == "__pycache__" or part.startswith(".") for part in name.parts)
            if path.is_file() and not is_stray and name.parts[1] not in _UNUSED_PACKAGES:
                archive.writestr(zipfile.ZipInfo(str(name)), path.read_bytes())
    return base64.b64encode(lzma.compress(packed.getvalue())).decode()
