"""The interface between a study and whatever runs its models."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from counterfoil.ledger.errors import CounterfoilError, InvalidInput
from counterfoil.ledger.reasoning import split_reasoning
from counterfoil.ledger.receipts import Runner, run_all
from counterfoil.ledger.records import Finish, Model
from counterfoil.ledger.settings import Sampling


class SamplerError(CounterfoilError):
    """Sampling cannot go on. What was recorded is kept, and the same call resumes."""


@dataclass(frozen=True, eq=False)
class Request:
    prompt: str
    """A JSON list of chat messages. Requests with equal prompts can share the work of reading it."""
    sampling: Sampling
    seed: int


class Reply(NamedTuple):
    response: str = ""
    """The answer without its reasoning, or the cause when `finish` is "failed"."""
    reasoning: str | None = None
    finish: Finish = "stop"
    served: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    """This request's share of the engine's time: the shares of a batch add up to its duration."""


def split_message(content: str, reasoning: str | None) -> tuple[str | None, str, bool]:
    """As `split_reasoning`, for a chat message whose host may have taken the reasoning out already."""
    if not reasoning:
        return split_reasoning(content)
    answer = content.lstrip("\n")
    return reasoning.strip("\n"), answer, not answer


class Session(Protocol):
    """One loaded model, with or without an adapter."""

    @property
    def capacity(self) -> int:
        """How many requests to keep in flight."""

    @property
    def width(self) -> int:
        """How many attempts of one case are worth sending before their verdicts are known."""

    @property
    def engine(self) -> Mapping[str, object]:
        """What could change a response besides its slot: library versions, device, dtype, batching."""

    def submit(self, requests: Sequence[Request]) -> None: ...

    def collect(self) -> list[tuple[Request, Reply]]:
        """Wait for at least one submitted request to end, and return those that have."""


class Sampler(Protocol):
    """A sampler may also have the methods that `prove`, `keeping`, `release` and `judging` call."""

    def identify(self, name: str) -> Model:
        """Resolve a model's name or folder to its record, without loading it."""

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        """Raise InvalidInput if a prompt and its answer could not fit in the model's context."""

    def open(self, name: str, adapter: Path | None = None) -> AbstractContextManager[Session]: ...


def prove(sampler: Sampler, name: str, adapter: Path | None) -> None:
    """Raise what opening this arm would raise, where the sampler can tell beforehand."""
    if hasattr(sampler, "prove"):
        sampler.prove(name, adapter)


def keeping(sampler: Sampler) -> AbstractContextManager[object]:
    """Several sessions follow, so the sampler may keep what it has started until the block ends."""
    return sampler.keeping() if hasattr(sampler, "keeping") else nullcontext()


def release(sampler: Sampler) -> None:
    """Have the sampler free the GPU, if it keeps a model loaded between sessions."""
    if hasattr(sampler, "release"):
        sampler.release()


@dataclass
class Keepers:
    """The `keeping` blocks that a sampler is inside. It is released when the outermost one ends."""

    depth: int = 0

    @contextmanager
    def block(self, sampler: Sampler) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            if not self.depth:
                release(sampler)


def judging(sampler: Sampler) -> Runner:
    """Where verifiers run: on the sampler's workers if it has any, or else here."""
    return getattr(sampler, "judge_all", run_all)


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise InvalidInput(f"the sampler's `{name}` must be positive, not {value}")
