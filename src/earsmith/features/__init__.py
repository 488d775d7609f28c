"""Spectral features and augmentation, batched on the training device."""
