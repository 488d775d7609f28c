"""The loop, the step, checkpoints, stop requests and the process group."""
