"""The entry points, which put off importing torch until a model has to run."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.extras import require
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Recipe, Sampling
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.sampler import Keepers, Session
from counterfoil.pipeline.trainer import Example, Run, Trained, Trainer

if TYPE_CHECKING:
    from counterfoil.pipeline.local.base import Base


def _prepare_torch() -> None:
    require("train", "torch", "transformers", "peft")
    # OpenMP reads this when torch is imported. Threads that spin starve each other on a busy machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")


def _release_memory(*, of_model: bool = True) -> None:
    """Only a model holds reference cycles, and looking for them takes a quarter of a second."""
    import torch

    if of_model:
        gc.collect()
    torch.cuda.empty_cache()


def check_prompts(name: str, prompts: Iterable[str], sampling: Sampling, context: int | None = None) -> None:
    """`context` is an engine's own limit, which stands in for the checkpoint's."""
    _prepare_torch()
    chat = Chat(resolve(name))
    chat.context = context or chat.context
    for prompt in prompts:
        chat.check_room(chat.prompt(prompt, thinking=sampling.thinking), sampling.max_tokens)


@dataclass(frozen=True)
class TransformersSampler:
    """Samples in this process. By default on CUDA where there is one, and in bfloat16 where it is native."""

    dtype: str | None = None
    device: str | None = None
    cache_bytes: int | None = None
    """Memory for what has been read so far. By default, a share of what is free once the model is loaded."""
    _idle: list["Base"] = field(default_factory=list, init=False, repr=False, compare=False)
    _keepers: Keepers = field(default_factory=Keepers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.cache_bytes is not None and self.cache_bytes <= 0:
            raise InvalidInput(f"cache_bytes must be positive, not {self.cache_bytes}")

    def identify(self, name: str) -> Model:
        return resolve(name).record()

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        check_prompts(name, prompts, sampling)

    def prove(self, name: str, adapter: Path | None) -> None:
        if adapter is not None:
            with self.keeping():
                self._put_back(self._take(name, adapter))

    @contextmanager
    def open(self, name: str, adapter: Path | None = None) -> Iterator[Session]:
        base = self._take(name, adapter)
        from counterfoil.pipeline.local.session import LocalSession

        try:
            with closing(LocalSession(base, self.cache_bytes)) as session:
                yield session
            self._put_back(base)
        finally:
            del base
            _release_memory(of_model=not self._idle)

    def keeping(self) -> AbstractContextManager[None]:
        """The last model stays loaded until the outermost block ends, for the next session to use if it can."""
        return self._keepers.block(self)

    def release(self) -> None:
        if self._idle:
            self._idle.clear()
            _release_memory()

    def _take(self, name: str, adapter: Path | None) -> "Base":
        _prepare_torch()
        checkpoint, folder = resolve(name), adapter and Path(adapter)
        from counterfoil.pipeline.local.base import Base

        # Taken before it is looked at, as another thread may want it too.
        base = self._idle.pop() if self._idle else None
        if base and not base.serves(checkpoint, folder):
            base = None
            _release_memory()
        base = base or Base(checkpoint, self.dtype, self.device)
        if folder and base.adapter is None:
            base.attach(folder)
        return base

    def _put_back(self, base: "Base") -> None:
        if self._keepers.depth:
            self._idle[:] = [base]


@dataclass(frozen=True)
class TransformersTrainer:
    """Trains LoRAs in this process. It chooses `dtype` and `device` as the sampler does."""

    dtype: str | None = None
    device: str | None = None

    def __call__(
        self, name: str, examples: Sequence[Example], recipe: Recipe, *, seed: int, thinking: bool, folder: Path
    ) -> Trained:
        with self.ahead(name, examples, [(recipe, seed)], thinking) as trainer:
            return trainer(name, examples, recipe, seed=seed, thinking=thinking, folder=folder)

    @contextmanager
    def ahead(
        self, name: str, examples: Sequence[Example], runs: Sequence[tuple[Recipe, int]], thinking: bool
    ) -> Iterator[Trainer]:
        """A trainer for these runs, which trains the later seeds of a recipe along with the one that is asked for."""
        if not examples:
            raise InvalidInput("there is nothing to train on: give at least one example")
        _prepare_torch()
        from counterfoil.pipeline.local import training

        waiting = dict.fromkeys(runs)
        done: dict[tuple[Recipe, int], Run] = {}

        def trainer(
            name: str, examples: Sequence[Example], recipe: Recipe, *, seed: int, thinking: bool, folder: Path
        ) -> Trained:
            if (recipe, seed) not in done:
                seeds = [seed, *(other for same, other in waiting if same == recipe and other != seed)]
                folder.mkdir(parents=True, exist_ok=True)  # Better to fail on this before training than after.
                try:
                    made = training.train(resolve(name), examples, recipe, seeds, thinking, self.dtype, self.device)
                finally:
                    _release_memory()
                for one, run in made.items():
                    waiting.pop((recipe, one), None)
                    done[recipe, one] = run
            return done.pop((recipe, seed)).save(folder)

        yield trainer


def train_lora(
    name: str,
    examples: Sequence[Example],
    recipe: Recipe,
    *,
    seed: int,
    thinking: bool,
    folder: Path,
    dtype: str | None = None,
    device: str | None = None,
) -> Trained:
    """Train an adapter for model `name` and save it in `folder`, as an ordinary PEFT adapter."""
    trainer = TransformersTrainer(dtype, device)
    return trainer(name, examples, recipe, seed=seed, thinking=thinking, folder=Path(folder))
