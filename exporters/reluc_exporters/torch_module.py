"""The modules that `to_module` returns. Importing this file imports PyTorch."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Self

import torch
from torch import Tensor, nn

from reluc_core.compiled import Compiled
from reluc_core.ir.graph import Layer
from reluc_exporters.forms import arithmetic_type, pieces_of

# This bounds the working memory, and still fills a GPU.
_VALUES_A_CHUNK = 2**22


class FixedLayer(nn.Module):
    """One layer on `[units, N]`. Its weights are buffers, so no optimiser changes them."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layer: Layer, dtype: str) -> None:
        super().__init__()
        self.is_relu = layer.activation == "relu"
        self.register_buffer("weight", torch.from_numpy(layer.weight.astype(dtype).toarray()))
        self.register_buffer("bias", torch.from_numpy(layer.bias.astype(dtype)[:, None]))

    def forward(self, h: Tensor) -> Tensor:
        sums = torch.addmm(self.bias.to(h), self.weight.to(h), h)
        return sums.relu_() if self.is_relu else sums


class ReluNetwork(nn.Module):
    """Maps `[..., inputs]` to `[..., outputs]` in float32 or wider; returns the input's dtype."""

    def __init__(self, net: Compiled) -> None:
        super().__init__()
        graph, dtype = net.graph, arithmetic_type(net.dtype)
        self.layers = nn.ModuleList(FixedLayer(layer, dtype) for layer in graph.layers)
        self.sources = [layer.sources for layer in graph.layers]
        self.last_reader = {s: k for k, layer in enumerate(graph.layers, 1) for s in layer.sources}
        self.inputs, self.outputs, self.neurons = graph.inputs, graph.outputs, graph.neurons
        self.narrowest: torch.dtype = getattr(torch, dtype)
        self.chunk = max(1, _VALUES_A_CHUNK // max(graph.sizes))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but its last axis must have length {self.inputs}"
            )
        rows = x.reshape(-1, self.inputs).to(torch.promote_types(x.dtype, self.narrowest))
        y = self._rows(rows).reshape(*x.shape[:-1], self.outputs)
        return y.to(x.dtype) if x.is_floating_point() else y

    def _rows(self, rows: Tensor) -> Tensor:
        # A traced program must not depend on the size of its example.
        whole = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        # Autocast would run the products in 16 bits.
        device = rows.device.type
        can_autocast = torch.amp.is_autocast_available(device)
        with torch.autocast(device, enabled=False) if can_autocast else nullcontext():
            return torch.cat(
                [self._chunk(r) for r in ([rows] if whole else torch.split(rows, self.chunk))]
            )

    def _chunk(self, rows: Tensor) -> Tensor:
        blocks = {0: rows.T}
        for k, (layer, sources) in enumerate(zip(self.layers, self.sources, strict=True), 1):
            read = [blocks.pop(s) if self.last_reader[s] == k else blocks[s] for s in sources]
            blocks[k] = layer(read[0] if len(read) == 1 else torch.cat(read))
        return blocks[len(self.layers)].T

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a model to its device but not to its dtype: rounded weights lose the bound."""

        def moved(buffer: Tensor) -> Tensor:
            result = fn(buffer)
            return result if result.dtype == buffer.dtype else buffer.to(result.device)

        super()._apply(moved, recurse)  # type: ignore[no-untyped-call]
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.neurons} neurons)"


class ReluActivation(ReluNetwork):
    """A network of one input and one output, applied to each element of any tensor."""

    knots: Tensor
    slopes: Tensor

    def __init__(self, net: Compiled) -> None:
        super().__init__(net)
        shape = pieces_of(net)
        self.register_buffer("knots", torch.tensor(shape.knots, dtype=self.narrowest))
        self.register_buffer("slopes", torch.tensor(shape.slopes, dtype=self.narrowest))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.unsqueeze(-1)).squeeze(-1)

    def _rows(self, rows: Tensor) -> Tensor:
        if not rows.requires_grad:
            return super()._rows(rows)
        # Autograd through the layers would keep every unit's value, and would give a slope of 0
        # wherever two hinges meet back to back, which is often at x = 0.
        fixed = rows.detach().contiguous()
        slopes = self.slopes.to(fixed)[torch.bucketize(fixed, self.knots.to(fixed), right=True)]
        return super()._rows(fixed) + slopes * (rows - fixed)
