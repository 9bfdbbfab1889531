"""Importing samples made elsewhere. Our verifier judges them anew; who made them is only declared."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from os import PathLike, fspath
from typing import Any, NamedTuple

from msgspec.structs import replace
from tqdm.auto import tqdm

from counterfoil.ledger import (
    Candidate,
    Case,
    InvalidInput,
    Ledger,
    Model,
    Partition,
    Protocol,
    Record,
    Sampling,
    Selector,
    Source,
    TargetSet,
    codec,
    keys,
)
from counterfoil.ledger.canonical import derive_seed
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.rules.contamination import still_closed, still_sealed
from counterfoil.ledger.settings import MAX_ATTEMPTS
from counterfoil.ledger.slots import Series, Slot
from counterfoil.ledger.store.memory import MemoryStore
from counterfoil.pipeline.filling import Job, as_candidate
from counterfoil.pipeline.local import TransformersSampler
from counterfoil.pipeline.posing import UNNAMED_MODEL, Posed, Sample, pose_samples
from counterfoil.pipeline.roster import Roster
from counterfoil.pipeline.sampler import Sampler
from counterfoil.pipeline.stored import seal_stored, settle
from counterfoil.verifiers import BaseTask

_ALL_MODELS = "all-models"
_SEED = derive_seed("import")
"""All imports share their slots, so that a sample is recorded once. No study has this seed by chance."""
_BATCH = 1000
_UNKNOWN_REGIME = Sampling()


class Imported(NamedTuple):
    accepted: int
    rejected: int
    malformed: int
    errors: int
    """Requests that failed, and responses on which the verifier did."""
    added: int
    """How many of these samples were not on record yet."""
    protocol: Protocol
    targets: dict[str, TargetSet]
    """Each model's first passes, by its name. With several models, also all of these as one set, "all-models"."""
    recipient: Model


def is_import(history: History, targets: TargetSet) -> bool:
    return history.get(Protocol, targets.protocol).seed == _SEED


def _content(candidate: Candidate) -> tuple[object, ...]:
    return candidate.response, candidate.reasoning, candidate.failure, candidate.finish, candidate.completion_tokens


class _Slots:
    """One model's imported attempts on one case: those on record, and then the new ones."""

    def __init__(self, history: History, model: Model, case: Case) -> None:
        self.job = Job(case, Series(model.id, case.prompt, _UNKNOWN_REGIME, False, _SEED, 0), 1)
        self.attempts = list(history.load(Candidate, history.filed(keys.series(self.job.series.id))))
        self.recorded = len(self.attempts)
        self.reach = 0
        """The budget that covers every sample placed here."""
        self._unclaimed: dict[tuple[object, ...], deque[int]] = defaultdict(deque)
        for attempt, candidate in enumerate(self.attempts):
            self._unclaimed[_content(candidate)].append(attempt)

    def place(self, sample: Posed, texts: list[str]) -> int:
        """The attempt that a sample is: an equal one that no earlier row has claimed, or else the next."""
        slot = Slot(len(self.attempts), "unsampled")
        candidate, cited = as_candidate("", self.job, slot, sample.reply, sample.engine, imported=True)
        equal = self._unclaimed.get(_content(candidate))
        attempt = equal.popleft() if equal else slot.attempt
        if attempt == slot.attempt:
            self.attempts.append(candidate)
            texts += cited
        self.reach = max(self.reach, attempt + 1)
        return attempt


