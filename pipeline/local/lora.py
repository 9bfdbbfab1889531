"""A linear layer with several LoRAs over one frozen weight. Each row of a batch names the one that it uses."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from counterfoil.pipeline.local.products import linear

WINDOW_SHIFT = 1031
"""How far apart the layers' dropout masks begin in a row's noise. A prime, so that no layer width divides it."""


class Routing(NamedTuple):
    lanes: Tensor
    """For each row, which LoRA."""
    noise: Tensor | None
    """For each row, ones and zeros from which every layer takes its dropout mask."""


class StackedLinear:
    """Does the work of one of peft's layers, in a third of the operations and with no mask to draw or keep."""

    def __init__(self, adapted: Any, place: int, streams: list[torch.Generator], dropout: float) -> None:
        self.adapted, self.base, self._start = adapted, adapted.base_layer, place * WINDOW_SHIFT
        self.scale = adapted.scaling["default"] / (1 - dropout)
        rank, device, bound = adapted.r["default"], self.base.weight.device, 1 / math.sqrt(self.base.in_features)
        starts = [torch.empty(rank, self.base.in_features).uniform_(-bound, bound, generator=one) for one in streams]
        self.down = torch.stack(starts).to(device)
        self.up = torch.zeros(len(streams), self.base.out_features, rank, device=device)
        self.down_gradient, self.up_gradient = torch.zeros_like(self.down), torch.zeros_like(self.up)
        # Gradients are added here directly. Autograd calls `backward` only if some input wants one.
        self._anchor = torch.empty(0, device=device, requires_grad=True)

    def __call__(self, inputs: Tensor, routing: Routing) -> Tensor:
        mask = None
        if routing.noise is not None:
            mask = routing.noise[:, self._start : self._start + inputs[0].numel()].view(inputs.shape)
        output: Tensor = _Product.apply(inputs, self, routing.lanes, mask, self._anchor)  # type: ignore[no-untyped-call]
        return output

    def parameters(self, lane: int) -> list[Tensor]:
        """One LoRA's two matrices, with their gradients, as views that an optimizer can update."""
        down, up = self.down[lane], self.up[lane]
        down.grad, up.grad = self.down_gradient[lane], self.up_gradient[lane]
        return [down, up]

    def show(self, lane: int) -> None:
        """Put one LoRA where peft reads the weights that it saves."""
        self.adapted.lora_A["default"].weight.copy_(self.down[lane])
        self.adapted.lora_B["default"].weight.copy_(self.up[lane])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, layer: StackedLinear, lanes: Tensor, mask: Tensor | None, _: Tensor
    ) -> Tensor:
        # The LoRAs are kept in float32 and used in the model's precision.
        down, up = (both.index_select(0, lanes).to(inputs.dtype) for both in (layer.down, layer.up))
        kept = inputs if mask is None else inputs * mask
        low = torch.bmm(kept, down.mT).mul_(layer.scale)
        ctx.save_for_backward(kept, low, down, up)
        ctx.layer, ctx.lanes, ctx.mask = layer, lanes, mask
        output = linear(inputs, layer.base.weight).baddbmm_(low, up.mT)
        # Given the bias, torch would return a view, which a model could then not edit in place.
        return output if layer.base.bias is None else output.add_(layer.base.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, None, None]:
        (kept, low, down, up), layer, gradient = ctx.saved_tensors, ctx.layer, gradient.contiguous()
        at_low = torch.bmm(gradient, up).mul_(layer.scale)
        layer.up_gradient.index_add_(0, ctx.lanes, torch.bmm(gradient.mT, low).float())
        layer.down_gradient.index_add_(0, ctx.lanes, torch.bmm(at_low.mT, kept).float())
        if not ctx.needs_input_grad[0]:
            return None, None, None, None, None
        at_inputs = linear(gradient, layer.base.weight.T)
        if ctx.mask is None:
            return at_inputs.baddbmm_(at_low, down), None, None, None, None
        return at_inputs.addcmul_(torch.bmm(at_low, down), ctx.mask), None, None, None, None
