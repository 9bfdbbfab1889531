"""Filling slots: keep a sampler busy, record every reply, verify it, and ask only for what is still needed.

All progress is read from the ledger, so a run that was killed resumes by being started again.
"""

import json
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Never

from tqdm.auto import tqdm

from counterfoil.ledger import Candidate, Case, Receipt
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.cases import as_text
from counterfoil.ledger.slots import Series, Slot, needed, slots
from counterfoil.pipeline.frozen import Frozen, UnsoundVerifier
from counterfoil.pipeline.sampler import Reply, Request, Session, judging

_ERRORS_IN_A_ROW, _CASES_IN_ERROR = 16, 4


@dataclass
class Job:
    """One series of attempts on one case."""

    case: Case
    series: Series
    attempts: int
    keep: int | None = None
    """Stop at this many distinct passes."""
    sample: bool = True
    feedback: str | None = None


@dataclass
class Budget:
    """What is left. A request reserves its whole token limit, so the token budget is never overrun."""

    tokens: float = math.inf
    milliseconds: float = math.inf

    def reserve(self, wanted: int, max_tokens: int) -> int:
        granted = int(min(wanted, max(self.tokens, 0) / max_tokens)) if self.milliseconds > 0 else 0
        self.tokens -= granted * max_tokens
        return granted

    def settle(self, candidate: Candidate) -> None:
        self.tokens += candidate.sampling.max_tokens - candidate.completion_tokens
        self.milliseconds -= candidate.milliseconds


def as_candidate(
    protocol: str,
    job: Job,
    slot: Slot,
    reply: Reply,
    engine: Mapping[str, object] | None = None,
    *,
    imported: bool = False,
) -> tuple[Candidate, list[str]]:
    """A reply as a record, and the texts that it cites."""
    texts: list[str] = []

    def stored(text: str | None) -> str | None:
        if text is None:
            return None
        texts.append(text)
        return text_id(text)

    failed = reply.finish == "failed"
    candidate = Candidate(
        protocol=protocol,
        case=job.case.id,
        model=job.series.model,
        prompt=job.case.prompt,
        feedback=stored(job.feedback),
        sampling=job.series.sampling,
        realization=job.series.realization,
        attempt=slot.attempt,
        retry=len(slot.requests),
        seed=job.series.seed(slot.attempt),
        response=None if failed else stored(reply.response),
        reasoning=stored(reply.reasoning),
        failure=stored(reply.response) if failed else None,
        finish=reply.finish,
        served=reply.served,
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
        milliseconds=round(reply.seconds * 1000),
        engine=stored(as_text(engine) if engine else None),
        imported=imported,
    )
    return candidate, texts


def on_record(study: Frozen, job: Job, only: Iterable[int] | None = None) -> dict[int, Slot]:
    with study.ledger.history() as history:
        return slots(history, study.protocol, job.case, job.series, job.attempts, only)


