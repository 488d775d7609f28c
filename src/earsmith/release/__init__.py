"""Shipping a model: export, the model card, the report, and the upload."""
