"""What the module of an architecture provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import nn

from earsmith.models.scaling import scaled
from earsmith.models.workload import Workload as Workload
from earsmith.settings.loading import Tables
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

Options = TypeVar("Options", bound=Section)


@dataclass(frozen=True)
class Architecture(Generic[Options]):
    """A module in `models` offers one of these as `ARCHITECTURE`."""

    options: type[Options]
    """The keys of the [model] table. With the tokenizer, they must be enough for `build`."""
    recipe: Callable[[Workload], Tables]
    """Settings by table. Its batch, rate and warm-up are those for the CPUs, or for one GPU."""
    build: Callable[[Options, Tokenizer], nn.Module]
    """A network with fresh weights. It reads no file and uses no network connection."""
    family: str | None
    """The family that trains it. With None, the corpus decides."""
    head: tuple[str, ...] = ("head.weight", "head.bias")
    """The tensors that have one row per output, for the transfer to another vocabulary."""
    initialise: Callable[[nn.Module, str, Tokenizer], None] | None = None
    """Loads pretrained weights, given the model's name. Only rank 0 of a new run calls it."""
    fit: Callable[[Workload, Options, Tokenizer], Tables] | None = None
    """Default options that depend on the vocabulary, such as the frame rate."""
    tokenizer: Callable[[str, Options], Tokenizer | None] | None = None
    """Given a pretrained model's name, the tokenizer that fine-tuning keeps, if it has one."""
    load_as_published: Callable[[str], tuple[nn.Module, Tokenizer]] | None = None
    """A pretrained model's network and tokenizer, as its makers trained them."""
    fetch: Callable[[str, str], None] | None = None
    """Downloads a pretrained model for a language into the Hub's cache, and checks it."""
    tunes: tuple[str, ...] = ("full",)
    """The values of --tune that it takes."""
    lasting_options: tuple[str, ...] | None = None
    """The options that --init takes over, if not all. The others are chosen as for any new run."""
    takes_teacher: bool = False
    """Whether its network has `taught_logits`."""
    added_options: tuple[str, ...] = ()
    """Those that the first release lacks, and whose fallbacks describe its models."""
    epochs: int | None = None
    """The length of a run that is given none. By default it goes on while dev improves."""
    window_seconds: float = 0.0
    """The length of the model's input, if that is fixed."""

    def defaults(self, workload: Workload) -> Tables:
        """Settings by table, for the whole workload."""
        return self.for_all_gpus(self.recipe(workload), workload)

    def for_all_gpus(self, recipe: Tables, workload: Workload) -> Tables:
        is_tuning = bool(self.initialise or workload.inherited)
        return scaled(recipe, workload, self.window_seconds, is_tuning=is_tuning)
