"""The LoRA training loop, for one seed or for several in step."""

import math
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from tqdm.auto import tqdm

from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.settings import Objective, Recipe
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import Checkpoint
from counterfoil.pipeline.local import curriculum, loading, preference
from counterfoil.pipeline.local.curriculum import Target
from counterfoil.pipeline.local.stack import Row, Stack
from counterfoil.pipeline.trainer import Example, Run, Trained

MAX_GRADIENT_NORM = 1.0
MAX_LANES = 8
_ACTIVATION_BYTES = 200
"""A generous count of what a backward pass keeps, per token, layer and hidden unit."""
_LOGIT_BYTES = 16
"""Per token and word of the vocabulary: the logit and its log-softmax, each with its gradient."""
_LORA_BYTES = 16
"""Per parameter: itself, its gradient and AdamW's two moments."""
_PASS_TOKENS = {"cpu": 384, "cuda": 16_384}
"""Past this, a larger batch is no faster per token."""
_PADDING = {"cpu": 0.15, "cuda": 0.5}
"""The share of its width by which a row may fall short, before a pass of its own is cheaper."""


class TrainingError(CounterfoilError):
    """Training could not finish. Nothing was saved."""


def train(
    checkpoint: Checkpoint,
    examples: Sequence[Example],
    recipe: Recipe,
    seeds: Sequence[int],
    thinking: bool,
    dtype: str | None,
    device: str | None,
) -> dict[int, Run]:
    """Train the first seed, and as many of the next as can go with it."""
    targets = curriculum.tokenize(Chat(checkpoint), examples, thinking)
    steps = curriculum.count_steps(targets, recipe)
    prefixes = curriculum.checkpoint_prefixes(recipe, steps)
    model = loading.load_model(checkpoint, dtype, device)
    try:
        with loading.own_random_state(model.device), torch.enable_grad():
            loading.seed(model.device, seeds[0])
            room = _tokens_that_fit(model)
            stack = Stack(model, recipe, seeds[: _lanes_that_fit(model, recipe)])
            longest = max(one.longest * (2 if one.negatives else 1) for one in targets)
            recomputes = model.supports_gradient_checkpointing and longest > room
            if recomputes:
                _recompute_activations(model)
            lanes = [_Lane(stack, lane, targets, recipe) for lane in range(len(stack.seeds))]
            for step in tqdm(range(steps), desc="train", unit="step", disable=None, leave=False):
                for lane, loss in zip(lanes, _losses(stack, lanes, step, recipe, room), strict=True):
                    lane.step(loss, curriculum.learning_rate(recipe, step, steps))
                    if (prefix := prefixes.get(step + 1)) is not None:
                        lane.files |= {prefix + name: file for name, file in stack.files(lane.at, checkpoint).items()}
        log = {"trainer": "peft", **loading.describe(model), "checkpointing": recomputes, "stack": stack.seeds}
        return {lane.seed: Run(Trained(steps, log | {"loss": lane.losses}), lane.files) for lane in lanes}
    except torch.OutOfMemoryError as error:
        raise TrainingError("the device ran out of memory: train on shorter targets, or free it") from error


def _tokens_that_fit(model: Any) -> int:
    """How many tokens' activations and logits half of the free memory holds."""
    config = model.config.get_text_config()
    activations = config.num_hidden_layers * config.hidden_size * _ACTIVATION_BYTES
    per_token: int = activations + config.vocab_size * _LOGIT_BYTES
    return loading.free_bytes(model.device) // 2 // per_token


def _lanes_that_fit(model: Any, recipe: Recipe) -> int:
    """How many LoRAs a quarter of the free memory holds, were every matrix adapted."""
    size = recipe.rank * sum(sum(weight.shape) for weight in model.parameters() if weight.ndim == 2)
    return max(1, min(MAX_LANES, loading.free_bytes(model.device) // 4 // int(size * _LORA_BYTES)))


def _recompute_activations(model: Any) -> None:
    with warnings.catch_warnings():
        # Its new name is missing from the older versions of transformers that we support.
        warnings.filterwarnings("ignore", "`gradient_checkpointing_enable` is deprecated")
        model.gradient_checkpointing_enable({"use_reentrant": False})


class _Lane:
    """One seed's run. It shares nothing with the others but the passes through the base."""

    def __init__(self, stack: Stack, at: int, targets: Sequence[Target], recipe: Recipe) -> None:
        self.at, self.seed = at, stack.seeds[at]
        self.batches = curriculum.batches(targets, recipe, self.seed)
        self.losses: list[float] = []
        self.files: dict[str, bytes] = {}
        self._noise = random.Random(f"dropout {self.seed}")
        self._parameters = stack.parameters(at)
        self._optimizer = torch.optim.AdamW(self._parameters, weight_decay=0.0, fused=True)

    def row(self, target: Target) -> Row:
        return Row(self.at, target, self._noise.getrandbits(48))

    def step(self, loss: float, rate: float) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=True)
        if not math.isfinite(loss + norm.item()):
            raise TrainingError(
                f"the loss or its gradient is not finite at step {len(self.losses) + 1} of seed {self.seed}: "
                "lower the learning rate"
            )
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=False)
        self.losses.append(round(loss, 6))


def _losses(stack: Stack, lanes: Sequence[_Lane], step: int, recipe: Recipe, room: int) -> list[float]:
    """Add every lane's gradient for this step, and give its loss."""
    if recipe.objective:
        return [_joint_loss(stack, lane, lane.batches[step], recipe.objective) for lane in lanes]
    supervised = [sum(len(target.completion) for target in lane.batches[step]) for lane in lanes]
    losses: defaultdict[int, float] = defaultdict(float)
    for rows in _passes(stack, [lane.row(target) for lane in lanes for target in lane.batches[step]], room):
        shares = stack.losses(rows) / torch.tensor([supervised[row.lane] for row in rows], device=stack.model.device)
        shares.sum().backward()
        for row, share in zip(rows, shares.tolist(), strict=True):
            losses[row.lane] += share
    return [losses[lane.at] for lane in lanes]


def _passes(stack: Stack, rows: Sequence[Row], room: int) -> Iterator[list[Row]]:
    """Rows of similar length, as many at once as is faster and fits."""
    kind = stack.model.device.type
    most = min(room, _PASS_TOKENS[kind]) if stack.batches_rows else 0
    together: list[Row] = []
    for row in sorted(rows, key=lambda row: -row.target.read):
        if together:
            width = together[0].target.read
            if (len(together) + 1) * width > most or row.target.read < (1 - _PADDING[kind]) * width:
                yield together
                together = []
        together.append(row)
    yield together


def _joint_loss(stack: Stack, lane: _Lane, batch: Sequence[Target], objective: Objective) -> float:
    def weighed(target: Target) -> tuple[torch.Tensor, float]:
        return stack.losses([lane.row(target)])[0] / len(target.completion), target.weight / len(batch)

    return sum(preference.backward(*weighed(one), map(weighed, one.negatives), objective.beta) for one in batch)
