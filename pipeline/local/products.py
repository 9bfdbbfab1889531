"""The matrix product of a linear layer, in the order that is fastest for the number of tokens."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

# With few tokens, MKL spends much of a product repacking the weights, unless they are the left operand.
# That was measured in float32 on AVX2 alone, so other kernels are left to themselves.
_REPACKS = torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2"
_FORWARD_TOKENS, _BACKWARD_TOKENS = range(2, 161), range(32, 161)
TILE = 4
"""Tokens are padded to a multiple of this, which a caller can do once for all layers."""


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch's `linear`. A backward pass gives it the transposed weight."""
    # A strided input would be multiplied row by row, several times slower.
    inputs, tokens = inputs.contiguous(), inputs.shape[:-1].numel()
    few = _FORWARD_TOKENS if weight.is_contiguous() else _BACKWARD_TOKENS
    if not (_REPACKS and tokens in few and weight.is_cpu and weight.dtype == torch.float32):
        return torch.nn.functional.linear(inputs, weight, bias)
    rows = inputs.view(tokens, -1)
    if spare := -tokens % TILE:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, spare))
    output = inputs.new_empty(*inputs.shape[:-1], len(weight))
    # torch copies a transposed matrix on one thread, but a batch of them on all.
    output.view(1, tokens, -1).copy_((weight @ rows.T).T[None, :tokens])
    return output if bias is None else output.add_(bias)


def use_for_inference(model: Any) -> None:
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_through, layer)  # type: ignore[method-assign]


def _through(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)
