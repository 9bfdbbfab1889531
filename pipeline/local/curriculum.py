"""What a training run is shown: its targets as tokens, their order, and the learning rate at each step."""

import math
import random
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.settings import Recipe
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.trainer import Example


class Target(NamedTuple):
    prompt: Sequence[int]
    completion: Sequence[int]
    weight: float
    negatives: Sequence["Target"] = ()

    @property
    def read(self) -> int:
        """How many tokens the model reads. The end-of-turn token is only predicted."""
        return len(self.prompt) + len(self.completion) - 1

    @property
    def longest(self) -> int:
        return max(one.read for one in (self, *self.negatives))


def tokenize(chat: Chat, examples: Sequence[Example], thinking: bool) -> list[Target]:
    targets = []
    for number, example in enumerate(examples, 1):
        prompt = chat.prompt(example.prompt, thinking=thinking)
        if example.served not in (None, prompt.served):
            raise InvalidInput(
                f"target {number} was sampled from other prompt tokens than it would be trained on: "
                "use the tokenizer, chat template and thinking setting that served it"
            )
        completion = chat.completion(prompt, example.response, example.reasoning, thinking=thinking)
        negatives = [
            Target(prompt.ids, chat.completion(prompt, one.response, one.reasoning, thinking=thinking), one.weight)
            for one in example.negatives
        ]
        targets.append(target := Target(prompt.ids, completion, example.weight, negatives))
        if chat.context and target.longest > chat.context:
            raise InvalidInput(
                f"target {number} and its prompt are {target.longest + 1} tokens, past the model's context of "
                f"{chat.context}. Targets are never cut short: harvest shorter ones, or use another model"
            )
    return targets


def count_steps(targets: Sequence[Target], recipe: Recipe) -> int:
    return recipe.max_steps or recipe.epochs * math.ceil(len(targets) / recipe.batch_size)


def batches(targets: Sequence[Target], recipe: Recipe, seed: int) -> list[list[Target]]:
    shuffler, size = random.Random(seed), recipe.batch_size
    epochs = (shuffler.sample(targets, len(targets)) for _ in range(recipe.max_steps or recipe.epochs))
    cut = (epoch[start : start + size] for epoch in epochs for start in range(0, len(epoch), size))
    return list(islice(cut, count_steps(targets, recipe)))


def checkpoint_prefixes(recipe: Recipe, steps: int) -> dict[int, str]:
    """The steps after which an adapter is saved, each with what its files' names begin with."""
    count = recipe.checkpoints or 1
    if count > steps:
        raise InvalidInput(f"the recipe saves {count} checkpoints in {steps} steps: save fewer, or train longer")
    earlier = (steps * place // count for place in range(1, count))
    return {step: f"step-{step}." for step in earlier} | {steps: ""}


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """Linear warmup, then cosine decay. No step has a rate of zero, so even a single one trains."""
    warmup = math.ceil(recipe.warmup * steps)
    if step < warmup:
        return recipe.lr * (step + 1) / (warmup + 1)
    return recipe.lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
