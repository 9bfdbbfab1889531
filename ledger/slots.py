"""Slots: where an attempt belongs, which seed it gets, and how far it has come."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import msgspec

from counterfoil.ledger import keys
from counterfoil.ledger.canonical import derive_seed, digest, encode
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Candidate, Case, Protocol, Receipt
from counterfoil.ledger.settings import Sampling, Source


class Series(msgspec.Struct, frozen=True, dict=True, array_like=True):
    """The attempts of one model on one prompt. No protocol is part of it, so a later one adopts them."""

    model: str
    prompt: str
    sampling: Sampling
    steered: bool
    study_seed: int
    realization: int

    @cached_property
    def id(self) -> str:
        return digest(encode(self))

    def seed(self, attempt: int) -> int:
        return derive_seed(self.id, attempt)

    @classmethod
    def of_source(cls, protocol: Protocol, source: Source, case: Case) -> "Series":
        return cls(source.model or protocol.recipient, case.prompt, source.sampling, source.steered, protocol.seed, 0)

    @staticmethod
    def of_candidate(history: History, candidate: Candidate) -> "Series":
        return _recent_series(
            candidate.model,
            candidate.prompt,
            candidate.sampling,
            candidate.feedback is not None,
            history.get(Protocol, candidate.protocol).seed,
            candidate.realization,
        )


# A series' candidates come close together, and each is asked for its series' id by two rules and the index.
_recent_series = lru_cache(4096)(Series)


class Slot(NamedTuple):
    attempt: int
    state: Literal["unsampled", "unverified", "failed", "settled"]
    requests: tuple[Candidate, ...] = ()
    """Every request on record: the failed ones, then the one that was answered."""
    receipt: Receipt | None = None

    @property
    def closed(self) -> bool:
        return self.state in ("failed", "settled")

    @property
    def accepted(self) -> str | None:
        """The parsed output, if it passed."""
        return self.receipt.output if self.receipt and self.receipt.outcome == "accepted" else None


def requests_in(history: History, series: Series, attempt: int) -> list[Candidate]:
    return list(history.load(Candidate, history.filed(keys.slot(series.id, attempt))))


def receipts_for(history: History, candidate: str, case: str, contract: str, verifier: str) -> list[Receipt]:
    """One verifier's errors on a candidate, then its verdict if it gave one."""
    wanted = (case, contract, verifier)
    return [r for r in history.citing(candidate, Receipt) if (r.case, r.contract, r.verifier) == wanted]


def slot_of(history: History, protocol: Protocol, case: Case, requests: tuple[Candidate, ...]) -> Slot:
    last = requests[-1]
    if last.response is None:
        return Slot(last.attempt, "failed" if len(requests) > protocol.retries else "unsampled", requests)
    receipts = receipts_for(history, last.id, case.id, protocol.contract, protocol.verifier)
    receipts = receipts[: protocol.retries + 1]
    if receipts and receipts[-1].outcome != "error":
        return Slot(last.attempt, "settled", requests, receipts[-1])
    if len(receipts) > protocol.retries or tainted_by(history, [last.id]):
        return Slot(last.attempt, "failed", requests)
    return Slot(last.attempt, "unverified", requests)


def slots(
    history: History, protocol: Protocol, case: Case, series: Series, budget: int, only: Iterable[int] | None = None
) -> dict[int, Slot]:
    """The slots within `budget` that have anything on record, as this protocol's retry limit reads them."""
    filed = [keys.series(series.id)] if only is None else [keys.slot(series.id, attempt) for attempt in only]
    requests: dict[int, list[Candidate]] = defaultdict(list)
    for key in filed:
        for candidate in history.load(Candidate, history.filed(key)):
            if candidate.attempt < budget and candidate.retry <= protocol.retries:
                requests[candidate.attempt].append(candidate)
    return {attempt: slot_of(history, protocol, case, tuple(made)) for attempt, made in requests.items()}


def needed(on_record: dict[int, Slot], attempts: range, keep: int | None, passed: Iterable[str] = ()) -> Iterator[Slot]:
    """Slots in attempt order, up to the one that gives `keep` distinct passes with those `passed` before, or all."""
    passes = set(passed)
    for attempt in attempts:
        if len(passes) == keep:
            return
        slot = on_record.get(attempt) or Slot(attempt, "unsampled")
        yield slot
        if output := slot.accepted:
            passes.add(output)
