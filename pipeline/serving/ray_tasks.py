"""Verifiers and trainings on Ray. Ray places them, and runs them again when their worker is lost."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError

from counterfoil.ledger.errors import CounterfoilError, InvalidInput
from counterfoil.ledger.judge import Judge, Verdict
from counterfoil.ledger.receipts import Exhibit, run_all
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Recipe
from counterfoil.pipeline.sampler import SamplerError
from counterfoil.pipeline.trainer import Example, Files, Run, Trained

if TYPE_CHECKING:
    from counterfoil.pipeline.serving.cluster import RayTrainer

RETRIES = 3
_POLL_SECONDS = 10


def pack(folder: Path) -> Files:
    """Adapters travel by value, so the nodes need no shared disk."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@contextmanager
def explained(work: str) -> Iterator[None]:
    """A worker's own error as it would be raised here, and Ray's as one that says how to go on."""
    try:
        yield
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, CounterfoilError):
            raise error.cause from None
        raise SamplerError(
            f"{work} failed on Ray. What was finished is on record: run again to resume. {error}"
        ) from error


def share(value: object, what: str) -> Any:
    try:
        return ray.put(value)
    except TypeError as error:
        raise InvalidInput(f"{what} cannot be sent to Ray's workers: {error}") from error


def require_same(identify: Callable[[str], Model], name: str, model: Model) -> None:
    if identify(name) != model:
        raise SamplerError(f"a Ray worker finds other files than the driver under the name {name!r}")


# Verifiers reserve no CPU: the samplers' actors may hold them all, and would wait for these tasks for ever.
@ray.remote(num_cpus=0, max_retries=RETRIES, scheduling_strategy="SPREAD")
def _judge(judge: Any, verifier: str, exhibits: Sequence[Exhibit]) -> list[Verdict]:
    if judge.verifier.id != verifier:
        raise SamplerError("a Ray worker has another version of the verifier: install the driver's on every node")
    return list(run_all(judge, exhibits))


def judge_all(judge: Judge, exhibits: Sequence[Exhibit], at_once: int) -> list[Verdict]:
    verifier, shared, size = judge.verifier.id, share(judge, "the task"), -(-len(exhibits) // at_once)
    with explained("verifying"):
        parts = ray.get(
            [_judge.remote(shared, verifier, exhibits[at : at + size]) for at in range(0, len(exhibits), size)]
        )
    return [verdict for part in parts for verdict in part]


class _Training:
    """An actor for one run. A task would not do: cancelling one just as it ends makes Ray abort the driver."""

    def run(
        self, settings: Any, name: str, model: Model, examples: Any, recipe: Recipe, seed: int, thinking: bool
    ) -> Run:
        require_same(settings.identify, name, model)
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "adapter")
            trained = settings.trainer(name, examples, recipe, seed=seed, thinking=thinking, folder=folder)
            return Run(trained, pack(folder))


def _some_node_has(options: Mapping[str, Any]) -> bool:
    needs = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    needs |= options.get("resources") or {}
    if kind := options.get("accelerator_type"):
        needs[f"accelerator_type:{kind}"] = 1
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return any(all(node.get(name, 0) >= (amount or 0) for name, amount in needs.items()) for node in nodes)


class Trainings:
    """Starts every run at once. Called as a trainer, it waits for one of them and saves its files."""

    def __init__(
        self,
        settings: "RayTrainer",
        name: str,
        examples: Sequence[Example],
        runs: Sequence[tuple[Recipe, int]],
        thinking: bool,
    ) -> None:
        self._settings = settings
        shared = share(settings, "the trainer"), name, settings.identify(name), share(examples, "the targets")
        # Only restarts are limited: calls to a lost node would use up their retries before Ray declares it dead.
        training: Any = ray.remote(num_cpus=1, max_restarts=RETRIES, max_task_retries=-1)(_Training)
        actors = {run: training.options(**settings.resources).remote() for run in dict.fromkeys(runs)}
        self._started = {run: actor.run.remote(*shared, *run, thinking) for run, actor in actors.items()}
        self._running = {self._started[run]: actor for run, actor in actors.items()}
        self._fetched: dict[Any, Run] = {}

    def __call__(
        self, name: str, examples: Sequence[Example], recipe: Recipe, *, seed: int, thinking: bool, folder: Path
    ) -> Trained:
        with explained("training"):
            self._wait(call := self._started.pop((recipe, seed)))
            run: Run = self._fetched.pop(call) if call in self._fetched else ray.get(call)
        return run.save(folder)

    def _wait(self, call: Any) -> None:
        """A training may run, or stand in line, for any time. Only one that no node could take is given up."""
        resources, patience, possible = self._settings.resources, self._settings.patience, time.monotonic()
        while call in self._running:
            if ended := ray.wait(list(self._running), timeout=min(patience, _POLL_SECONDS))[0]:
                self._retire(ended[0])
            if ended or _some_node_has(resources):
                possible = time.monotonic()
            elif time.monotonic() - possible >= patience:
                raise SamplerError(
                    f"no Ray node has had {dict(resources)} for {patience:g} s, so training cannot go on. "
                    "What was finished is on record: add such a node or change `resources`, and run again to resume"
                )

    def _retire(self, call: Any) -> None:
        """Make room for the next run. Ray cannot remake a killed actor's result, so that is fetched first."""
        with suppress(RayError):  # raised again when this run is asked for
            self._fetched[call] = ray.get(call)
        ray.kill(self._running.pop(call))

    def close(self) -> None:
        for actor in self._running.values():
            ray.kill(actor)
