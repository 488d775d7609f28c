"""Which ranks of a submitted job each of its nodes starts."""

import os
import time
from collections.abc import Callable

from earsmith.errors import JobError
from earsmith.files import write_text
from earsmith.launch.local import LocalRanks
from earsmith.launch.pausing import PATIENCE_SECONDS, NodesAbsentError
from earsmith.launch.sockets import cores_of_ranks
from earsmith.launch.topology import Node
from earsmith.runs.chain import JobChain
from earsmith.settings.run import ExecutionSettings

NODES_SECONDS = 900


def ranks_of_node(
    chain: JobChain,
    node: Node,
    execution: ExecutionSettings,
    pause_reason: Callable[[], str | None],
) -> LocalRanks:
    cores = cores_of_node(node, execution)
    is_uniform = node.count == 1 or execution.procs or node.procs or _gpus(execution)
    if is_uniform:
        return among_nodes(cores, node, [len(cores)] * node.count)
    return among_nodes(cores, node, _rank_counts(chain, node, len(cores), pause_reason))


def cores_of_node(node: Node, execution: ExecutionSettings) -> list[list[int]]:
    """For each of this node's ranks, the CPUs to pin it to."""
    if gpus := _gpus(execution):
        return [[]] * (execution.procs or gpus)
    return cores_of_ranks(execution.procs or node.procs)


def _gpus(execution: ExecutionSettings) -> int:
    return int(os.environ.get("EARSMITH_GPUS", 0)) if execution.device != "cpu" else 0


def among_nodes(cores: list[list[int]], node: Node, counts: list[int]) -> LocalRanks:
    """`counts` has the number of ranks of every node."""
    if node.count == 1:
        return LocalRanks(cores)
    return LocalRanks(cores, sum(counts[: node.index]), sum(counts), node.rendezvous)


def _rank_counts(
    chain: JobChain, node: Node, count: int, pause_reason: Callable[[], str | None]
) -> list[int]:
    """Nodes may differ in their sockets, so each tells the others how many ranks it starts."""
    folder = chain.path / "nodes"
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{node.job}-{index}" for index in range(node.count)]
    write_text(folder / names[node.index], str(count))
    started = time.monotonic()
    while absent := set(names) - {path.name for path in folder.iterdir()}:
        indices = ", ".join(str(index) for index, name in enumerate(names) if name in absent)
        cause, waited = f"Node {indices} of {node.count} did not start.", time.monotonic() - started
        if waited > PATIENCE_SECONDS and (reason := pause_reason()):
            raise NodesAbsentError(reason, cause)
        if waited > NODES_SECONDS:
            raise JobError(f"{cause} Its errors may be above.")
        time.sleep(0.2)
    return [int((folder / name).read_text()) for name in names]
