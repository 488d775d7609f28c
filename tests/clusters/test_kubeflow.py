import functools
import json
import os
import shutil
import signal
import socket
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import nbclient
import nbformat
import pytest
import tomli_w
import yaml
from kubelet import TrainJob, make_image, serving
from support import ROOT, SMALL, as_flags, run_cli, shared, state_of, steps_of, wait_until

import earsmith
from earsmith.launch import kubeflow, pod

pytestmark = pytest.mark.slow


@pytest.fixture
def volume(tmp_path):
    return tmp_path / "volume"


@pytest.fixture
def profile(kubectl, volume, tmp_path, monkeypatch):
    """Writes the profile `k`, in the folder that the test submits from."""
    (tmp_path / "submitter").mkdir()
    monkeypatch.chdir(tmp_path / "submitter")
    kubeflow._client.cache_clear()

    def write(**keys):
        keys = {"scheduler": "kubeflow", "mount": str(volume), **keys}
        Path("k.toml").write_text(tomli_w.dumps(keys))

    write()
    return write


@pytest.fixture
def submit(profile, kubectl, kube_server, tmp_path):
    """Runs the command with these arguments, and returns its TrainJob, with no pod yet."""
    image = make_image(tmp_path / "image")
    with ExitStack() as stack:

        def run(*arguments, command="train"):
            name = json.loads(run_cli(command, *arguments, "--on", "k", "--json").stdout)["job"]
            job = TrainJob(kubectl, name, image, tmp_path / name)
            return stack.enter_context(job.machine(kube_server))

        yield run


def is_within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_within, part, whole))
    # A dry run's name has no random suffix.
    is_folder = "/trainjobs/" in str(part) and whole.startswith(part)
    return part == whole or is_folder or str(part).endswith("left out of a dry run)")


def outcome(run):
    found = earsmith.status(run)
    return found["state"], found["exit_status"]


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_the_packed_code_trains_on_two_nodes_with_default_settings(
    submit, corpus, volume, tmp_path
):
    run, site = "runs/$(HOME) 'a'", tmp_path / "site"
    shutil.make_archive(site / "corpus", "gztar", corpus)
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=site)) as port:
        link = f"http://127.0.0.1:{port}/corpus.tar.gz?token=secret"
        arguments = [link, "-o", run, "--nodes", 2, "--image", "example/image:1", "--max-steps", 2]
        planned = yaml.safe_load(run_cli("train", *arguments, "--on", "k", "--dry-run").stdout)
        job = submit(*arguments)
        assert is_within(planned["spec"], job.spec)
        assert "is pending: no pod" in run_cli("status", run).stdout
        first = job.start(0)
        assert earsmith.status(run)["reason"] == "only 1 of its 2 pods exist"
        second = job.start(1)
        assert outcome(run) == ("running", None)
        assert (first.wait(), second.wait()) == (0, 0), first.log + second.log
    assert "secret" not in first.log + second.log
    assert "warning: The report" not in first.log
    assert "<html" in (volume / run / "report.html").read_text()
    assert state_of(volume / run)["state"] == "finished"
    assert [line["ranks"] for line in steps_of(volume / run)] == [2] * 2

    job.report(0)
    job.report(1)
    job.set_condition("Complete")
    log = run_cli("logs", run, "--follow").stdout
    assert log.count("Finished after 2 steps") == 1
    assert "earsmith-progress" not in log
    job.delete_pods()
    found, on_volume = (
        json.loads(run_cli("wait", run, "--json").stdout),
        earsmith.status(volume / run),
    )
    assert found["step"] == 2
    assert all(found[key] == on_volume[key] for key in ("state", "loss", "dev_wer", "dev_cer"))


