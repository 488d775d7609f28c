"""Refusing a model that is too large for memory, without building it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from earsmith.console import size
from earsmith.errors import UserError
from earsmith.machine.cores import usable_memory
from earsmith.models.architecture import Architecture
from earsmith.text.vocabulary import Vocabulary

# For each parameter, in fp32. Training needs at least a gradient and one moment beside the weight.
WEIGHT_BYTES, TRAINING_BYTES = 4, 12


def check_size_alone(architecture: Architecture[Any], options: Mapping[str, object]) -> None:
    """Before a preset's other sizes are known. Fallbacks stand in, so only the weights count."""
    with suppress(ValidationError):
        whole, tokenizer = architecture.options.model_validate(options), Vocabulary("", ("", " "))
        check_size(lambda: architecture.build(whole, tokenizer), usable_memory(), WEIGHT_BYTES)


def check_size(
    build: Callable[[], object], memory_bytes: float, bytes_per_parameter: int = TRAINING_BYTES
) -> None:
    """`build` runs on the meta device, and only until its parameters outgrow the memory."""
    parameters = 0

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal parameters
        parameters += parameter.numel()
        if bytes_per_parameter * parameters > memory_bytes:
            raise UserError(
                f"The model has over {parameters / 1e6:,.0f}M parameters, too many to train in "
                f"{size(memory_bytes)} of memory. Lower its sizes, such as model.width and "
                "model.layers, or leave them to the preset."
            )

    with torch.device("meta"), register_module_parameter_registration_hook(count):
        build()
