"""One flat buffer for all that the ranks sum in a step, so that one all-reduce is enough.

It holds the gradients, the changes to running statistics, and a few scalars. PyTorch's DDP wrapper
would hang on a rank with no clips, a dropped layer, or a backward pass that is begun again.
"""

import torch
from torch import Tensor, nn


class GradientBuffer:
    def __init__(self, network: nn.Module, scalars: int, device: torch.device) -> None:
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        saved = network.state_dict().keys()
        self._buffers = [b for name, b in network.named_buffers() if name in saved]
        self._before = [buffer.clone() for buffer in self._buffers]
        sizes = [sum(t.numel() for t in tensors) for tensors in (self._parameters, self._buffers)]
        self.flat = torch.zeros(sum(sizes) + scalars, device=device)
        self.gradients, changes, self.scalars = self.flat.split([*sizes, scalars])
        self._changes = changes.split([b.numel() for b in self._buffers]) if self._buffers else ()
        network.zero_grad()
        views = self.gradients.split([parameter.numel() for parameter in self._parameters])
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.grad = view.as_strided(parameter.shape, parameter.stride())

    def covers(self, parameters: list[nn.Parameter]) -> bool:
        """False once the network has frozen or unfrozen something."""
        trainable = [id(parameter) for parameter in parameters if parameter.requires_grad]
        return trainable == list(map(id, self._parameters))

    def clear(self) -> None:
        """Forget the step so far, running statistics included."""
        self.flat.zero_()
        for buffer, before in zip(self._buffers, self._before, strict=True):
            buffer.copy_(before)

    def record_statistics(self, weight: float) -> None:
        """Put this rank's change to the running statistics, times `weight`, into the buffer."""
        for change, buffer, before in zip(self._changes, self._buffers, self._before, strict=True):
            change.copy_((buffer.float() - before.float()).reshape(-1) * weight)

    def apply_statistics(self) -> None:
        """Move the running statistics by the ranks' mean change, so that all have the same."""
        for change, buffer, before in zip(self._changes, self._buffers, self._before, strict=True):
            moved: Tensor = change.view(before.shape)
            before += moved if before.is_floating_point() else moved.round().to(before.dtype)
            buffer.copy_(before)
