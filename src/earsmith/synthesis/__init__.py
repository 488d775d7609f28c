"""Synthetic speech, for the demo and the tests."""
