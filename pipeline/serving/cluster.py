"""Sampling, verifying and training on a Ray cluster. Only the driver writes to the ledger."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from counterfoil.ledger.extras import require
from counterfoil.ledger.judge import Judge, Verdict
from counterfoil.ledger.receipts import Exhibit, run_all
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Recipe, Sampling
from counterfoil.pipeline.local import Example, Trained, TransformersSampler, train_lora
from counterfoil.pipeline.sampler import Keepers, Sampler, SamplerError, Session, require_positive
from counterfoil.pipeline.trainer import Trainer


def _connect(address: str) -> None:
    """Join a running cluster, unless this process already has. None is ever started."""
    require("ray", "ray")
    import ray

    if not ray.is_initialized():
        try:
            ray.init(address=address)
        except (ConnectionError, ValueError) as error:
            raise SamplerError(f"no Ray cluster answers at {address!r}: start one with `ray start --head`") from error


@dataclass
class RaySampler:
    """Runs a copy of `worker` on each of `workers` actors, and the study's verifier on up to `verifiers` tasks."""

    worker: Sampler
    _: KW_ONLY
    workers: int = 1
    resources: Mapping[str, Any] = field(default_factory=lambda: {"num_cpus": 1})
    """Ray's options for each actor, such as `num_gpus`."""
    verifiers: int = 0
    """0 verifies on the driver, which is faster for a verifier that takes under a millisecond."""
    address: str = "auto"
    patience: float = 1800
    """Seconds to wait while no worker is ready."""
    _idle: list[Any] = field(default_factory=list, init=False, repr=False, compare=False)
    """Actors between two sessions."""
    _keepers: Keepers = field(default_factory=Keepers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_positive(workers=self.workers, patience=self.patience, verifiers=self.verifiers or 1)

    def identify(self, name: str) -> Model:
        return self.worker.identify(name)

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        self.worker.check(name, prompts, sampling)

    def prove(self, name: str, adapter: Path | None) -> None:
        with self.open(name, adapter):
            pass

    @contextmanager
    def open(self, name: str, adapter: Path | None = None) -> Iterator[Session]:
        _connect(self.address)
        from counterfoil.pipeline.serving.ray_session import RaySession

        with self.keeping(), closing(RaySession(self, name, adapter, self._idle)) as session:
            session.start()
            yield session

    def keeping(self) -> AbstractContextManager[None]:
        """Actors outlive their session until the outermost block ends. After it, the cluster has its room back."""
        return self._keepers.block(self)

    def release(self) -> None:
        if self._idle:
            from counterfoil.pipeline.serving.ray_host import dismiss

            dismiss(self._idle)
            self._idle.clear()

    def judge_all(self, judge: Judge, exhibits: Sequence[Exhibit]) -> Iterable[Verdict]:
        if not self.verifiers:
            return run_all(judge, exhibits)
        _connect(self.address)
        from counterfoil.pipeline.serving import ray_tasks

        return ray_tasks.judge_all(judge, exhibits, self.verifiers)


@dataclass(frozen=True)
class RayTrainer:
    """Runs `trainer` on a Ray actor for each run. A study's seeds train at once, as far as the cluster has room."""

    trainer: Trainer = train_lora
    _: KW_ONLY
    resources: Mapping[str, Any] = field(default_factory=lambda: {"num_cpus": 1})
    address: str = "auto"
    patience: float = 1800
    """Seconds to wait while no node has those resources, free or not."""
    identify: Callable[[str], Model] = TransformersSampler().identify
    """Gives a model's record, which must be the same on a worker as on the driver."""

    def __post_init__(self) -> None:
        require_positive(patience=self.patience)

    @contextmanager
    def ahead(
        self, name: str, examples: Sequence[Example], runs: Sequence[tuple[Recipe, int]], thinking: bool
    ) -> Iterator[Trainer]:
        _connect(self.address)
        from counterfoil.pipeline.serving.ray_tasks import Trainings

        with closing(Trainings(self, name, examples, runs, thinking)) as trainings:
            yield trainings

    def __call__(
        self, name: str, examples: Sequence[Example], recipe: Recipe, *, seed: int, thinking: bool, folder: Path
    ) -> Trained:
        with self.ahead(name, examples, [(recipe, seed)], thinking) as trainer:
            return trainer(name, examples, recipe, seed=seed, thinking=thinking, folder=folder)
