"""Which build of PyTorch suits a driver and a GPU.

The figures are from NVIDIA's table of minor version compatibility, and from the CUDA support
matrix of PyTorch 2.11 to 2.14.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from earsmith.machine.facts import Gpu

OLDEST_TORCH = (2, 11)
# The oldest driver that runs a build, by the build's major version of CUDA.
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


@dataclass(frozen=True)
class _Build:
    tag: str
    oldest_driver: int
    oldest_gpu: tuple[int, int]
    newest_gpu: tuple[int, int]


# In order of preference. The CUDA 12.8 builds ended with PyTorch 2.11, and are listed because they
# run Blackwell GPUs on driver 570.
_BUILDS = (
    _Build("cu130", OLDEST_DRIVER[13], (7, 5), (99, 9)),
    _Build("cu126", OLDEST_DRIVER[12], (5, 0), (9, 9)),
    _Build("cu128", OLDEST_DRIVER[12], (7, 5), (12, 9)),
)


def version_numbers(version: str) -> tuple[int, ...]:
    """(major, minor), or an empty tuple if the version is unknown."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def oldest_driver(cuda: str) -> int | None:
    return OLDEST_DRIVER.get(version_numbers(cuda)[0]) if cuda else None


def has_code_for(gpu: Gpu, architectures: Sequence[str]) -> bool:
    """Whether a build for these architectures runs on the GPU; true if either is unknown.

    Machine code (sm_XY) runs on later GPUs of its generation, and PTX (compute_XY) on all later.
    """
    if gpu.capability is None or not architectures:
        return True
    for name in architectures:
        if match := re.match(r"(sm|compute)_(\d+)(\d)", name):
            target = (int(match[2]), int(match[3]))
            if target <= gpu.capability and (
                match[1] == "compute" or target[0] == gpu.capability[0]
            ):
                return True
    return False


def how_to_install(driver_version: str, gpus: Sequence[Gpu]) -> str:
    """A sentence that ends with the command for a build that runs on this driver and these GPUs."""
    capabilities = [gpu.capability for gpu in gpus if gpu.capability]
    fitting = [
        build
        for build in _BUILDS
        if all(build.oldest_gpu <= capability <= build.newest_gpu for capability in capabilities)
    ]
    if not fitting:
        return "No current build of PyTorch supports this hardware: use a newer GPU."
    driver = version_numbers(driver_version)
    for build in fitting:
        if not driver or driver[0] >= build.oldest_driver:
            return f"Run: {_pip_command(build)}"
    best = min(fitting, key=lambda build: build.oldest_driver)
    oldest = best.oldest_driver
    return f"Have the driver updated to {oldest} or newer, then run: {_pip_command(best)}"


def _pip_command(build: _Build) -> str:
    return (
        f'pip install --force-reinstall "torch>={OLDEST_TORCH[0]}.{OLDEST_TORCH[1]}" '
        f"--index-url https://download.pytorch.org/whl/{build.tag}"
    )
