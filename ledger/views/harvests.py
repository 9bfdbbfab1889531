"""What a harvest turned down, and what each adapter was trained on. Only so many records are ever read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from counterfoil.ledger import keys
from counterfoil.ledger.analysis import target_sets
from counterfoil.ledger.gates import harvest_decision
from counterfoil.ledger.graph import ancestors, tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import Claims, judge_claims
from counterfoil.ledger.queries import model_name
from counterfoil.ledger.records import Adapter, Candidate, Case, Partition, Protocol, TargetSet
from counterfoil.ledger.settings import Source
from counterfoil.ledger.slots import Series
from counterfoil.ledger.views.attempts import judged, outcome
from counterfoil.ledger.views.blocks import MAX_ROWS, Absent, Badge, Block, Cell, Code, Note, Section, Shares, Table
from counterfoil.ledger.views.results import decision_badge

MAX_READ = 4000
"""The most attempts of one source, and the most admissions behind one adapter, that a summary reads."""
_SOURCES = 8


class Yield(NamedTuple):
    """How one source's requests on the harvest cases ended."""

    source: Source
    outcomes: Counter[str]
    labels: Counter[str]
    whole: bool


def _yield(history: History, protocol: Protocol, source: Source, cases: Sequence[str]) -> Yield:
    outcomes, labels, room = Counter[str](), Counter[str](), MAX_READ
    for case in cases[:MAX_READ]:
        filed = history.filed(keys.series(Series.of_source(protocol, source, history.get(Case, case)).id))
        for candidate in history.load(Candidate, filed[:room]):
            if candidate.attempt < source.attempts:
                _, receipt = tried = judged(history, protocol, case, candidate)
                outcomes[outcome(tried)] += 1
                if receipt and receipt.label and receipt.outcome != "accepted":
                    labels[receipt.label] += 1
        room -= len(filed)
        if room < 0:
            break
    return Yield(source, outcomes, labels, room >= 0 and len(cases) <= MAX_READ)


def yields(history: History, protocol: Protocol) -> list[Yield]:
    if protocol.harvest is None:
        return []
    cases = history.get(Partition, protocol.harvest).cases
    return [_yield(history, protocol, source, cases) for source in protocol.sources[:_SOURCES]]


def harvest_section(history: History, protocol: Protocol, made: Sequence[Yield]) -> Section:
    kinds = [one for one in ("error", "failed", "unverified") if any(each.outcomes[one] for each in made)]
    kinds = ["accepted", "rejected", "malformed", *kinds]
    sources: list[list[Cell]] = [
        [
            one.source.name + ("" if one.whole else " (first attempts only)"),
            model_name(history, one.source.model or protocol.recipient),
            Shares([(kind, one.outcomes[kind]) for kind in kinds]),
            *(one.outcomes[kind] for kind in kinds),
            ", ".join(f"{count:,} {label[:80]}" for label, count in one.labels.most_common(4)),
        ]
        for one in made
    ]
    methods = {selector.name: selector.method for selector in protocol.selectors}
    sealed: list[list[Cell]] = [
        [
            name,
            Code(targets.id[:12]),
            methods[name] if methods[name] == "verifier" else Badge(f"{methods[name]}: a control", "warn"),
            targets.counts.cases,
            targets.counts.requests,
            targets.counts.targets,
            targets.counts.accepted_targets,
            decision_badge(history, harvest_decision(history, targets.id)),
        ]
        for name, targets in target_sets(history, protocol).items()
    ]
    blocks: list[Block] = [
        Table.of(["source", "model", "attempts", *kinds, "commonest labels"], sources, len(protocol.sources)),
        Table.of(["selector", "target set", "chosen by", "cases", "requests", "targets", "accepted", "gate"], sealed),
    ]
    return Section("Harvest", blocks if sealed else [blocks[0], Note("No target set is sealed here.")])


def _sets_behind(history: History, adapter: Adapter) -> Iterator[TargetSet]:
    pending, seen = [adapter.targets], set()
    while pending:
        if (one := pending.pop()) not in seen:
            seen.add(one)
            yield (targets := history.get(TargetSet, one))
            models = [history[s.model] for s in history.get(Protocol, targets.protocol).sources if s.model]
            pending += [model.targets for model in models if isinstance(model, Adapter)]
            pending += [targets.inherits] if targets.inherits else []


def claims_of(history: History, adapter: Adapter) -> Claims | None:
    """None when too many admissions stand behind it to read them for a summary."""
    if sum(len(targets.admissions) for targets in _sets_behind(history, adapter)) > MAX_READ:
        return None
    targets = history[adapter.targets]
    behind = history.memo(("behind", targets.id), lambda: ancestors(history, targets))
    return judge_claims([*behind, adapter], tainted=tainted_by(history, [adapter.id]) is not None)


def origins_text(claims: Claims) -> str:
    return ", ".join(f"{count:,} {origin}" for origin, count in claims.origins.items())


def adapters_section(history: History, adapters: Sequence[Adapter]) -> Section:
    rows: list[list[Cell]] = []
    for adapter in adapters[:MAX_ROWS]:
        claims, unread = claims_of(history, adapter), Absent("see its lineage")
        rows.append(
            [
                Code(adapter.id[:12]),
                history.get(TargetSet, adapter.targets).selector,
                origins_text(claims) if claims else Absent(f"over {MAX_READ:,}"),
                f"{adapter.recipe.share:.0%}" if adapter.recipe.share else "",
                adapter.seed,
                adapter.steps,
                f"{adapter.recipe.lr:g}",
                Badge.of(claims.teacher_free) if claims else unread,
                Badge.of(claims.verified) if claims else unread,
                Badge.of("tainted") if tainted_by(history, [adapter.id]) else "",
            ]
        )
    headers = [
        "adapter",
        "selector",
        "admissions behind it",
        "share used",
        "seed",
        "steps",
        "lr",
        "teacher-free",
        "verified",
        "",
    ]
    return Section("Adapters", [Table.of(headers, rows, len(adapters))])
