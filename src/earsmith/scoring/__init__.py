"""Metrics: how a model's hypotheses compare with their references."""
