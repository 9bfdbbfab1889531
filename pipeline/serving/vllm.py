"""Sampling on vLLM without a server."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from counterfoil.ledger.extras import require
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local.api import check_prompts
from counterfoil.pipeline.sampler import Session, require_positive
from counterfoil.pipeline.serving.proof import adapter_rank

if TYPE_CHECKING:
    from counterfoil.pipeline.serving.vllm_engine import Engine


@dataclass(kw_only=True)
class VllmSampler:
    """Keeps one engine from arm to arm. A study stops it before training, and the next request starts it again."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of vLLM's engine, such as `dtype`, `max_model_len` or `tensor_parallel_size`."""
    width: int = 4
    """Attempts of one case to send before their verdicts are known."""
    _engine: "Engine | None" = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_positive(width=self.width)

    def identify(self, name: str) -> Model:
        return resolve(name).record()

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        limit = self.options.get("max_model_len")
        # -1 lets vLLM choose.
        check_prompts(name, prompts, sampling, limit if isinstance(limit, int) and limit > 0 else None)

    def prove(self, name: str, adapter: Path | None) -> None:
        with self.open(name, adapter):
            pass

    def release(self) -> None:
        """Stop the engine's process, which frees all of its memory."""
        if self._engine:
            self._engine.stop()
        self._engine = None

    @contextmanager
    def open(self, name: str, adapter: Path | None = None) -> Iterator[Session]:
        require("vllm", "vllm")
        # A forked engine would inherit the trainer's CUDA context and threads.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from counterfoil.pipeline.serving.vllm_engine import Engine, VllmSession

        checkpoint, rank = resolve(name), adapter_rank(adapter) if adapter else 0
        if self._engine is None or not self._engine.serves(checkpoint, rank):
            self.release()
            self._engine = Engine(checkpoint, rank, self.options)
        with closing(VllmSession(self._engine, adapter, self.width)) as session:
            yield session
