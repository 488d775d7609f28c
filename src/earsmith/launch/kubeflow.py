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
from earsmith.launch import pod
from earsmith.launch.scheduler import JobState, Submission
from earsmith.launch.scripts import job_name
from earsmith.runs.chain import JobChain

GROUP, VERSION, NODE = "trainer.kubeflow.org", "v1alpha1", "node"
REQUEST_SECONDS = 20


def manifest(submission: Submission, name: str) -> dict[str, Any]:
    cluster = submission.cluster
    resources = {"cpu": str(cluster.cores), "memory": f"{cluster.megabytes}Mi"}
    resources |= {"nvidia.com/gpu": str(cluster.gpus_per_node)} if cluster.gpus_per_node else {}
    mounts = [
        {"name": "data", "mountPath": cluster.mount},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    pods = {
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": cluster.volume}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
        "containers": [{"name": NODE, "volumeMounts": mounts}],
    }
    jobs = [{"name": NODE, "template": {"spec": {"template": {"spec": pods}}}}]
    trainer = {
        **({"image": cluster.image} if cluster.image else {}),
        "numNodes": cluster.nodes,
        "resourcesPerNode": {"requests": resources, "limits": dict(resources)},
        "command": list(map(_literal, pod.command(submission))),
        "args": list(map(_literal, submission.arguments)),
        "env": [{"name": k, "value": _literal(v)} for k, v in pod.environment(submission).items()],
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
        f"`kubectl get clustertrainingruntimes` must list {cluster.runtime}. If it does "
        f"not, install "
        "Kubeflow Trainer 2.2 or newer with its runtimes, or name another runtime in a profile."
    )
    with _asking(fix):
        runtime = client.get_runtime(cluster.runtime)
    _check_volume(client, cluster.volume, cluster.nodes)
    container = CustomTrainerContainer(
        image=cluster.image or runtime.trainer.image,
        num_nodes=cluster.nodes,
        resources_per_node=trainer["resourcesPerNode"]["limits"],
        env={variable["name"]: variable["value"] for variable in trainer["env"]},
    )
    patch = options.RuntimePatch(spec["runtimePatches"][0]["trainingRuntimeSpec"])
    chosen = [
        options.Name(name),
        options.TrainerCommand(trainer["command"]),
        options.TrainerArgs(trainer["args"]),
        patch,
    ]
    with _asking("Mend what the server names, in the flags or the profile."):
        client.train(runtime=runtime, trainer=container, options=chosen)
    chain.begin(
        {"scheduler": "kubeflow", "namespace": client.backend.namespace, "context": cluster.context}
    )
    return name


def jobs(chain: JobChain) -> list[JobState]:
    """The SDK's own `get_job` calls a running job Created once it has any condition."""
    backend, found = _backend(chain), []
    for name in chain.ids():
        job = None
        with _asking("", absent_is_fine=True):
            job = backend.custom_api.get_namespaced_custom_object(
                GROUP,
                VERSION,
                backend.namespace,
                "trainjobs",
                name,
                _request_timeout=REQUEST_SECONDS,
            )
        if job:
            found.append(_state(name, job, _pods(backend, name)))
    return found


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    """Deleting a pod sends it SIGTERM, on which the run saves a checkpoint."""
    for name in ids:
        with _asking("", absent_is_fine=True):
            _backend(chain).delete_job(name)


def remote_log(chain: JobChain, last: int | None) -> Iterator[str]:
    backend = _backend(chain)
    for name in chain.ids():
        first = _pods(backend, name).get("0")
        if first and first.status.phase != "Pending":
            with _asking(
                "The pod's node may be down: see `kubectl get pods`.", absent_is_fine=True
            ):
                response = backend.core_api.read_namespaced_pod_log(
                    first.metadata.name,
                    backend.namespace,
                    container=NODE,
                    tail_lines=last,
                    _preload_content=False,
                    _request_timeout=REQUEST_SECONDS,
                )
                yield from response.data.decode(errors="replace").splitlines()


def _state(name: str, job: dict[str, Any], pods: dict[str, Any]) -> JobState:
    held = [c for c in job.get("status", {}).get("conditions", []) if c["status"] == "True"]
    for condition in held:
        if state := {"Complete": "finished", "Failed": "failed"}.get(condition["type"]):
            return JobState(name, state, condition.get("message", ""))
    if pods and all(one.status.phase != "Pending" for one in pods.values()):
        return JobState(name, "running")
    reasons = [condition.get("message") for condition in held]
    for status in (one.status for one in pods.values()):
        reasons += [c.message for c in status.conditions or () if c.status == "False"]
        waiting = (c.state.waiting for c in status.container_statuses or () if c.state.waiting)
        reasons += [why.message or why.reason for why in waiting]
    return JobState(
        name, "pending", next(filter(None, reversed(reasons)), "no pod has started yet")
    )


def _pods(backend: Any, name: str) -> dict[str, Any]:
    """The newest pod of each node."""
    labels = f"jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name={NODE}"
    with _asking(""):
        pods = backend.core_api.list_namespaced_pod(
            backend.namespace, label_selector=labels, _request_timeout=REQUEST_SECONDS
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

    for name in ("kubeflow", "urllib3"):  # They log each retry, and we report the outcome.
        logging.getLogger(name).setLevel(logging.ERROR)
    with _asking(
        "Point KUBECONFIG at the cluster's configuration, and try `kubectl get trainjobs`."
    ):
        return TrainerClient(KubernetesBackendConfig(namespace=namespace, context=context))


@contextmanager
def _asking(fix: str, *, absent_is_fine: bool = False) -> Iterator[None]:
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
        if status == 404 and absent_is_fine:
            return
        try:
            message = json.loads(cause.body)["message"]
        except (ValueError, TypeError, KeyError):
            message = str(cause.body or cause.reason).strip()
        fix = "Log in again, or ask for the right to do this." if status in (401, 403) else fix
        raise UserError(f"Kubernetes answered {status}: {message}\n{fix}".strip()) from None


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and reads $$ as $."""
    return re.sub(r"\$(?=[$(])", "$$", text)
