"""Writes a plan as a folder of freestanding C99."""

from mamdeploy.writers.c.folder import add_self_test, write_c
from mamdeploy.writers.c.names import c_prefix
from mamdeploy.writers.c.self_test import Golden, Vectors

__all__ = ["Golden", "Vectors", "add_self_test", "c_prefix", "write_c"]
