"""The Ray actor that runs a copy of a sampler."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, NamedTuple

import ray

from counterfoil.ledger.records import Model
from counterfoil.pipeline.sampler import Reply, Request, Sampler, SamplerError, Session, release
from counterfoil.pipeline.serving.ray_tasks import require_same
from counterfoil.pipeline.trainer import Files, unpack

_CLOSING_SECONDS = 30


class Facts(NamedTuple):
    capacity: int
    width: int
    engine: Mapping[str, object]


class Host:
    """Holds one session at a time. A thread drives it, and takes in new requests between its steps."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    async def open(self, name: str, model: Model, adapter: Files | None) -> Facts:
        self._inbox: SimpleQueue[tuple[Request, Future[Reply]] | None] = SimpleQueue()
        self._facts: Future[Facts] = Future()
        self._waiting: dict[Request, Future[Reply]] = {}
        self._thread = Thread(target=self._run, args=(self._sampler, name, model, adapter), daemon=True)
        self._thread.start()
        return await asyncio.wrap_future(self._facts)

    async def sample(self, request: Request) -> Reply:
        reply: Future[Reply] = Future()
        self._inbox.put((request, reply))
        return await asyncio.wrap_future(reply)

    async def close(self) -> None:
        self._inbox.put(None)
        await asyncio.to_thread(self._thread.join)

    async def release(self) -> None:
        await asyncio.to_thread(release, self._sampler)

    def _run(self, sampler: Sampler, name: str, model: Model, adapter: Files | None) -> None:
        try:
            require_same(sampler.identify, name, model)
            with TemporaryDirectory() as scratch:
                folder = Path(scratch, "adapter")
                if adapter is not None:
                    unpack(adapter, folder)
                with sampler.open(name, None if adapter is None else folder) as session:
                    self._facts.set_result(Facts(session.capacity, session.width, dict(session.engine)))
                    self._pump(session)
        except BaseException as caught:  # after a `sys.exit`, too, the driver is waiting for an answer
            error = caught if isinstance(caught, Exception) else SamplerError(f"the sampler ended with {caught!r}")
            if not self._facts.done():
                self._facts.set_exception(error)
            for reply in self._waiting.values():
                reply.set_exception(error)
            for _, late in iter(self._inbox.get, None):
                late.set_exception(error)

    def _pump(self, session: Session) -> None:
        while True:
            fresh = []
            while not (self._waiting and self._inbox.empty()):
                if (asked := self._inbox.get()) is None:
                    return
                self._waiting[asked[0]] = asked[1]
                fresh.append(asked[0])
            session.submit(fresh)
            for request, reply in session.collect():
                self._waiting.pop(request).set_result(reply)


def ended(calls: Sequence[Any]) -> set[Any]:
    """The calls that end, well or badly, in the time that an actor gets to wind down."""
    return set(ray.wait(list(calls), num_returns=len(calls), timeout=_CLOSING_SECONDS)[0]) if calls else set()


def dismiss(actors: Sequence[Any]) -> None:
    """An engine may be a process of its own, so it is stopped before its actor is."""
    ended([actor.release.remote() for actor in actors])
    for actor in actors:
        ray.kill(actor)
