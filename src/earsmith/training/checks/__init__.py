"""Whether this machine can train, and the fix where it cannot. Importing this needs no PyTorch.

`machine` and `pytorch` gather facts; `gpu_rules` and `resource_rules` turn them into findings.
"""

from earsmith.training.checks.device import choose_device

__all__ = ["choose_device"]
