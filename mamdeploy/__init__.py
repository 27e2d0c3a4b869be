"""Export MAM, binary and pruned networks to small, fast, verified ONNX files."""
