"""Between a model in training, sharded or not, and files of whole weights."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from earsmith.console import warn
from earsmith.families.model import SpeechModel
from earsmith.models.tensors import DamagedError, check_tensors, each_tensor, write_tensors
from earsmith.models.tuning import merged_one_by_one, merged_weights
from earsmith.models.weight_memory import disk_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shards import is_sharded, local, own_rows, whole


@dataclass(frozen=True)
class WeightFiles:
    """Every rank must make each call. Only rank 0 writes."""

    model: SpeechModel
    group: ProcessGroup

    def write_trained(self, path: Path) -> None:
        """The weights of `trained_module`."""
        weights = self.model.trained_module.state_dict()
        if self._is_sharded:
            self._write_gathered(path, ((name, whole(one)) for name, one in weights.items()))
        else:
            self.group.on_first(lambda: _write(path, weights))

    def write_model(self, path: Path) -> None:
        """All the weights, in the published shapes."""
        network = self.model.saved_module
        if not self.model.is_restricted:
            self.write_trained(path)
        elif self._is_sharded:
            self._write_gathered(path, merged_one_by_one(network, whole))
        else:
            self.group.on_first(lambda: _write(path, merged_weights(network)))

    def load_mean(self, paths: Sequence[Path]) -> bool:
        """Load the mean of files from `write_trained`. False, with a warning, if one is lost."""
        if not self.group.on_first(lambda: _are_sound(paths)):
            return False
        weights = self.model.trained_module.state_dict()
        with self.group.patiently():
            if self.group.is_first or self._is_sharded:
                for name, mean in _mean_of(paths, weights).items():
                    local(weights[name]).copy_(mean)
                self.model.trained_module.load_state_dict(weights)
        if not self._is_sharded:
            self.group.broadcast_(self.model.trained_module.state_dict().values())
        return True

    @property
    def _is_sharded(self) -> bool:
        return any(map(is_sharded, self.model.parameters()))

    def _write_gathered(self, path: Path, gathered: Iterator[tuple[str, Tensor]]) -> None:
        """Rank 0 keeps each tensor on disk as it arrives, so that it never holds the model."""

        def write() -> None:
            try:
                path.parent.mkdir(exist_ok=True)
                with disk_memory(path.parent) as disk:
                    write_tensors(path, {name: disk.copy(tensor) for name, tensor in gathered})
            finally:  # The other ranks go on gathering, even if the disk is full.
                deque(gathered, 0)

        with self.group.blaming_peers(), self.group.watchdog.resting():
            if not self.group.is_first:
                deque(gathered, 0)
            self.group.on_first(write)


def _write(path: Path, weights: dict[str, Tensor]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, weights)


def _are_sound(paths: Sequence[Path]) -> bool:
    for path in paths:
        try:
            check_tensors(path)
        except DamagedError as error:
            warn(f"{path} is damaged ({error}), so it is not used.")
            return False
    return True


def _mean_of(paths: Sequence[Path], like: dict[str, Tensor]) -> dict[str, Tensor]:
    """This rank's rows. A count, such as batch norm's, is the first file's."""
    total: dict[str, Tensor] = {}
    for path in paths:
        for name, values in each_tensor(path):
            rows = own_rows(values, like[name])
            if not rows.is_floating_point():
                total.setdefault(name, rows.clone())
            else:
                total[name] = total.get(name, 0) + rows / len(paths)
    return total
