"""max + min and its gradients on the C++ kernels, for float32 on the CPU."""

from __future__ import annotations

import ctypes
from functools import cache

import torch
from torch import Tensor

from mamdeploy.errors import MamdeployError
from mamdeploy.runtime.library import library_path


def can_run(*tensors: Tensor) -> bool:
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def forward(x: Tensor, weight: Tensor, y: Tensor, winners: Tensor) -> None:
    _call("mamdeploy_mam_forward", x, weight, y, winners)


def backward(
    x: Tensor, weight: Tensor, winners: Tensor, y_grad: Tensor, x_grad: Tensor | None, weight_grad: Tensor | None
) -> None:
    _call("mamdeploy_mam_backward", x, weight, winners, y_grad, x_grad, weight_grad)


@cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    return ctypes.CDLL(library_path()), ctypes.CDLL(torch._C.__file__)


def _call(function: str, x: Tensor, weight: Tensor, *others: Tensor | None) -> None:
    """Tensors that the kernel writes must be contiguous already."""
    ours, pytorch = _libraries()
    tensors = [None if tensor is None else tensor.contiguous() for tensor in (x, weight, *others)]
    pointers = [ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors]
    sizes = map(ctypes.c_size_t, (len(x), *weight.shape))
    error = ctypes.create_string_buffer(256)
    if getattr(ours, function)(*pointers, *sizes, pytorch.torch_parallel_for, error, ctypes.c_size_t(len(error))):
        raise MamdeployError(f"the MAM kernel failed: {error.value.decode(errors='replace')}")
