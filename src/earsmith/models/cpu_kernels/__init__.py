"""Fused kernels for training on a CPU, so that matrix products are most of a step's cost.

PyTorch spends two thirds of a Conformer's step on what lies between its products: casts, norms,
masks, activations and their gradients, each a pass over memory. Here those are fused into a few
compiled loops, on packed frames. The modules and their weights stay the ordinary ones, and
evaluation, export and GPUs use their ordinary forward pass, which the tests compare this with.

The loops index with `np.uintp` where numba would otherwise test for a negative index, since that
test keeps a loop from being vectorised.
"""