def test_a_users_error_fails_the_run_at_once_and_outlives_the_pods(submit, kubectl, store, volume):
    job = submit("store", "-o", "run")
    first = job.start(0)
    assert first.wait() == 2
    job.report(0)
    found = json.loads(run_cli("wait", "run", "--json", status=2).stdout)
    assert found["reason"].startswith(f"{volume}/store does not exist. Name a store")

    shutil.copytree(store, volume / "store")
    again = job.start(0)
    assert (again.wait(), again.message, again.log) == (2, first.message, first.log)
    assert not (volume / "run").exists()
    assert (volume / "trainjobs" / job.name / "node-0.log").read_text() == first.log

    job.delete_pods()
    job.set_condition("Failed", "BackoffLimitExceeded")
    assert (outcome("run"), earsmith.status("run")["reason"]) == (("failed", 2), found["reason"])
    assert list(earsmith.logs("run")) == first.log.splitlines()

    successor = submit("store", "-o", "run")
    assert job.name not in kubectl("get", "trainjobs")
    assert outcome("run") == ("pending", None)
    successor.set_condition("Failed", "BackoffLimitExceeded")
    assert earsmith.status("run")["reason"].endswith(f"{volume}/trainjobs/{successor.name}.")
    assert earsmith.cancel("run")["state"] == "failed"
    assert successor.name not in kubectl("get", "trainjobs")


def test_pods_rejoin_after_a_crash_and_an_eviction_and_save_when_cancelled(
    submit, kubectl, store, volume
):
    settings = as_flags(SMALL | {"checkpoint.every_steps": 5, "execution.restarts": 1})
    job = submit(store, "-o", "run", "--nodes", 2, "--max-steps", 100_000, *settings)
    first, second = job.start(0), job.start(1)

    def wait_for_checkpoint_of(number):
        def has_saved():
            assert first.process.poll() is None, first.log
            steps = [line["step"] for line in steps_of(volume / "run") if line["job"] == number]
            return steps and state_of(volume / "run").get("step", 0) >= steps[0]

        wait_until(has_saved, seconds=300)

    wait_for_checkpoint_of(1)
    (command,) = children_of(second.process.pid)
    (rank,) = children_of(command)
    os.kill(rank, signal.SIGKILL)
    wait_for_checkpoint_of(2)
    assert second.process.poll() is None, second.log

    second.process.terminate()
    assert (second.wait(), second.message) == (75, "")
    job.report(1)
    assert earsmith.status("run")["reason"].startswith("node 1: it restarts after exit status 75")
    second = job.start(1)
    wait_for_checkpoint_of(3)
    assert "Rank 1 was killed by SIGKILL" in second.log

    with ThreadPoolExecutor() as pool:
        cancelled = pool.submit(earsmith.cancel, "run")
        try:
            wait_until(lambda: job.name not in kubectl("get", "trainjobs"))
            kubectl("delete", "pod", job.pod(0), job.pod(1), "--wait=false")
            assert outcome("run") == ("running", None)
            first.process.terminate()
            second.process.terminate()
            assert (first.wait(), second.wait()) == (75, 75)
            assert not cancelled.done()
        finally:
            job.delete_pods()
    assert (cancelled.result()["state"], cancelled.result()["reason"]) == (
        "paused",
        "it was cancelled",
    )
    steps = [line["step"] for line in steps_of(volume / "run")]
    assert steps == list(range(1, state_of(volume / "run")["step"] + 1))


def test_one_nodes_error_ends_the_others(submit, store):
    job = submit(store, "-o", "run", "--nodes", 2)
    first = job.start(0)
    job.spec["trainer"]["args"][1] = "/absent"  # As if this node's image lacked the corpus.
    second = job.start(1)
    assert (second.wait(), first.wait()) == (2, 2)
    assert first.message == second.message
    assert "error: /absent does not exist" in first.log


def test_two_pods_label_together(submit, trained, corpus, volume):
    audio = sorted(corpus.rglob("*.wav"))[:12]
    job = submit(trained, *audio, "-o", "out", "--nodes", 2, "--min-confidence", 0, command="label")
    second, first = job.start(1), job.start(0)
    assert (first.wait(), second.wait()) == (0, 0), first.log + second.log
    assert len(list(volume.glob("out/.labelling/worker-*.journal"))) == 2
    assert (volume / "out/train.jsonl").read_text()
    job.report(0)
    job.set_condition("Complete")
    assert (outcome("out"), earsmith.status("out")["fraction"]) == (("finished", 0), 1)


