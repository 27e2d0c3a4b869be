"""Turning the graph into files."""

from mamdeploy.writers.onnx_file import weights_files, write_onnx

__all__ = ["weights_files", "write_onnx"]
