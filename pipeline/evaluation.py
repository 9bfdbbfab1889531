"""Evaluation: record which models meet a partition, fill their slots, and count."""

from typing import Literal

from counterfoil.ledger import Adapter, Arm, Case, InvalidInput, Opening, Report
from counterfoil.ledger.analysis import target_sets
from counterfoil.ledger.gates import decide
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Entrant, Protocol
from counterfoil.ledger.release import winner
from counterfoil.ledger.reports import count_report, series_of
from counterfoil.ledger.views.card import write_cards
from counterfoil.pipeline.filling import Job, fill
from counterfoil.pipeline.frozen import Frozen
from counterfoil.pipeline.sampler import keeping, prove
from counterfoil.pipeline.training import trained_before


def _model_of(history: History, protocol: Protocol, arm: Arm) -> str | None:
    if arm.training is None:
        return arm.model or protocol.recipient
    sealed = target_sets(history, protocol).get(arm.training.selector)
    adapter = trained_before(history, sealed, arm.training.recipe, arm.training.seed) if sealed else None
    if adapter and adapter.recipe.checkpoints:
        adapter = winner(history, protocol, arm, adapter)
    return adapter.id if adapter else None


def entrants(study: Frozen, arms: tuple[Arm, ...]) -> list[Entrant]:
    """The arms whose models exist."""
    protocol = study.protocol
    with study.ledger.history() as history:
        return [
            Entrant(
                name=arm.name,
                model=model,
                sampling=arm.sampling or protocol.serving,
                attempts=arm.attempts,
                realizations=arm.realizations,
            )
            for arm in arms
            if (model := _model_of(history, protocol, arm))
        ]


def against_base(*adapters: Adapter) -> tuple[Arm, ...]:
    names = ["adapter"] if len(adapters) == 1 else [f"adapter {one.id[:12]}" for one in adapters]
    return (Arm(name="base"), *(Arm(name=name, model=one.id) for name, one in zip(names, adapters, strict=True)))


def _prove_arms(study: Frozen, arms: list[Entrant], cases: list[Case]) -> None:
    """An arm that cannot be loaded, or whose engine has shrunk since the freezing, must not cost the opening."""
    roster = study.roster
    with study.ledger.history() as history:
        regimes = [(history[arm.model], arm.sampling) for arm in arms]
        prompts = [history.text(case.prompt) for case in cases]
    roster.check_room(regimes, prompts)
    for model in dict.fromkeys(arm.model for arm in arms):
        prove(roster.sampler, *roster.locate(model))


def evaluate(study: Frozen, role: Literal["validation", "sealed"], arms: list[Entrant]) -> Report:
    ledger, protocol = study.ledger, study.protocol
    partition: str | None = getattr(protocol, role)
    if partition is None:
        raise InvalidInput(f"this study has no {role} cases; pass `{role}=` to Study.freeze")
    opening = Opening(protocol=protocol.id, role=role, partition=partition, arms=tuple(arms))
    study.require_trusted("this evaluation", partition, *(arm.model for arm in arms))
    cases = study.cases(partition)
    with keeping(study.roster.sampler):
        if opening not in ledger:
            _prove_arms(study, arms, cases)
            ledger.append(opening)
        for arm in arms:
            jobs = (
                Job(case, series_of(protocol, arm, case, realization), arm.attempts)
                for case in cases
                for realization in range(arm.realizations)
            )
            fill(study, jobs, len(cases) * arm.realizations, f"{role} {arm.name}")
    with ledger.history() as history:
        report = count_report(history, opening)
        decisions = decide(history, report)
    ledger.append(report, *decisions)
    if role == "sealed":
        write_cards(ledger, [arm.model for arm in arms])
    return report
