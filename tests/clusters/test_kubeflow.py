import functools
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sysconfig
import threading
import venv
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import nbclient
import nbformat
import pytest
import tomli_w
import yaml
from support import ROOT, SMALL, as_flags, run_cli, shared, state_of, steps_of

pytestmark = pytest.mark.slow


@contextmanager
def serving(handler, tls=None):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def is_within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and is_within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_within, part, whole))
    return part == whole or str(part).endswith("left out of a dry run)")


def as_the_kubelet_expands(text):
    return re.sub(r"\$\$|\$\(\w+\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)


def test_a_trainjob_is_kept_whole_and_its_own_command_trains_on_two_nodes(
    kubectl, corpus, tmp_path
):
    volume, image, submitter, site = (
        tmp_path / name for name in ("volume", "image", "submitter", "site")
    )
    submitter.mkdir()
    venv.create(image)  # It gets the dependencies, and no earsmith.
    packages = next(image.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert subprocess.run(
        [image / "bin/python", "-c", "import earsmith"], capture_output=True
    ).returncode
    shutil.make_archive(site / "corpus", "gztar", corpus)
    (submitter / "k.toml").write_text(
        tomli_w.dumps({"scheduler": "kubeflow", "mount": str(volume)})
    )

    with (
        serving(functools.partial(SimpleHTTPRequestHandler, directory=site)) as port,
        socket.socket() as free,
    ):
        command = [
            "train",
            f"http://127.0.0.1:{port}/corpus.tar.gz?token=secret",
            "-o",
            "runs/$(HOME) 'a'",
        ]
        command += [
            "--on",
            "k",
            "--nodes",
            2,
            "--image",
            "example/image:1",
            "--max-steps",
            5,
            *as_flags(SMALL),
        ]
        planned = yaml.safe_load(run_cli(*command, "--dry-run", cwd=submitter).stdout)
        name = json.loads(run_cli(*command, "--json", cwd=submitter).stdout)["job"]
        spec = json.loads(kubectl("get", "trainjob", name, "-o", "json"))["spec"]
        assert is_within(planned["spec"], spec)
        free.bind(("127.0.0.1", 0))
        controller = {"PET_NNODES": "2", "PET_NPROC_PER_NODE": "1", "PET_MASTER_ADDR": "127.0.0.1"}
        controller["PET_MASTER_PORT"] = str(free.getsockname()[1])
        free.close()
        trainer = spec["trainer"]
        env = {one["name"]: as_the_kubelet_expands(one["value"]) for one in trainer["env"]}
        env |= controller | {
            "PATH": f"{image}/bin",
            "TMPDIR": str(tmp_path),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        words = [as_the_kubelet_expands(word) for word in trainer["command"] + trainer["args"]]
        pods = [
            subprocess.Popen(
                words,
                env=env | {"PET_NODE_RANK": rank},
                cwd=image,
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank in "01"
        ]
        log = "".join(pod.communicate(timeout=200)[1] for pod in pods)
    assert [pod.returncode for pod in pods] == [0, 0], log
    assert "secret" not in log
    assert state_of(volume / "runs/$(HOME) 'a'")["state"] == "finished"
    assert [line["ranks"] for line in steps_of(volume / "runs/$(HOME) 'a'")] == [2] * 5


def test_status_logs_wait_and_cancel_work_through_the_api(kubectl, kube_server, tmp_path):
    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"step 1,200  epoch 3.0  loss 0.512  dev WER 25.0%, CER 9.0%\n")

    def set_status(kind, status):
        kubectl(
            "patch",
            kind,
            name,
            "--subresource=status",
            "--type=merge",
            "-p",
            json.dumps({"status": status}),
        )

    name = json.loads(
        run_cli("train", "speech-commands", "-o", tmp_path, "--on", "kubeflow", "--json").stdout
    )["job"]
    assert "is pending: no pod" in run_cli("status", tmp_path).stdout
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kube_server / "run/tls.crt", kube_server / "run/tls.key")
    with serving(Kubelet, tls) as port:
        labels = {
            "jobset.sigs.k8s.io/jobset-name": name,
            "jobset.sigs.k8s.io/replicatedjob-name": "node",
        }
        pod = {"nodeName": name, "containers": [{"name": "node", "image": "x"}]}
        for kind, spec in (("Node", {}), ("Pod", pod)):
            made = {
                "apiVersion": "v1",
                "kind": kind,
                "metadata": {"name": name, "labels": labels},
                "spec": spec,
            }
            kubectl("create", "-f", "-", given=json.dumps(made))
        address = [{"type": "InternalIP", "address": "127.0.0.1"}]
        set_status(
            "node", {"addresses": address, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
        )
        set_status("pod", {"phase": "Running"})
        found = json.loads(run_cli("status", tmp_path, "--json").stdout)
        assert (found["state"], found["step"], found["dev_wer"]) == ("running", 1200, 0.25)
        done = {"type": "Complete", "status": "True", "reason": "Done", "message": ""}
        set_status(
            "trainjob", {"conditions": [done | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
        )
        assert run_cli("logs", tmp_path, "--follow").stdout.count("step 1,200") == 1
        run_cli("wait", tmp_path)
    again = json.loads(
        run_cli("train", "speech-commands", "-o", tmp_path, "--on", "kubeflow", "--json").stdout
    )
    assert "is paused" in run_cli("cancel", tmp_path).stdout
    assert again["job"] not in kubectl("get", "trainjobs")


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