def test_a_profiles_queue_and_tolerations_reach_the_server(profile, submit, kubectl):
    profile(queue="speech", tolerations=["nvidia.com/gpu:NoSchedule", "team=asr"])
    job = submit("speech-commands", "-o", "run")
    stored = json.loads(kubectl("get", "trainjob", job.name, "-o", "json"))
    assert stored["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "speech"}
    (patch,) = job.spec["runtimePatches"]
    (node,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    pod_spec = node["template"]["spec"]["template"]["spec"]
    assert pod_spec["terminationGracePeriodSeconds"] == 300
    assert pod_spec["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "team", "operator": "Equal", "value": "asr"},
    ]
    assert job.spec["trainer"]["image"] == "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"
    job.set_condition("Suspended", "TrainJob is suspended")
    assert earsmith.status("run")["reason"] == "it waits in the queue speech"


def test_trainer_2_2s_image_is_replaced_by_one_whose_pytorch_will_do(profile, submit, kubectl):
    runtime = kubectl("get", "clustertrainingruntime", "torch-distributed", "-o", "json")
    older = runtime.replace("2.13.0-cuda13.0", "2.10.0-cuda12.8").replace(
        "torch-distributed", "old"
    )
    kubectl("create", "-f", "-", given=older)
    profile(runtime="old")
    image = submit("speech-commands", "-o", "run").spec["trainer"]["image"]
    assert image == "pytorch/pytorch:2.11.0-cuda12.8-cudnn9-runtime"


def test_the_server_takes_a_trainjob_with_twice_todays_code(profile, kubectl, monkeypatch):
    doubled = pod._packed_package() * 2
    monkeypatch.setattr(pod, "_packed_package", lambda: doubled)
    name = earsmith.train("speech-commands", "run", on="k")["job"]
    variables = json.loads(kubectl("get", "trainjob", name, "-o", "json"))["spec"]["trainer"]["env"]
    parts = sorted((one["name"], one["value"]) for one in variables if "_CODE_" in one["name"])
    assert "".join(value for _, value in parts) == doubled


def test_a_missing_runtime_and_an_unreachable_cluster_are_named(kubectl, kube_server, tmp_path):
    (tmp_path / "k.toml").write_text('scheduler = "kubeflow"\nruntime = "absent"')
    command = ["train", "speech-commands", "-o", tmp_path / "run", "--on", tmp_path / "k.toml"]
    assert '"absent" not found' in run_cli(*command, status=2).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = yaml.safe_load((kube_server / "kubeconfig").read_text())
        config["clusters"][0]["cluster"] = {
            "server": f"https://127.0.0.1:{closed.getsockname()[1]}"
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        assert (
            "cannot be reached"
            in run_cli(*command, status=2, env={"KUBECONFIG": str(tmp_path / "config")}).stderr
        )


def test_the_notebook_tries_locally_and_submits(kubectl, tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "examples/kubeflow.ipynb", 4)
    notebook.cells = [
        cell for cell in notebook.cells if "follow" not in cell.metadata.get("tags", [])
    ]
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    first.source += f"\nLOCAL_DATA = {str(shared('speech-commands-10'))!r}"
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    nbclient.NotebookClient(
        notebook, timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert "hours an epoch" in json.dumps(notebook.cells[4].outputs)
    job = json.loads(
        kubectl(
            "get",
            "trainjob",
            (tmp_path / "runs/keywords/job/ids").read_text().strip(),
            "-o",
            "json",
        )
    )
    assert job["spec"]["trainer"]["resourcesPerNode"]["limits"] == {"cpu": "2", "memory": "4096Mi"}
