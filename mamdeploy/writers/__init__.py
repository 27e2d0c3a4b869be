"""Turning the graph into files."""

from mamdeploy.writers.onnx_file import weights_files, write_onnx
from mamdeploy.writers.storage import choose_storage

__all__ = ["choose_storage", "weights_files", "write_onnx"]