def _protocol(
    task: BaseTask,
    models: dict[str, Model],
    partition: Partition,
    series: dict[tuple[str, str], _Slots],
    negatives: int,
    thinking: bool,
) -> Protocol:
    """The first of `models` is the recipient."""
    budgets = dict.fromkeys(sorted({name for name, _ in series}), 0)
    for (name, _), slots in series.items():
        budgets[name] = max(budgets[name], slots.reach)
    if max(budgets.values()) > MAX_ATTEMPTS:
        raise InvalidInput(f"one case has more than the limit of {MAX_ATTEMPTS:,} attempts by one model")
    recipient = next(iter(models.values()))
    own = [models[name] == recipient for name in budgets]
    selected: dict[str, tuple[str, ...]] = {name: (name,) for name in budgets}
    if len(budgets) > 1:
        whole = _ALL_MODELS
        while whole in budgets:
            whole += "+"
        selected[whole] = tuple(budgets)
    protocol = Protocol(
        contract=task.contract.id,
        verifier=task.verifier.id,
        recipient=recipient.id,
        harvest=partition.id,
        seed=_SEED,
        serving=Sampling(temperature=0, thinking=thinking),
        sources=tuple(
            Source(name=name, model=models[name].id, attempts=budget, stored=True, exhaustive=negatives > 0)
            for name, budget in budgets.items()
        ),
        selectors=tuple(Selector(name=name, sources=names, negatives=negatives) for name, names in selected.items()),
        origins=("same-checkpoint",) if all(own) else ("same-checkpoint", "teacher"),
    )
    # Nobody will send a failed request again, and its slot must close for the later attempts to count.
    failed = any(one.failure for slots in series.values() for one in slots.attempts[: slots.reach])
    return replace(protocol, retries=0) if failed else protocol


def _models(roster: Roster, samples: list[Posed], recipient: str | None) -> dict[str, Model]:
    """The recipient comes first. If none is given, it is the named model with the most samples."""
    counts = Counter(one.model for one in samples)
    ranked = sorted(counts, key=lambda name: (name == UNNAMED_MODEL, -counts[name], name))
    models = {name: Model(name=name) for name in ranked}
    if recipient is None:
        return models
    resolved = roster.resolve(recipient)
    if not isinstance(resolved, Model) or resolved.nature != "model":
        raise InvalidInput(f"the recipient must be a base model, and {recipient!r} is not one")
    own = dict.fromkeys((recipient, resolved.name), resolved)
    return own | models | own


def _spare_sealed_cases(history: History, samples: list[Posed]) -> None:
    """A sample on record counts as opening its case, after which the study could never be evaluated."""
    for protocol in (one for one in history.all(Protocol) if one.sealed and not one.reuse):
        spoiling = [one.place for one in samples if still_closed(history, protocol, one.case)]
        if spoiling and not any(still_sealed(history, protocol)):
            others = f" (such rows: {len(spoiling):,})" if spoiling[1:] else ""
            raise InvalidInput(
                f"{spoiling[0]} answers an unopened sealed case of {protocol}, or a copy of one{others}. "
                "Recording it would spoil that study's test set for good; leave it out, or evaluate the study first"
            )


def _partition(history: History, cases: Iterable[str]) -> Partition:
    """In the order of the log, so that the same rows in another order give the same partition."""
    positions = {case: history.find(case) for case in cases}
    known = sorted((position, case) for case, position in positions.items() if position is not None)
    new = [case for case, position in positions.items() if position is None]
    return Partition(role="harvest", cases=(*(case for _, case in known), *new))


def _sealed(ledger: Ledger, protocol: Protocol, selector: Selector, newest: str) -> TargetSet:
    """The set that these samples were sealed in before, if it stands. Other imports may have added attempts since."""
    with ledger.history() as history:
        for targets in reversed(list(history.citing(protocol.id, TargetSet, derives=False))):
            covers = targets.selector == selector.name and history.position(targets.id) > history.position(newest)
            if covers and not tainted_by(history, [targets.id]):
                return targets
    return seal_stored(ledger, protocol, selector)


class _Draft(NamedTuple):
    protocol: Protocol
    records: list[Record]
    """What the protocol cites, and then itself."""
    texts: list[str]
    series: dict[tuple[str, str], _Slots]
    placed: list[tuple[_Slots, int]]
    """Each sample's series, and its attempt."""