class _Progress:
    """How far a job has come. Its slots are read once, and after that only those of its last wave."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.wave: list[int] | None = None
        self.in_flight = 0
        self._ahead: dict[int, Slot] = {}
        self._start = 0
        """Every slot before this one is closed, and forgotten but for its pass."""
        self._passed: set[str] = set()

    def unsampled(self, study: Frozen) -> Iterator[Slot]:
        """Verify what awaits a verdict, then give the slots that still need a response."""
        job, stale = self.job, self.wave
        while stale != []:
            found = on_record(study, job, stale)
            self._ahead |= found
            if stale := [slot.attempt for slot in found.values() if slot.state == "unverified"]:
                waiting = [(found[attempt].requests[-1], job.case) for attempt in stale]
                study.ledger.verify(study.task, waiting, judging(study.roster.sampler))
        for slot in self._needed():
            if not slot.closed:
                break
            del self._ahead[slot.attempt]
            self._start += 1
            if job.keep and slot.accepted:
                self._passed.add(slot.accepted)
        upcoming = next(self._needed(), None)
        now = on_record(study, job, [upcoming.attempt]) if self.wave and upcoming else {}
        if any(slot != upcoming for slot in now.values()):
            # Another process has gone on with this job.
            self.wave = None
            return self.unsampled(study)
        return (slot for slot in self._needed() if job.sample and not slot.closed)

    def wave_size(self, session: Session) -> int:
        """Each pass that is still missing takes an attempt, so that many are never sent in vain."""
        passes = self._passed | {slot.accepted for slot in self._ahead.values() if slot.accepted}
        certain = self.job.keep - len(passes) if self.job.keep else self.job.attempts
        return max(session.width if self.job.keep else 1, min(certain, session.capacity))

    def _needed(self) -> Iterator[Slot]:
        return needed(self._ahead, range(self._start, self.job.attempts), self.job.keep, self._passed)


def _prompt(study: Frozen, job: Job) -> str:
    prompt = study.ledger.text(job.case.prompt)
    if job.feedback is None:
        return prompt
    turns = json.loads(prompt)
    turns[-1]["content"] += f"\n\n{job.feedback}"
    return as_text(turns)


class _Run:
    def __init__(
        self, study: Frozen, jobs: Iterable[Job], budget: Budget, stack: ExitStack, bar: "tqdm[Never]"
    ) -> None:
        self.study, self.budget, self.stack, self.bar = study, budget, stack, bar
        self.fresh = map(_Progress, jobs)
        self.resting: deque[_Progress] = deque()
        self.flying: dict[Request, tuple[_Progress, Slot]] = {}
        self.session: Session | None = None
        self.errors: Counter[str] = Counter()
        """By case, since the last verdict."""

    def top_up(self) -> None:
        while self.session is None or len(self.flying) < self.session.capacity:
            progress = self.resting.popleft() if self.resting else next(self.fresh, None)
            if progress is None:
                return
            if not self._send(progress):
                self.resting.appendleft(progress)
                return

    def _send(self, progress: _Progress) -> bool:
        """Send a job's next wave, if it has one. False if the budget does not allow it."""
        job, open_slots = progress.job, progress.unsampled(self.study)
        wave = list(islice(open_slots, 1))
        if not wave:
            self.bar.update()
            return True
        if not self.budget.reserve(1, job.series.sampling.max_tokens):
            return False
        # The model loads only now, so a finished study is read back without it.
        self.session = self.session or self.stack.enter_context(self.study.roster.open(job.series.model))
        more = list(islice(open_slots, progress.wave_size(self.session) - 1))
        wave += more[: self.budget.reserve(len(more), job.series.sampling.max_tokens)]
        prompt = _prompt(self.study, job)
        requests = {Request(prompt, job.series.sampling, job.series.seed(slot.attempt)): slot for slot in wave}
        self.session.submit(list(requests))
        self.flying |= {request: (progress, slot) for request, slot in requests.items()}
        progress.wave, progress.in_flight = [slot.attempt for slot in wave], len(wave)
        return True

    def record(self, session: Session) -> None:
        made: list[tuple[Candidate, Case]] = []
        texts: list[str] = []
        for request, reply in session.collect():
            progress, slot = self.flying.pop(request)
            candidate, cited = as_candidate(self.study.protocol.id, progress.job, slot, reply, session.engine)
            made.append((candidate, progress.job.case))
            texts += cited
            self.budget.settle(candidate)
            progress.in_flight -= 1
            if not progress.in_flight:
                self.resting.append(progress)
        # Samples are committed before any verifier runs: they cost money, and a verifier can take the process down.
        self.study.ledger.append(*(candidate for candidate, _ in made), texts=dict.fromkeys(texts))
        answered = [pair for pair in made if pair[0].response]
        self._watch(self.study.ledger.verify(self.study.task, answered, judging(self.study.roster.sampler)))

    def _watch(self, receipts: list[Receipt]) -> None:
        """Stop for a verifier that is broken, as opposed to one that stumbles on a case or a response."""
        for receipt in receipts:
            if receipt.outcome == "error":
                self.errors[receipt.case] += 1
            else:
                self.errors.clear()
        if receipts and len(self.errors) >= _CASES_IN_ERROR and (errors := self.errors.total()) >= _ERRORS_IN_A_ROW:
            cause = self.study.ledger.text(receipts[-1].evidence) if receipts[-1].evidence else "no reason given"
            raise UnsoundVerifier(
                f"the verifier failed on the last {errors} responses ({cause[:300]!r}). They are on record: "
                "mend it, or what it needs, and run again. A parser raises ValueError for an answer of the wrong shape"
            )


def fill(study: Frozen, jobs: Iterable[Job], total: int, label: str, budget: Budget | None = None) -> None:
    """Close every slot that these jobs need, or stop at the budget. All are jobs of one model."""
    with ExitStack() as stack, tqdm(desc=label, total=total, unit="case", disable=None, delay=1) as bar:
        run = _Run(study, jobs, budget or Budget(), stack, bar)
        run.top_up()
        while run.session and run.flying:
            run.record(run.session)
            run.top_up()
