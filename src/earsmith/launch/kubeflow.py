"""Kubeflow Trainer v2. The submitter sees only the API: the TrainJob's state, and its logs."""

import json
import logging
import posixpath
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from earsmith.console import note, warn
from earsmith.errors import UserError, require_extra
from earsmith.files import JsonObject, write_text
from earsmith.launch import pod
from earsmith.launch.dependencies import image_in_place_of
from earsmith.launch.kubeflow_state import (
    NODE_NAME,
    QUEUE_LABEL,
    Pod,
    ending_of,
    is_terminating,
    state_before_end,
)
from earsmith.launch.rejoining import TERMINATION_GRACE_SECONDS
from earsmith.launch.scheduler import JobState, Submission
from earsmith.launch.scripts import job_name
from earsmith.runs.chain import JobChain

GROUP, VERSION = "trainer.kubeflow.org", "v1alpha1"
REQUEST_TIMEOUT_SECONDS = 20
# Kubernetes deletes a TrainJob's JobSet, then its Job, and only then its pods.
CASCADE_SECONDS = 10.0


def manifest(submission: Submission, name: str) -> JsonObject:
    cluster = submission.cluster
    resources = {"cpu": str(cluster.cores), "memory": f"{cluster.megabytes}Mi"}
    resources |= {"nvidia.com/gpu": str(cluster.gpus_per_node)} if cluster.gpus_per_node else {}
    mounts = [
        {"name": "data", "mountPath": cluster.mount},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    pod_spec: JsonObject = {
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": cluster.volume}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
        "containers": [{"name": NODE_NAME, "volumeMounts": mounts}],
        "terminationGracePeriodSeconds": TERMINATION_GRACE_SECONDS,
    }
    if cluster.tolerations:  # The list replaces the runtime's, so an empty one is left out.
        pod_spec["tolerations"] = list(map(_toleration, cluster.tolerations))
    variables = {
        "EARSMITH_JOB_FOLDER": posixpath.join(cluster.mount, "trainjobs", name),
        "EARSMITH_MESSAGE": "/dev/termination-log",
        **pod.environment(submission),
    }
    jobs = [{"name": NODE_NAME, "template": {"spec": {"template": {"spec": pod_spec}}}}]
    trainer = {
        **({"image": cluster.image} if cluster.image else {}),
        "numNodes": cluster.nodes,
        "resourcesPerNode": {"requests": resources, "limits": dict(resources)},
        "command": list(map(_escape, pod.command(submission))),
        "args": list(map(_escape, submission.arguments)),
        "env": [{"name": k, "value": _escape(v)} for k, v in variables.items()],
    }
    patch = {
        "manager": f"{GROUP}/kubeflow-sdk",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
    }
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TrainJob",
        "metadata": {
            "name": name,
            **({"namespace": cluster.namespace} if cluster.namespace else {}),
            **({"labels": {QUEUE_LABEL: cluster.queue}} if cluster.queue else {}),
        },
        "spec": {
            "runtimeRef": {"name": cluster.runtime},
            "trainer": trainer,
            "runtimePatches": [patch],
        },
    }