def _draft(
    ledger: Ledger,
    task: BaseTask,
    samples: list[Posed],
    *,
    recipient: str | PathLike[str] | None = None,
    negatives: int = 0,
    thinking: bool = False,
    sampler: Sampler | None = None,
) -> _Draft:
    roster = Roster(ledger, task, sampler or TransformersSampler())
    models = _models(roster, samples, None if recipient is None else fspath(recipient))
    samples = [one._replace(model=models[one.model].name) for one in samples]
    cases = {one.case.id: one for one in samples}
    texts = [text for one in cases.values() for text in one.texts]
    series: dict[tuple[str, str], _Slots] = {}
    placed = []
    with ledger.history() as history:
        _spare_sealed_cases(history, samples)
        partition = _partition(history, cases)
        for one in samples:
            if (key := (one.model, one.case.id)) not in series:
                series[key] = _Slots(history, models[one.model], one.case)
            placed.append((series[key], series[key].place(one, texts)))
    protocol = _protocol(task, models, partition, series, negatives, thinking)
    head = [task.contract, task.verifier, *models.values(), *(one.case for one in cases.values()), partition, protocol]
    return _Draft(protocol, head, texts, series, placed)


def rehearse(task: BaseTask, samples: list[Posed], **options: Any) -> None:
    """Refuse the options and limits that a new ledger would, before there is one to leave behind empty."""
    with Ledger("", store=MemoryStore()) as ledger:
        for record in _draft(ledger, task, samples, **options).records:
            codec.canonical(record)


def record_samples(ledger: Ledger, task: BaseTask, samples: list[Posed], **options: Any) -> Imported:
    """Record the samples in one batch, verify them, and seal the first passes of each model and of them all."""
    protocol, head, texts, series, placed = _draft(ledger, task, samples, **options)
    fresh = []
    for slots, attempt in placed:
        if attempt >= slots.recorded:
            slots.attempts[attempt] = replace(slots.attempts[attempt], protocol=protocol.id)
            fresh.append(slots.attempts[attempt])
    ledger.append(*head, *fresh, texts=dict.fromkeys(texts))

    # The selector also reads what earlier imports put within its budget, so that is judged too.
    budgets = {source.name: source.attempts for source in protocol.sources}
    pairs = [(one, slots.job.case) for (name, _), slots in series.items() for one in slots.attempts[: budgets[name]]]
    outcomes: dict[str, str] = {}
    for start in tqdm(range(0, len(pairs), _BATCH), "verify", unit="batch", disable=None, delay=1):
        batch = pairs[start : start + _BATCH]
        outcomes.update(zip((one.id for one, _ in batch), settle(ledger, task, protocol, batch), strict=True))
    given = [slots.attempts[attempt].id for slots, attempt in placed]
    with ledger.history() as history:
        newest = max(given, key=history.position)
    targets = {selector.name: _sealed(ledger, protocol, selector, newest) for selector in protocol.selectors}
    counts = Counter(outcomes[one] for one in given)
    tally = counts["accepted"], counts["rejected"], counts["malformed"], counts["error"]
    return Imported(*tally, len(fresh), protocol, targets, ledger.get(Model, protocol.recipient))


def import_samples(
    ledger: Ledger,
    task: BaseTask,
    samples: Iterable[Sample],
    *,
    model: str | None = None,
    recipient: str | PathLike[str] | None = None,
    negatives: int = 0,
    thinking: bool = False,
    any_prompt: bool = False,
    sampler: Sampler | None = None,
) -> Imported:
    """Verify and record what a reader such as `read_jsonl` gives: all of it or, after a bad sample, none.

    Args:
        model: Who made the samples, in place of what they say.
        recipient: The model to be trained, by hub name or folder; any other is a teacher. `sampler` resolves it.
            Without one, the named model with the most samples is the recipient, known by its name alone.
        negatives: Rejected attempts to admit with a case's target, for each label of rejection.
        thinking: The recipient thinks, so a target includes its reasoning.
        any_prompt: Take samples that were made from another prompt than the task's.
    """
    posed = pose_samples(task, samples, model=model, any_prompt=any_prompt)
    return record_samples(
        ledger, task, posed, recipient=recipient, negatives=negatives, thinking=thinking, sampler=sampler
    )
