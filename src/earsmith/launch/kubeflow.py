"""Kubeflow Trainer v2. The submitter sees only the API: the TrainJob's state, and its logs."""

import json
import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from earsmith.console import warn
from earsmith.errors import UserError, require_extra
from earsmith.files import JsonObject
from earsmith.launch import pod
from earsmith.launch.scheduler import JobState, Submission
from earsmith.launch.scripts import job_name
from earsmith.runs.chain import JobChain

GROUP, VERSION, NODE_NAME = "trainer.kubeflow.org", "v1alpha1", "node"
REQUEST_TIMEOUT_SECONDS = 20
_Pod = Any  # kubernetes.client.V1Pod, which has no type annotations.


def manifest(submission: Submission, name: str) -> JsonObject:
    cluster = submission.cluster
    resources = {"cpu": str(cluster.cores), "memory": f"{cluster.megabytes}Mi"}
    resources |= {"nvidia.com/gpu": str(cluster.gpus_per_node)} if cluster.gpus_per_node else {}
    mounts = [
        {"name": "data", "mountPath": cluster.mount},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    pod_spec = {
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": cluster.volume}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
        "containers": [{"name": NODE_NAME, "volumeMounts": mounts}],
    }
    jobs = [{"name": NODE_NAME, "template": {"spec": {"template": {"spec": pod_spec}}}}]
    trainer = {
        **({"image": cluster.image} if cluster.image else {}),
        "numNodes": cluster.nodes,
        "resourcesPerNode": {"requests": resources, "limits": dict(resources)},
        "command": list(map(_escape, pod.command(submission))),
        "args": list(map(_escape, submission.arguments)),
        "env": [{"name": k, "value": _escape(v)} for k, v in pod.environment(submission).items()],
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

    job = manifest(submission, job_name(submission.run))
    for variable in job["spec"]["trainer"]["env"]:
        if variable["name"].startswith(pod.CODE_PREFIX):
            variable["value"] = "(earsmith's own code, left out of a dry run)"
    return yaml.dump(job, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


def submit(submission: Submission, chain: JobChain) -> str:
    cluster = submission.cluster
    client = _client(cluster.namespace, cluster.context)
    from kubeflow.trainer import CustomTrainerContainer, options

    name = f"{job_name(submission.run)}-{secrets.token_hex(3)}"
    spec = manifest(submission, name)["spec"]
    trainer = spec["trainer"]
    fix = (
        f"`kubectl get clustertrainingruntimes` must list {cluster.runtime}. If it does not, "
        "install Kubeflow Trainer 2.2 or newer with its runtimes, or name another runtime in a "
        "profile."
    )
    with _api_errors(fix):
        runtime = client.get_runtime(cluster.runtime)
    _check_volume(client, cluster.volume, cluster.nodes)
    container = CustomTrainerContainer(
        image=cluster.image or runtime.trainer.image,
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
    with _api_errors("Mend what the server names, in the flags or the profile."):
        client.train(runtime=runtime, trainer=container, options=job_options)
    chain.begin(
        {"scheduler": "kubeflow", "namespace": client.backend.namespace, "context": cluster.context}
    )
    return name


def jobs(chain: JobChain) -> list[JobState]:
    """Read each TrainJob directly.

    The SDK's `get_job` reports a running job as Created once the job has any condition.
    """
    backend, states = _backend(chain), []
    for name in chain.ids():
        job = None
        with _api_errors("", ignore_missing=True):
            job = backend.custom_api.get_namespaced_custom_object(
                GROUP,
                VERSION,
                backend.namespace,
                "trainjobs",
                name,
                _request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
        if job:
            states.append(_job_state(name, job, _newest_pods(backend, name)))
    return states


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    """Deleting a pod sends it SIGTERM, on which the run saves a checkpoint."""
    for name in ids:
        with _api_errors("", ignore_missing=True):
            _backend(chain).delete_job(name)


def remote_log(chain: JobChain, last: int | None) -> Iterator[str]:
    backend = _backend(chain)
    for name in chain.ids():
        first_pod = _newest_pods(backend, name).get("0")
        if first_pod and first_pod.status.phase != "Pending":
            with _api_errors(
                "The pod's node may be down: see `kubectl get pods`.", ignore_missing=True
            ):
                response = backend.core_api.read_namespaced_pod_log(
                    first_pod.metadata.name,
                    backend.namespace,
                    container=NODE_NAME,
                    tail_lines=last,
                    _preload_content=False,
                    _request_timeout=REQUEST_TIMEOUT_SECONDS,
                )
                yield from response.data.decode(errors="replace").splitlines()


def _job_state(name: str, job: JsonObject, pods: dict[str, _Pod]) -> JobState:
    true_conditions = [
        c for c in job.get("status", {}).get("conditions", []) if c["status"] == "True"
    ]
    for condition in true_conditions:
        if state := {"Complete": "finished", "Failed": "failed"}.get(condition["type"]):
            return JobState(name, state, condition.get("message", ""))
    if pods and all(one.status.phase != "Pending" for one in pods.values()):
        return JobState(name, "running")
    reasons = [condition.get("message") for condition in true_conditions]
    for status in (one.status for one in pods.values()):
        reasons += [c.message for c in status.conditions or () if c.status == "False"]
        waiting = (c.state.waiting for c in status.container_statuses or () if c.state.waiting)
        reasons += [state.message or state.reason for state in waiting]
    return JobState(
        name, "pending", next(filter(None, reversed(reasons)), "no pod has started yet")
    )


def _newest_pods(backend: Any, name: str) -> dict[str, _Pod]:
    """The newest pod of each node, by the node's index."""
    labels = (
        f"jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name={NODE_NAME}"
    )
    with _api_errors(""):
        pods = backend.core_api.list_namespaced_pod(
            backend.namespace, label_selector=labels, _request_timeout=REQUEST_TIMEOUT_SECONDS
        ).items
    return {
        one.metadata.labels.get("batch.kubernetes.io/job-completion-index", "0"): one
        for one in sorted(pods, key=lambda one: one.metadata.creation_timestamp)
    }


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
def _api_errors(fix: str, *, ignore_missing: bool = False) -> Iterator[None]:
    """Turn a failed call to the cluster into a `UserError` that ends with `fix`."""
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
        if status == 404 and ignore_missing:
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
