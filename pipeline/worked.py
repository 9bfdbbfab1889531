"""Cases that come with an oracle's labelled attempts: recording those, and holding each receipt to its label."""

from collections.abc import Mapping, Sequence
from typing import Protocol as Shape

from tqdm.auto import tqdm

from counterfoil.ledger import Case, InvalidInput, Ledger, Protocol, Source
from counterfoil.ledger.judge import Row
from counterfoil.ledger.slots import Series, Slot, requests_in
from counterfoil.pipeline.filling import Job, as_candidate
from counterfoil.pipeline.frozen import UnsoundVerifier
from counterfoil.pipeline.roster import ORACLE, oracle_of
from counterfoil.pipeline.sampler import Reply
from counterfoil.pipeline.stored import settle
from counterfoil.verifiers import BaseTask

_BATCH = 200


class Worked(Shape):
    @property
    def row(self) -> Row: ...

    @property
    def candidates(self) -> Mapping[str, str]:
        """Responses in attempt order, by the label that each is meant to earn."""


def worked_source(attempts: int, name: str = "self") -> Source:
    return Source(name=name, model=ORACLE, attempts=attempts, exhaustive=True, stored=True)


def _record(
    ledger: Ledger, task: BaseTask, protocol: Protocol, source: Source, batch: Sequence[tuple[Worked, Case]]
) -> None:
    pairs, texts = [], []
    with ledger.history() as history:
        for worked, case in batch:
            job = Job(case, Series.of_source(protocol, source, case), source.attempts)
            for attempt, response in enumerate(worked.candidates.values()):
                candidate, cited = as_candidate(protocol.id, job, Slot(attempt, "unsampled"), Reply(response))
                pairs.append((next(iter(requests_in(history, job.series, attempt)), candidate), case))
                texts += cited
    ledger.append(*(candidate for candidate, _ in pairs), texts=texts)
    settle(ledger, task, protocol, pairs)
    meant = (label for worked, _ in batch for label in worked.candidates)
    for label, receipt in zip(meant, ledger.verify(task, pairs), strict=True):
        if receipt.label != label:
            evidence = ledger.text(receipt.evidence)[:300] if receipt.evidence else ""
            raise UnsoundVerifier(f"the oracle meant {label}, but {receipt} says {receipt.outcome}: {evidence}")


def record_worked(
    ledger: Ledger, task: BaseTask, protocol: Protocol, posed: Sequence[tuple[Worked, Case]], label: str = ORACLE
) -> None:
    """Fill the protocol's oracle source on these cases. Calling again resumes."""
    oracle = oracle_of(task).id
    source = next((one for one in protocol.sources if one.model == oracle), None)
    if source is None:
        raise InvalidInput(f"{protocol} has no oracle among its sources; freeze it with `sources=[ORACLE_SOURCE]`")
    # A verifier that cannot start raises here. In the ledger it would use up every slot's retries.
    for worked, _ in posed[:1]:
        task.judge(worked.row, next(iter(worked.candidates.values())))
    with tqdm(desc=label, total=len(posed), unit="case", disable=None, delay=1) as bar:
        for start in range(0, len(posed), _BATCH):
            _record(ledger, task, protocol, source, batch := posed[start : start + _BATCH])
            bar.update(len(batch))
