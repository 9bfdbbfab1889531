"""Freezing a protocol: every check that can be made before a token is spent."""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from counterfoil.ledger import (
    Adapter,
    Arm,
    Case,
    Decision,
    InvalidInput,
    Ledger,
    Model,
    Partition,
    Protocol,
    Receipt,
    Record,
    Sampling,
    Source,
    keys,
)
from counterfoil.ledger.cases import read_row
from counterfoil.ledger.gates import promoted
from counterfoil.ledger.receipts import Exhibit, replay, run_verifier
from counterfoil.ledger.records import Role
from counterfoil.pipeline.design import Design, protocol_fields
from counterfoil.pipeline.frozen import Frozen, UnsoundVerifier
from counterfoil.pipeline.roster import Roster
from counterfoil.verifiers.base import BaseTask
from counterfoil.verifiers.cases import Rows, as_cases

_CONTROL_CASES = 3
_REPLAYED = 64
Posed = list[tuple[Case, list[str]]]


def _run_controls(task: BaseTask, cases: Posed) -> None:
    for case, (_, *row) in cases[:_CONTROL_CASES]:
        for kind, response in (("good", task.solve(read_row(row))), ("bad", task.spoil(read_row(row)))):
            if response is not None:
                verdict = run_verifier(task, Exhibit(row, response, cut_off=False))
                if verdict.outcome == "error" or (verdict.outcome == "accepted") != (kind == "good"):
                    raise UnsoundVerifier(
                        f"the verifier says {verdict.outcome} ({verdict.evidence[:300]!r}) for the task's known-{kind} "
                        f"response to {case}; mend the task before sampling"
                    )


def _replay_some(ledger: Ledger, task: BaseTask) -> None:
    """A pin cannot see everything that a verifier reads, so its past verdicts are sampled too."""
    with ledger.history() as history:
        position = history.find(task.verifier.id)
        filed = [] if position is None else history.spread(keys.edge(position, "receipt", derives=True), _REPLAYED)
        for receipt in history.load(Receipt, filed):
            if receipt.outcome != "error" and (difference := replay(history, receipt, task)):
                raise UnsoundVerifier(
                    f"{receipt} does not replay: {difference}. Something that the verifier reads has changed; "
                    "give the task a new version, and its stored candidates will be judged again"
                )


def _check_sources(task: BaseTask, protocol: Protocol, harvest: Posed, models: dict[str, Record]) -> None:
    """An arm that could never have targets would otherwise be found missing only at the opening."""
    for source in protocol.sources:
        model = models[source.model or protocol.recipient]
        if source.name == "teacher" and model.id == protocol.recipient:
            raise InvalidInput("the teacher is the recipient itself; name another model, or leave `teacher` out")
        asks_oracle = isinstance(model, Model) and model.nature == "oracle" and not source.exhaustive
        if asks_oracle and harvest and all(task.solve(read_row(row)) is None for _, (_, *row) in harvest):
            raise InvalidInput(f"source {source.name!r} is the task's `solve`, which answers none of the harvest cases")


def _check_prompts(roster: Roster, protocol: Protocol, posed: dict[Role, Posed], models: dict[str, Record]) -> None:
    """An overlong prompt would otherwise show only after the harvest and the training."""
    regimes: dict[Role, list[tuple[str | None, Sampling]]] = {
        "harvest": [(source.model, source.sampling) for source in protocol.sources if not source.stored],
        "validation": [],
        "sealed": [(arm.model, arm.sampling or protocol.serving) for arm in protocol.arms],
    }
    for role, own in regimes.items():
        met = [(models[model or protocol.recipient], sampling) for model, sampling in [(None, protocol.serving), *own]]
        roster.check_room(met, [texts[0] for _, texts in posed[role]])


def _bind_models(roster: Roster, fields: dict[str, Any], models: dict[str, Record]) -> None:
    """Put ids in place of the names in sources and arms."""

    def bound(part: Source | Arm) -> Source | Arm:
        model = roster.resolve(part.model) if part.model else None
        if model:
            models[model.id] = model
            part = replace(part, model=model.id)
        entered = isinstance(model, Model) and model.nature != "model"
        return replace(part, stored=True) if isinstance(part, Source) and (entered or part.steered) else part

    for name in ("sources", "arms"):
        fields[name] = tuple(map(bound, fields[name]))


def _last_round(ledger: Ledger, previous: Decision | None) -> Adapter | None:
    if previous is None:
        return None
    with ledger.history() as history:
        latest = promoted(history, history.get(Decision, previous.id))
        return history.get(Adapter, latest) if latest else None


def freeze(roster: Roster, model: str, rows: Mapping[Role, Rows], design: Design, previous: Decision | None) -> Frozen:
    ledger, task = roster.ledger, roster.task
    latest = _last_round(ledger, previous)
    fields = protocol_fields(design, latest.id if latest else None)
    posed = {role: as_cases(task, rows.get(role, ()), role) for role in get_args(Role)}
    if not (posed["harvest"] or posed["validation"] or posed["sealed"]):
        raise InvalidInput("a study needs `harvest`, `validation` or `sealed` cases, and all three are empty")
    posed["excluded"] = list({case.prompt: (case, texts) for case, texts in posed["excluded"]}.values())
    partitions = {
        role: Partition(role=role, cases=tuple(case.id for case, _ in cases)) for role, cases in posed.items() if cases
    }
    recipient = roster.resolve(model)
    if not isinstance(recipient, Model) or recipient.nature != "model":
        raise InvalidInput(f"`model` must be a base model, and {model!r} is not one; later rounds pass `previous`")
    models: dict[str, Record] = {recipient.id: recipient}
    _bind_models(roster, fields, models)
    fields |= {role: (one.id,) if role == "excluded" else one.id for role, one in partitions.items()}
    protocol = Protocol(
        contract=task.contract.id,
        verifier=task.verifier.id,
        recipient=recipient.id,
        previous=previous.id if previous else None,
        inherits=latest.targets if latest else None,
        **fields,
    )
    _replay_some(ledger, task)
    if protocol not in ledger:
        _run_controls(task, posed["harvest"] or posed["validation"] or posed["sealed"])
        _check_sources(task, protocol, posed["harvest"], models)
        _check_prompts(roster, protocol, posed, models)
        cases = [one for cases in posed.values() for one in cases]
        ledger.append(
            task.contract,
            task.verifier,
            *models.values(),
            *(case for case, _ in cases),
            *partitions.values(),
            protocol,
            texts=(text for _, texts in cases for text in texts),
        )
    return Frozen(ledger, task, ledger.get(Protocol, protocol), roster)
