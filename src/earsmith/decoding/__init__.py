"""Decoding a model's scores into text: greedy and beam search, n-gram models and alignment."""
