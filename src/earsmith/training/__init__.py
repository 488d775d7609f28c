"""Training. `start` decides where the ranks run, and each of them runs `run_job`."""
