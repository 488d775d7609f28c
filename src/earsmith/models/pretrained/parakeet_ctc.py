"""Parakeet under a CTC head."""

from earsmith.models.pretrained.checkpoint import PARAKEET_CTC
from earsmith.models.pretrained.parakeet import parakeet_architecture
from earsmith.models.pretrained.parakeet_network import ParakeetCtc

ARCHITECTURE = parakeet_architecture(PARAKEET_CTC, ParakeetCtc, "ctc")
