"""The binary layer at the end of a chain, which takes in the pools, the sign and the flatten that follow it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from mamdeploy import ops
from mamdeploy.graph import Array
from mamdeploy.ops.binary_layer import BinaryLayer
from mamdeploy.ops.windows import Window


@dataclass(frozen=True)
class BinaryStage:
    """`scale·acc + bias`. Each `with_` method gives None where the stage cannot take the op in."""

    layer: BinaryLayer
    scale: Array
    bias: Array
    # The rule for zero of the sign that follows, if one does.
    zero: int | None = None
    # Those after the layer's own pool.
    pools: tuple[Window, ...] = ()
    is_flattened: bool = False

    @property
    def is_image(self) -> bool:
        return self.layer.kernel is not None and not self.is_flattened

    def with_sign(self, zero: int) -> BinaryStage | None:
        return replace(self, zero=self.zero or zero) if zero in (-1, 1) else None

    def with_pool(self, pool: Window) -> BinaryStage | None:
        """A sign never falls, so it makes no difference whether the pool comes before or after it."""
        if self.layer.can_pool:
            layer = self.layer.pooled(pool, np.where(self.scale < 0, -1, 1))
            return replace(self, layer=layer, scale=np.abs(self.scale))
        return replace(self, pools=(*self.pools, pool)) if self.zero and self.is_image else None

    def with_flatten(self) -> BinaryStage | None:
        return replace(self, is_flattened=True) if self.is_image else None

    def nodes(self, graph: ir.Graph) -> list[ir.Node]:
        """With a sign they end in int8, channels last; without one in float, channels first. Never flattened."""
        if self.zero is None:
            return [self.layer.node(graph, self.scale, self.bias, y_channels_last=False)]
        nodes = [self.layer.node(graph, *self.layer.thresholds(self._signs))]
        for number, pool in enumerate(self.pools, start=1):
            name = f"{self.layer.name}.pool{number}"
            nodes.append(ops.BINARY_MAX_POOL.node(nodes[-1].outputs, name, **pool.pool_attributes()))
        return nodes

    def _signs(self, sums: Array) -> Array:
        with np.errstate(over="ignore"):
            return ops.SIGN.reference(sums * self.scale + self.bias, zero=self.zero)
