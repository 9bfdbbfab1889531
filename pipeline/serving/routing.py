"""Running some of a study's models, such as its teacher, somewhere else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from counterfoil.ledger.judge import Judge, Verdict
from counterfoil.ledger.receipts import Exhibit
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.sampler import Sampler, Session, judging, keeping, prove, release


@dataclass(frozen=True)
class Router:
    default: Sampler
    models: Mapping[str, Sampler]
    """By the name that the study gives the model. A revision after "@" is ignored."""

    def _sampler(self, name: str) -> Sampler:
        wanted = name.partition("@")[0]
        return next((one for key, one in self.models.items() if key.partition("@")[0] == wanted), self.default)

    def _alone(self, name: str) -> Sampler:
        """The model's sampler, once the others have let go of the GPU."""
        chosen = self._sampler(name)
        for other in (self.default, *self.models.values()):
            if other is not chosen:
                release(other)
        return chosen

    def identify(self, name: str) -> Model:
        return self._sampler(name).identify(name)

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        self._sampler(name).check(name, prompts, sampling)

    def open(self, name: str, adapter: Path | None = None) -> AbstractContextManager[Session]:
        return self._alone(name).open(name, adapter)

    def prove(self, name: str, adapter: Path | None) -> None:
        prove(self._alone(name), name, adapter)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        with ExitStack() as stack:
            for sampler in (self.default, *self.models.values()):
                stack.enter_context(keeping(sampler))
            yield

    def release(self) -> None:
        for sampler in (self.default, *self.models.values()):
            release(sampler)

    def judge_all(self, judge: Judge, exhibits: Sequence[Exhibit]) -> Iterable[Verdict]:
        return judging(self.default)(judge, exhibits)
