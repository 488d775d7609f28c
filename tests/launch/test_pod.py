"""What a pod is given and what its container does, with no API server."""

import base64
import io
import json
import lzma
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from kubelet import Container, make_image
from support import ROOT, wait_until

import earsmith
from earsmith.launch import dependencies, kubeflow, pod, submitting
from earsmith.launch.request import TrainRequest
from earsmith.launch.scheduler import PACKAGE_FOLDER
from earsmith.settings.cluster import Cluster, cluster_named
from earsmith.settings.run import Settings

ETCD_REQUEST_BYTES = 1_572_864


def manifest_for(mount="/mnt/earsmith", overrides=None):
    request = TrainRequest(
        data=["absent"], output="run", overrides=overrides or {}, trial=False, started=0
    )
    cluster = Cluster(scheduler="kubeflow", mount=str(mount))
    return kubeflow.manifest(submitting._for_pods(request, cluster), "job")


def container_for(folder, image, **environment):
    trainer = manifest_for(folder / "volume")["spec"]["trainer"]
    return Container(trainer, image, folder / "container", environment)


def write_wheel(folder, name, version, *requires):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(
            f"{info}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {one}" for one in requires)])
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_every_file_that_a_pod_may_use_is_packed():
    archive = zipfile.ZipFile(io.BytesIO(lzma.decompress(base64.b64decode(pod._packed_package()))))
    wanted = [path for kind in ("py", "j2") for path in PACKAGE_FOLDER.rglob(f"*.{kind}")]
    unused = [
        PACKAGE_FOLDER / name
        for name in ("aligning", "benchmark", "comparing", "serving", "synthesis")
    ]
    wanted = [path for path in wanted if not any(map(path.is_relative_to, unused))]
    assert PACKAGE_FOLDER / "release/templates/report.html.j2" in wanted
    for path in wanted:
        assert archive.read(str(path.relative_to(PACKAGE_FOLDER.parent))) == path.read_bytes()
    assert not [name for name in archive.namelist() if name.endswith(".pyc")]


def test_a_trainjob_with_every_setting_is_well_within_kubernetes_limits():
    job = manifest_for(overrides=Settings().model_dump(mode="json", exclude_none=True))
    trainer = job["spec"]["trainer"]
    assert len(json.dumps(job)) < ETCD_REQUEST_BYTES / 2
    assert max(len(trainer["args"]), len(trainer["env"])) <= 128  # From the TrainJob's schema.
    assert max(len(one["value"]) for one in trainer["env"]) < 128 * 1024


def test_a_pod_is_asked_for_all_that_training_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = set(map(dependencies.name_of, dependencies.requirements_for(["train"])))
    assert names == {*map(dependencies.name_of, project["dependencies"]), "torch", "matplotlib"}


@pytest.mark.parametrize(
    ("version", "requirement", "is_met"),
    [
        ("2.10.0+cu128", "torch>=2.11", False),
        ("2.11.0+cu128", "torch>=2.11", True),
        ("2026.9.0", "fsspec[http]<2030,>=2024.10", True),
        ("2024.9.0", "fsspec>=2024.10", False),
        ("1.0", "fsspec", True),
        (None, "fsspec", False),
    ],
)
def test_versions_are_compared_as_numbers(version, requirement, is_met):
    assert dependencies.is_new_enough(version, requirement) == is_met
    assert dependencies.name_of(requirement) in ("torch", "fsspec")


@pytest.mark.parametrize(
    "image", [dependencies.PYTORCH_IMAGE, "site.example/pytorch/pytorch:2.10.0-x", "rocm/pytorch:1"]
)
def test_an_image_that_will_do_or_is_the_sites_own_is_kept(image):
    assert dependencies.image_in_place_of(image) == image


def test_a_taint_that_kubectl_would_refuse_is_named(tmp_path):
    (tmp_path / "k.toml").write_text('scheduler = "kubeflow"\ntolerations = ["gpu:Never"]')
    with pytest.raises(earsmith.UserError, match="write a taint as kubectl does"):
        cluster_named(str(tmp_path / "k.toml"), {})


@pytest.mark.slow
def test_a_package_that_depends_on_pytorch_is_added_without_a_second_pytorch(tmp_path):
    write_wheel(tmp_path / "wheels", "adapters", "1.0", "torch")
    image = make_image(tmp_path / "image")
    container = container_for(
        tmp_path,
        image,
        EARSMITH_NEEDS="adapters>=1 torch>=2.11",
        PIP_CONFIG_FILE="/dev/null",
        PIP_NO_INDEX="1",
        PIP_FIND_LINKS=str(tmp_path / "wheels"),
    )
    assert container.wait() == 2
    assert "absent does not exist" in container.message, container.log
    added = tmp_path.glob("container/earsmith-packages-*/lib/*/site-packages/*.dist-info")
    assert [path.name for path in added] == ["adapters-1.0.dist-info"]
    assert not list(image.rglob("adapters*"))
    assert not list(Path(sysconfig.get_path("purelib")).glob("adapters*"))


def test_an_image_with_no_packages_and_no_pip_is_named(tmp_path):
    container = container_for(tmp_path, make_image(tmp_path / "image", with_dependencies=False))
    assert container.wait() == 2
    assert container.message.startswith("pip cannot install av>=")
    assert "warning: Each pod downloads PyTorch" in container.log


def test_a_signal_while_installing_is_no_failure(tmp_path):
    image = make_image(tmp_path / "image", with_dependencies=False)
    slow_pip = "import sys, time; print('pip began', file=sys.stderr); time.sleep(200)"
    (next(image.glob("lib/*/site-packages")) / "pip.py").write_text(slow_pip)
    container = container_for(tmp_path, image)
    try:
        wait_until(lambda: "pip began" in container.log)
        container.process.terminate()
        assert (container.wait(), container.message) == (75, "")
    finally:
        container.kill()
    assert not (tmp_path / "volume/trainjobs/job/ended").exists()