def render(submission: Submission) -> str:
    require_extra("kubeflow", "kubeflow", "Kubeflow")
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    job = manifest(submission, job_name(submission.run.path))
    for variable in job["spec"]["trainer"]["env"]:
        if variable["name"].startswith(pod.CODE_PREFIX):
            variable["value"] = "(earsmith's own code, left out of a dry run)"
    return yaml.dump(job, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


def submit(submission: Submission, chain: JobChain) -> str:
    cluster = submission.cluster
    client = _client(cluster.namespace, cluster.context)
    from kubeflow.trainer import CustomTrainerContainer, options

    name = f"{job_name(submission.run.path)}-{secrets.token_hex(3)}"
    job = manifest(submission, name)
    spec, trainer = job["spec"], job["spec"]["trainer"]
    fix = (
        f"`kubectl get clustertrainingruntimes` must list {cluster.runtime}. If it does not, "
        "install Kubeflow Trainer 2.2 or newer with its runtimes, or name another runtime in a "
        "profile."
    )
    with _api_errors(fix):
        runtime = client.get_runtime(cluster.runtime)
    _check_volume(client, cluster.volume, cluster.nodes)
    image = cluster.image or image_in_place_of(runtime.trainer.image)
    if image not in (cluster.image, runtime.trainer.image):
        note(f"The PyTorch in {runtime.trainer.image} is too old, so the pods run {image}.")
    if chain.record().get("scheduler") == "kubeflow":
        _remove_if_restarting(chain)
    container = CustomTrainerContainer(
        image=image,
        num_nodes=cluster.nodes,
        resources_per_node=trainer["resourcesPerNode"]["limits"],
        env={variable["name"]: variable["value"] for variable in trainer["env"]},
    )
    patch = options.RuntimePatch(spec["runtimePatches"][0]["trainingRuntimeSpec"])
    job_options = [
        options.Name(name),
        options.TrainerCommand(trainer["command"]),
        options.TrainerArgs(trainer["args"]),
        patch,
    ]
    if labels := job["metadata"].get("labels"):
        job_options.append(options.Labels(labels))
    with _api_errors("Mend what the server names, in the flags or the profile."):
        client.train(runtime=runtime, trainer=container, options=job_options)
    chain.begin(
        {"scheduler": "kubeflow", "namespace": client.backend.namespace, "context": cluster.context}
    )
    return name


def jobs(chain: JobChain) -> list[JobState]:
    """A run's ending and its log are copied to `chain`, since its pods may soon be deleted."""
    backend, states = _backend(chain), []
    for name in chain.ids():
        job, pods = _train_job(backend, name), _newest_pods(backend, name)
        if not job:
            if any(map(is_terminating, pods.values())):
                states.append(JobState(name, "running", "its pods are ending"))
        elif ending := chain.ending() or ending_of(job, pods):
            if not chain.ending():
                with suppress(UserError):
                    _whole_log(chain, name)
                chain.end(**ending)
            states.append(JobState(name, ending["state"], ending["reason"]))
        else:
            states.append(state_before_end(job, pods))
    return states


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    """Deleting a pod sends it SIGTERM, on which the run saves a checkpoint."""
    backend = _backend(chain)
    for name in ids:
        with suppress(UserError):
            _whole_log(chain, name)
        with _api_errors("", ignore=[404]):
            backend.delete_job(name)
        deadline = time.monotonic() + CASCADE_SECONDS
        while time.monotonic() < deadline and any(
            one.status.phase == "Running" and not one.metadata.deletion_timestamp
            for one in _newest_pods(backend, name).values()
        ):
            time.sleep(0.5)


def remote_log(chain: JobChain, last: int | None) -> Iterator[str]:
    """Node 0's log, or once that pod is gone, the copy that was last made of it."""
    for name in chain.ids():
        if last is None:
            yield from _whole_log(chain, name).splitlines()
        else:
            saved = _saved_log(chain, name)
            # The machine of a run that has ended may be gone, so its pod is not asked again.
            is_final = saved and chain.ending()
            text = saved if is_final else _pod_log(_backend(chain), name, last) or saved
            yield from text.splitlines()[-last:]


def _whole_log(chain: JobChain, name: str) -> str:
    """A container that has just restarted may not yet have repeated all of the saved log."""
    saved, text = _saved_log(chain, name), _pod_log(_backend(chain), name, None)
    if saved.startswith(text):
        return saved
    with suppress(OSError):
        write_text(chain.path / f"{name}.log", text)
    return text


def _saved_log(chain: JobChain, name: str) -> str:
    with suppress(OSError):
        return (chain.path / f"{name}.log").read_bytes().decode(errors="replace")
    return ""


def _pod_log(backend: Any, name: str, last: int | None) -> str:
    first_pod = _newest_pods(backend, name).get(0)
    if first_pod and first_pod.status.phase != "Pending":
        fix = "The pod's node may be down: see `kubectl get pods`."
        # The kubelet answers 400 for a container that is between restarts or was evicted.
        with _api_errors(fix, ignore=[400, 404]):
            response = backend.core_api.read_namespaced_pod_log(
                first_pod.metadata.name,
                backend.namespace,
                container=NODE_NAME,
                tail_lines=last,
                _preload_content=False,
                _request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
            return str(response.data.decode(errors="replace"))
    return ""


def _train_job(backend: Any, name: str) -> JsonObject | None:
    """The SDK's `get_job` would report a running job as Created once it has any condition."""
    with _api_errors("", ignore=[404]):
        job: JsonObject = backend.custom_api.get_namespaced_custom_object(
            GROUP,
            VERSION,
            backend.namespace,
            "trainjobs",
            name,
            _request_timeout=REQUEST_TIMEOUT_SECONDS,
        )
        return job
    return None


def _remove_if_restarting(chain: JobChain) -> None:
    """The run's last TrainJob keeps its GPUs after a failure, until Kubernetes gives up on it."""
    remove(chain, [job.id for job in jobs(chain) if job.state in ("failed", "paused")])


def _newest_pods(backend: Any, name: str) -> dict[int, Pod]:
    """The newest pod of each node, by the node's index."""
    labels = (
        f"jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name={NODE_NAME}"
    )
    with _api_errors(""):
        pods = backend.core_api.list_namespaced_pod(
            backend.namespace, label_selector=labels, _request_timeout=REQUEST_TIMEOUT_SECONDS
        ).items
    newest = {
        int(one.metadata.labels.get("batch.kubernetes.io/job-completion-index", 0)): one
        for one in sorted(pods, key=lambda one: one.metadata.creation_timestamp)
    }
    return dict(sorted(newest.items()))


def _toleration(taint: str) -> JsonObject:
    """From a taint as kubectl writes it: KEY=VALUE:EFFECT. A part that is left out matches any."""
    selector, _, effect = taint.partition(":")
    key, _, value = selector.partition("=")
    toleration = {"key": key, "operator": "Equal" if value else "Exists"}
    return toleration | ({"value": value} if value else {}) | ({"effect": effect} if effect else {})


def _check_volume(client: Any, name: str, nodes: int) -> None:
    from kubernetes.client import ApiException

    try:
        claim = client.backend.core_api.read_namespaced_persistent_volume_claim(
            name, client.backend.namespace
        )
    except ApiException as error:
        if error.status == 404:
            warn(
                f"There is no PersistentVolumeClaim {name}, so the pods will wait for it. "
                f"Name yours with --volume."
            )
        return
    if nodes > 1 and "ReadWriteMany" not in claim.spec.access_modes:
        warn(f"The volume {name} is not ReadWriteMany, so pods on other machines cannot mount it.")


def _backend(chain: JobChain) -> Any:
    record = chain.record()
    return _client(record["namespace"], record["context"]).backend


@cache
def _client(namespace: str | None, context: str | None) -> Any:
    require_extra("kubeflow", "kubeflow", "Kubeflow")
    from kubeflow.trainer import KubernetesBackendConfig, TrainerClient

    for name in ("kubeflow", "urllib3"):  # They log every retry, but only the outcome matters.
        logging.getLogger(name).setLevel(logging.ERROR)
    with _api_errors(
        "Point KUBECONFIG at the cluster's configuration, and try `kubectl get trainjobs`."
    ):
        return TrainerClient(KubernetesBackendConfig(namespace=namespace, context=context))


@contextmanager
def _api_errors(fix: str, *, ignore: Sequence[int] = ()) -> Iterator[None]:
    """Turn a failed call to the cluster into a `UserError` that ends with `fix`.

    An answer with one of the HTTP statuses in `ignore` only ends the block.
    """
    try:
        yield
    except Exception as error:  # The SDK, the client and urllib3 share no base class.
        cause: Any = error.__cause__ or error
        if not (status := getattr(cause, "status", None)):
            raise UserError(
                f"The Kubernetes cluster cannot be reached: "
                f"{str(cause).strip().partition(chr(10))[0]}\n"
                "Check KUBECONFIG and your network: `kubectl get trainjobs` must work."
            ) from None
        if status in ignore:
            return
        try:
            message = json.loads(cause.body)["message"]
        except (ValueError, TypeError, KeyError):
            message = str(cause.body or cause.reason).strip()
        fix = "Log in again, or ask for the right to do this." if status in (401, 403) else fix
        raise UserError(f"Kubernetes answered {status}: {message}\n{fix}".strip()) from None


def _escape(text: str) -> str:
    """Escape text for Kubernetes, which expands $(NAME) in commands and variables, and $$ to $."""
    return re.sub(r"\$(?=[$(])", "$$", text)
