"""Training on a CPU with little but matrix products left to pay for.

PyTorch spends two thirds of a Conformer's step on what lies between its products: casts, norms,
masks, activations and their gradients, each a pass over memory. Here those are fused into a few
compiled loops, on packed frames. The modules and their weights stay the ordinary ones, and
evaluation, export and GPUs use their ordinary forward pass, which the tests compare this with.
"""
