"""Recording the repair dataset: the oracle's candidates, and a receipt for each. Calling again resumes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from counterfoil.ledger import Case, InvalidInput, Ledger, Partition, Protocol, Receipt, Selector
from counterfoil.ledger.cases import cases_of
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Role
from counterfoil.ledger.selection import pool_of
from counterfoil.pipeline.roster import oracle_of
from counterfoil.pipeline.stored import seal_stored
from counterfoil.pipeline.worked import record_worked, worked_source
from counterfoil.verifiers.cases import as_case, as_cases
from counterfoil.verifiers.repair import FULL_SIZE, NEGATIVE_CLASSES, Repair, transitions
from counterfoil.verifiers.repair.generator import Transition

ORACLE_SOURCE = worked_source(1 + len(NEGATIVE_CLASSES))
"""A study with this source and the dataset's seed adopts the recorded candidates and their receipts."""
_ROLES: dict[str, Role] = {"train": "harvest", "validation": "validation", "test": "sealed"}


class Dataset(NamedTuple):
    """For each split, the protocol under which the oracle's candidates are on record."""

    protocols: Mapping[str, Protocol]

    def receipts(self, history: History, split: str) -> Iterator[tuple[Case, list[Receipt]]]:
        """Each transition in order, with the accepted action's receipt and then those of the negatives."""
        protocol = self.protocols[split]
        (source,) = protocol.sources
        for case in cases_of(history, protocol.harvest):
            valid = pool_of(history, protocol, source, case, keep=1).valid
            if len(valid) < source.attempts:
                raise InvalidInput(
                    f"{case} of the {split} split lacks receipts: build again to resume, unless it was revoked"
                )
            yield case, valid


def _held_out(train: Protocol, partition: Partition) -> tuple[Partition, Protocol]:
    """Held-out cases get their labels under a protocol of their own, which admits nothing."""
    labelled = replace(partition, role="harvest")
    return labelled, replace(train, harvest=labelled.id, validation=None, sealed=None)


def _dataset(ledger: Ledger, train: Protocol) -> Dataset:
    held_out = {"validation": train.validation, "test": train.sealed}
    protocols = {split: _held_out(train, ledger.get(Partition, one))[1] for split, one in held_out.items() if one}
    return Dataset({"train": train, **protocols})


def latest_dataset(ledger: Ledger) -> Dataset:
    oracle = oracle_of(Repair()).id
    for protocol in reversed(ledger.records(Protocol)):
        if protocol.recipient == oracle and protocol.sealed:
            return _dataset(ledger, protocol)
    raise InvalidInput(f"{ledger.path} holds no repair dataset; make one with `counterfoil repair build`")


def record_oracle(ledger: Ledger, protocol: Protocol, given: Sequence[Transition]) -> None:
    """Fill a study's `ORACLE_SOURCE` on these of its harvest cases, so that `harvest()` finds every candidate."""
    task = Repair()
    record_worked(ledger, task, protocol, [(one, as_case(task, one.row)[0]) for one in given])


def build_dataset(ledger: Ledger, tasks: Mapping[str, int] = FULL_SIZE, *, seed: int = 0) -> Dataset:
    """Generate, verify and record all three splits, and seal the training split's targets and negatives."""
    if tasks.keys() != _ROLES.keys():
        raise InvalidInput(f"`tasks` gives the number of tasks for each of {list(_ROLES)}, not {list(tasks)}")
    task = Repair()
    oracle = oracle_of(task)
    made = {split: transitions(split, tasks[split], seed=seed) for split in _ROLES}
    posed = {split: as_cases(task, (one.row for one in made[split]), split) for split in _ROLES}
    partitions = {
        split: Partition(role=role, cases=tuple(case.id for case, _ in posed[split])) for split, role in _ROLES.items()
    }
    # One protocol names all three splits, so the ledger itself refuses any fingerprint that two of them share.
    train = Protocol(
        contract=task.contract.id,
        verifier=task.verifier.id,
        recipient=oracle.id,
        harvest=partitions["train"].id,
        validation=partitions["validation"].id,
        sealed=partitions["test"].id,
        seed=seed,
        sources=(replace(ORACLE_SOURCE, model=oracle.id),),
        selectors=(Selector(negatives=1),),
        origins=("procedural-oracle",),
    )
    if train not in ledger:
        cases = [one for split in posed.values() for one in split]
        ledger.append(
            task.contract,
            task.verifier,
            oracle,
            *(case for case, _ in cases),
            *partitions.values(),
            train,
            *_held_out(train, partitions["validation"]),
            *_held_out(train, partitions["test"]),
            texts=(text for _, texts in cases for text in texts),
        )
    dataset = _dataset(ledger, train)
    for split, protocol in dataset.protocols.items():
        pairs = [(one, case) for one, (case, _) in zip(made[split], posed[split], strict=True)]
        record_worked(ledger, task, protocol, pairs, split)
    seal_stored(ledger, train, train.selectors[0])
    return dataset
