"""Parakeet as a token-and-duration transducer."""

from earsmith.models.pretrained.checkpoint import PARAKEET_TDT
from earsmith.models.pretrained.parakeet import parakeet_architecture
from earsmith.models.pretrained.parakeet_network import ParakeetTdt

ARCHITECTURE = parakeet_architecture(PARAKEET_TDT, ParakeetTdt, "transducer")
