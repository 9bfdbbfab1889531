"""One model on many Ray actors. A request whose actor is lost goes to another, with the same seed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from counterfoil.ledger.errors import InvalidInput
from counterfoil.pipeline.sampler import Reply, Request, SamplerError
from counterfoil.pipeline.serving.ray_host import Facts, Host, ended
from counterfoil.pipeline.serving.ray_tasks import RETRIES, explained, pack, share

if TYPE_CHECKING:
    from counterfoil.pipeline.serving.cluster import RaySampler

_MOST_CALLS = 100_000
_LEAST_GRACE, _MOST_GRACE = 5, 60


@dataclass(eq=False)
class _Worker:
    actor: Any
    facts: Facts | None = None
    load: int = 0


def _is_loss(error: RayError, request: Request | None) -> bool:
    """Whether a new worker may do better. It would refuse the same model, or the same input."""
    if isinstance(error, RayTaskError):
        return request is not None and not isinstance(error.cause, InvalidInput)
    return isinstance(error, RayActorError | OutOfMemoryError | ObjectLostError | NodeDiedError)


class RaySession:
    def __init__(self, settings: "RaySampler", name: str, adapter: Path | None, idle: list[Any]) -> None:
        """Actors are taken from `idle` before new ones are started, and go there when the session closes."""
        self._settings, self._idle = settings, idle
        files = share(pack(adapter), "the adapter") if adapter else None
        self._sampler, self._arm = share(settings.worker, "the sampler"), (name, settings.identify(name), files)
        self._workers: list[_Worker] = []
        self._calls: dict[Any, tuple[_Worker, Request | None]] = {}
        """What each call in flight asks: a request, or with None whether its worker is ready."""
        self._unsent: list[Request] = []
        self._losses = 0
        self.width = 1
        self.engine: Mapping[str, object] = {}
        """That of the worker whose replies were collected last. Nodes may differ in their GPUs."""

    @property
    def capacity(self) -> int:
        return max(sum(worker.facts.capacity for worker in self._workers if worker.facts), 1)

    def start(self) -> None:
        """The others get about as long again as the first worker took, or it would be sent the whole first wave."""
        began = time.monotonic()
        for _ in range(self._settings.workers):
            self._hire()
        while not self._ready():
            self._step()
        deadline = time.monotonic() + min(max(time.monotonic() - began, _LEAST_GRACE), _MOST_GRACE)
        while self._calls and ray.wait(list(self._calls), timeout=max(deadline - time.monotonic(), 0))[0]:
            self._step()

    def submit(self, requests: Sequence[Request]) -> None:
        """They go to one worker, which reads their shared prompt once."""
        worker = min(self._ready(), key=lambda one: one.load, default=None)
        if worker is None:
            self._unsent += requests
            return
        worker.load += len(requests)
        self._calls |= {worker.actor.sample.remote(request): (worker, request) for request in requests}

    def collect(self) -> list[tuple[Request, Reply]]:
        replies: list[tuple[Request, Reply]] = []
        while not replies and (self._unsent or any(worker.load for worker in self._workers)):
            replies = self._step()
        return replies

    def close(self) -> None:
        closing = {worker: worker.actor.close.remote() for worker in self._ready()}
        closed = ended(list(closing.values()))
        for worker in self._workers:
            if closing.get(worker) in closed:
                self._idle.append(worker.actor)
            else:
                ray.kill(worker.actor)

    def _ready(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.facts]

    def _hire(self) -> None:
        """Ray starts the actor when and where there is room. Until then the others carry the load."""
        if self._idle:
            actor = self._idle.pop()
        else:
            host: Any = ray.remote(Host)
            actor = host.options(max_concurrency=_MOST_CALLS, **self._settings.resources).remote(self._sampler)
        self._workers.append(worker := _Worker(actor))
        self._calls[actor.open.remote(*self._arm)] = worker, None

    def _step(self) -> list[tuple[Request, Reply]]:
        calls, patience = list(self._calls), self._settings.patience
        if not ray.wait(calls, timeout=None if self._ready() else patience)[0]:
            raise SamplerError(
                f"no Ray worker with {dict(self._settings.resources)} was ready within {patience:g} s. "
                "What was sampled is on record: free those resources or raise `patience`, and run again to resume"
            )
        replies: list[tuple[Request, Reply]] = []
        loss = refusal = None
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
            if call not in self._calls:
                continue
            worker, request = self._calls[call]
            if replies and worker.facts and worker.facts.engine != self.engine:
                continue
            try:
                result = ray.get(call)
            except RayError as error:
                if _is_loss(error, request):
                    loss = error
                    self._replace(worker)
                else:
                    refusal = error
                continue
            del self._calls[call]
            if request is None:
                worker.facts, self.width = result, result.width
            elif worker.facts:
                worker.load, self._losses, self.engine = worker.load - 1, 0, worker.facts.engine
                replies.append((request, result))
        # Replies are handed over first. A refused call stays in flight, so the next step meets it again.
        if refusal and not replies:
            with explained("sampling"):
                raise refusal
        if self._losses > RETRIES * self._settings.workers:
            raise SamplerError(
                f"{self._losses} Ray workers were lost with no reply in between. "
                f"What was sampled is on record: run again to resume. The last loss: {loss}"
            )
        unsent, self._unsent = self._unsent, []
        for request in unsent:
            self.submit([request])
        return replies

    def _replace(self, lost: _Worker) -> None:
        """Its calls are forgotten before they are made again, so a late reply can never be a second one."""
        self._losses += 1
        self._workers.remove(lost)
        ray.kill(lost.actor)
        self._unsent += [request for worker, request in self._calls.values() if worker is lost and request]
        self._calls = {call: asked for call, asked in self._calls.items() if asked[0] is not lost}
        self._hire()
