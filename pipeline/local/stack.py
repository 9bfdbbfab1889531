"""Several seeds' LoRAs over one loaded base, and the losses of a batch whose rows belong to any of them."""

import json
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import Linear, LoraLayer
from safetensors.torch import save
from torch import Tensor

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.settings import Recipe
from counterfoil.pipeline.checkpoints import Checkpoint
from counterfoil.pipeline.local import loading
from counterfoil.pipeline.local.curriculum import Target
from counterfoil.pipeline.local.lora import WINDOW_SHIFT, Routing, StackedLinear
from counterfoil.pipeline.local.products import TILE


class Row(NamedTuple):
    lane: int
    target: Target
    noise: int
    """The seed of its dropout, which so does not depend on the other rows."""


class Stack:
    """Lane `n` is the LoRA of `seeds[n]`.

    If the rows of a batch could affect each other, or an adapted layer is of a kind that is left to peft, there is
    one lane, for the first seed, and a batch has one row.
    """

    def __init__(self, model: Any, recipe: Recipe, seeds: Sequence[int]) -> None:
        self._dropout = recipe.dropout
        regular, independent = _survey(model)
        self._peft = _add_lora(model, recipe)
        self.model = self._peft.get_base_model()
        adapted = [layer for layer in self.model.modules() if isinstance(layer, LoraLayer)]
        ours = [layer for layer in adapted if isinstance(layer, Linear) and layer.base_layer in regular]
        self.batches_rows = independent and len(ours) == len(adapted)
        self._pads = self.batches_rows and getattr(model.config, "max_position_embeddings", 0) % TILE == 0
        self.seeds = list(seeds if self.batches_rows else seeds[:1])
        streams = [torch.Generator().manual_seed(seed) for seed in self.seeds]
        self._layers = [StackedLinear(layer, place, streams, recipe.dropout) for place, layer in enumerate(ours)]
        for layer in self._layers:
            layer.adapted.requires_grad_(False).forward = partial(self._through, layer)
        self._routing = Routing(torch.empty(0), None)
        self._state: dict[str, Tensor] = {}

    def _through(self, layer: StackedLinear, inputs: Tensor) -> Tensor:
        return layer(inputs, self._routing)

    def parameters(self, lane: int) -> list[Tensor]:
        left_to_peft = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        return [*left_to_peft, *(matrix for layer in self._layers for matrix in layer.parameters(lane))]

    def losses(self, rows: Sequence[Row]) -> Tensor:
        """Each row's loss, summed over its completion."""
        device, width = self.model.device, max(row.target.read for row in rows)
        width += -width % TILE if self._pads else 0
        # Padding comes last, where a causal model's real tokens cannot see it.
        tokens = [[*row.target.prompt, *row.target.completion[:-1], *[0] * (width - row.target.read)] for row in rows]
        counts = [len(row.target.completion) for row in rows]
        places = [
            at * width + column
            for at, row in enumerate(rows)
            for column in range(len(row.target.prompt) - 1, row.target.read)
        ]
        supervised = torch.tensor(places, device=device)
        routing = self._routing = Routing(
            torch.tensor([row.lane for row in rows], device=device), self._noise(rows, width)
        )

        def only_supervised(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0].flatten(0, 1).index_select(0, supervised)[None]

        with self.model.get_output_embeddings().register_forward_pre_hook(only_supervised):
            logits = self.model(input_ids=torch.tensor(tokens, device=device), use_cache=False).logits[0]
        wanted = torch.tensor([token for row in rows for token in row.target.completion], device=device)
        by_token = torch.nn.functional.cross_entropy(logits.float(), wanted, reduction="none")
        losses = torch.stack([part.sum() for part in by_token.split(counts)])
        # Checkpointing runs the layers again, perhaps after another batch has been through them.
        losses.register_hook(lambda _: setattr(self, "_routing", routing))
        return losses

    def _noise(self, rows: Sequence[Row], width: int) -> Tensor | None:
        if not (self._dropout and self._layers):
            return None
        device, widest = self.model.device, max(layer.base.in_features for layer in self._layers)
        shifts = len(self._layers) * WINDOW_SHIFT
        noise = torch.zeros(len(rows), width * widest + shifts, dtype=self.model.dtype, device=device)
        for into, row in zip(noise, rows, strict=True):
            stream, size = torch.Generator(device).manual_seed(row.noise), row.target.read * widest + shifts
            into[:size] = torch.rand(size, generator=stream, device=device) >= self._dropout
        return noise

    def files(self, lane: int, checkpoint: Checkpoint) -> dict[str, bytes]:
        """Make the two files ourselves: peft's would hold a local path, and sets in an order that varies."""
        for layer in self._layers:
            layer.show(lane)
        settings = self._peft.peft_config["default"].to_dict() | {
            "base_model_name_or_path": checkpoint.name,
            "revision": checkpoint.revision or None,
            "inference_mode": True,
        }
        # peft is slow to list the tensors. Those of our own layers are views, which `show` has just filled.
        if not (self._state and self.batches_rows):
            self._state = get_peft_model_state_dict(self._peft, save_embedding_layers=False)
        weights = {name: tensor.cpu().contiguous() for name, tensor in self._state.items()}
        text = json.dumps(settings, indent=2, sort_keys=True, default=sorted)
        return {
            loading.ADAPTER_WEIGHTS: save(weights, metadata={"format": "pt"}),
            loading.ADAPTER_CONFIG: f"{text}\n".encode(),
        }


def _add_lora(model: Any, recipe: Recipe) -> Any:
    layers = [f".{name}" for name, _ in model.named_modules()]
    for wanted in recipe.modules:
        if not any(layer.endswith(f".{wanted}") for layer in layers):
            known = sorted({layer.rpartition(".")[2] for layer in layers if "proj" in layer})
            hint = f" (it has {', '.join(known)})" if known else ""
            raise InvalidInput(f"the recipe adapts {wanted!r}, but the model has no such layer{hint}")
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.rank,
        lora_alpha=recipe.alpha,
        lora_dropout=recipe.dropout,
        target_modules=list(recipe.modules) or "all-linear",
    )
    try:
        with warnings.catch_warnings():
            # peft notices GPT-2's transposed layers by itself, and says so.
            warnings.filterwarnings("ignore", "fan_in_fan_out")
            return get_peft_model(model, config).train()
    except ValueError as error:
        raise InvalidInput(f"peft refuses this recipe, so change its modules or dropout: {error}") from error


@torch.no_grad()
def _survey(model: Any) -> tuple[set[torch.nn.Linear], bool]:
    """Which linear layers read the batch once, as rows of tokens, and whether a row's result is its own."""
    probe = torch.tensor([loading.PROBE] * 2, device=model.device)
    linear = [layer for layer in model.modules() if type(layer) is torch.nn.Linear]
    read: dict[torch.nn.Module, list[torch.Size]] = {layer: [] for layer in linear}
    with ExitStack() as hooks:
        for layer in linear:
            hooks.enter_context(layer.register_forward_pre_hook(lambda one, given: read[one].append(given[0].shape)))
        before = loading.random_state(model.device)
        model.train()(input_ids=probe, use_cache=False)
    # A base with dropout of its own draws it for all rows from one stream.
    draws = not torch.equal(before, loading.random_state(model.device))
    regular = {layer for layer in linear if [shape[:-1] for shape in read[layer]] == [probe.shape]}
    return regular - {model.get_output_embeddings()}, not (draws or loading.rotates_by_batch(model))
