"""How a pretrained encoder is started and tuned, whatever its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.models.architecture import Workload
from earsmith.models.transfer import transfer
from earsmith.settings.loading import Tables
from earsmith.text.vocabulary import Tokenizer, is_foreign

TUNES = ("full", "lora", "head")
EPOCHS = 10
LASTING_OPTIONS = ("config", "layers", "normalise_audio")
# Weights, gradients and two moments in fp32, and half as much again for the activations.
FULL_BYTES_PER_PARAMETER = 24
# A model that knows the script already risks more than it gains by full tuning on less than this.
FULL_HOURS = 20
# A new head sits on this share of the layers. Those above serve the old language or task.
FROZEN_SHARE = 2 / 3


@dataclass(frozen=True, kw_only=True)
class Base:
    """What the recipe needs to know about the model that is tuned."""

    layers: int
    parameters: float
    frames_per_second: float
    tokens: Sequence[str]
    """Those of its head, if it has one."""
    has_narrow_head: bool = True


def tuning_defaults(workload: Workload, base: Base, tune: str | None = None) -> Tables:
    """`tune` is the way to take if the user names none. By default it follows from the device."""
    asked, tokens = workload.asked, workload.inherited_tokens or base.tokens
    is_new = asked.get("new_head", False) or is_foreign(tokens, workload.targets)
    tune = asked.get("tune") or tune or _default_tune(workload, base, is_new)
    model: Tables = {"tune": tune, "layerdrop": 0.0}
    batch = workload.batch_seconds(200 if workload.gpus else 30, clips=3)
    augment = {"time_masks": 4, "time_mask": 0.05, "frequency_masks": 2, "frequency_mask": 0.15}
    if tune == "head":
        model["new_head"] = asked.get("new_head", is_new and not workload.inherited)
        layers: int = workload.inherited.get("layers") or base.layers
        trained = min(1 if base.frames_per_second > 25 else 2, max(layers // 4, 1))
        if model["new_head"]:
            layers = max(int(FROZEN_SHARE * layers), 1) + trained
        layers = asked.get("layers") or layers
        model |= {"layers": layers, "frozen_layers": max(layers - trained, 0), "dropout": 0.1}
        rate, output_rate = (3e-4, 2e-3) if is_new else (5e-5, 2e-5)
        rate = 1e-3 if model["new_head"] and base.has_narrow_head else rate
        augment |= {"speed": 0.0}
    elif tune == "full":
        rate, output_rate = (5e-5, 1e-3) if is_new else (2e-5, 2e-5)
    else:
        rate, output_rate = (1e-3, 1e-3) if is_new or tune == "adapters" else (3e-4, 2e-5)
    model["output_rate"] = float(f"{output_rate / rate:.2g}")
    return {
        "model": model,
        "text": {} if base.frames_per_second > 25 else {"vocabulary": "subwords"},
        "batch": {"seconds": batch},
        "optimizer": {"learning_rate": rate, "weight_decay": 0.0},
        "schedule": {"warmup_steps": 200 if is_new and workload.gpus else 50, "decay": 0.6},
        "augment": augment | {"frequency_warp": 0.0, "time_warp": 0.0},
        "evaluation": {"average": 1},
    }


def _default_tune(workload: Workload, base: Base, is_new: bool) -> str:
    if not workload.gpus:
        return "head" if is_new and not workload.varies_sound else "lora"
    return tune_on_gpus(workload, base.parameters, is_new)


def tune_on_gpus(workload: Workload, parameters: float, is_new: bool) -> str:
    fits = workload.memory_bytes >= FULL_BYTES_PER_PARAMETER * parameters
    return "full" if fits and (is_new or workload.hours >= FULL_HOURS) else "lora"


def start_from(
    network: nn.Module,
    name: str,
    weights: Mapping[str, Tensor],
    head: Sequence[str],
    published: Tokenizer | None,
    tokenizer: Tokenizer,
) -> None:
    """Load a published model's weights. Without its tokenizer, the head stays as it is."""
    old_tokens = published.tokens if published and head[0] in weights else ()
    shared = transfer(network, weights, head, old_tokens, tokenizer.tokens, name)
    if old_tokens:
        note(f"Its head knows {shared:,} of the {len(tokenizer):,} outputs.")


def headless(name: str) -> UserError:
    return UserError(
        f"{name} has no trained head and vocabulary, so it cannot transcribe. "
        f"Fine-tune it first: earsmith train DATA -o RUN --model {name}"
    )
