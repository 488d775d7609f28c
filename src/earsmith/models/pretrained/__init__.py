"""Models that start from published weights: one module for each kind of checkpoint."""
