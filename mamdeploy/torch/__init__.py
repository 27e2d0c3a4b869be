"""Trainable MAM and binary layers for PyTorch, and the way from an ordinary module to them."""

from mamdeploy.extras import needs_extra

with needs_extra("torch", "mamdeploy.torch"):
    from mamdeploy.torch.layers import BinaryConv2d, BinaryLinear, MAMLinear, Sign, clip_latent_weights
    from mamdeploy.torch.pruning import Pruner, prune_in_steps
    from mamdeploy.torch.schedule import BetaSchedule
    from mamdeploy.torch.swapping import swap_layers

__all__ = [
    "BetaSchedule",
    "BinaryConv2d",
    "BinaryLinear",
    "MAMLinear",
    "Pruner",
    "Sign",
    "clip_latent_weights",
    "prune_in_steps",
    "swap_layers",
]
