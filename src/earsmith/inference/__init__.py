"""Transcribe and evaluate, over any backend that turns audio into scores."""
