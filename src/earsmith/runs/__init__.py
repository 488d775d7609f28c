"""The run folder and its state."""
