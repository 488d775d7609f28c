"""What the CTC and classifier families share: both decode the logits of a `Network`.

Here are the backends that run a network, on PyTorch or ONNX Runtime, and its export to ONNX.
"""
