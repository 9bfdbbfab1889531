"""Whole studies as plain text: harvests, arms, comparisons, gates, seeds and rounds."""

from collections.abc import Iterator, Sequence

from counterfoil.ledger.analysis import reports_of, round_ending, seed_results, target_sets
from counterfoil.ledger.gates import earlier_rounds, harvest_decision
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.lineage import Lineage
from counterfoil.ledger.records import Adapter, Choice, Contract, Decision, Model, Opening, Protocol, Report
from counterfoil.ledger.settings import Measure
from counterfoil.ledger.views.release import release_tables
from counterfoil.ledger.views.reports import arms_text, strata_text
from counterfoil.ledger.views.terminal import table
from counterfoil.stats import Paired


def verdict(decision: Decision | None) -> str:
    if decision is None:
        return "undecided"
    failed = ", ".join(check.name for check in decision.checks if not check.passed)
    return "passed" if decision.passed else f"FAILED ({failed})"


def _harvests(history: History, protocol: Protocol) -> Iterator[str]:
    sealed = target_sets(history, protocol)
    counts = [targets.counts for targets in sealed.values()]
    rows: list[list[object]] = [
        ["targets / cases", *(f"{one.targets}/{one.cases}" for one in counts)],
        ["purity (accepted / targets)", *(f"{one.accepted_targets}/{one.targets}" for one in counts)],
        ["passed after the first attempt", *(one.late for one in counts)],
        ["singleton, contested cases", *(f"{one.singletons}, {one.contested}" for one in counts)],
        ["completed / requests", *(f"{one.completed:,}/{one.requests:,}" for one in counts)],
        ["failed, adopted attempts", *(f"{one.failed:,}, {one.adopted:,}" for one in counts)],
        ["tokens, hours", *(f"{one.tokens:,}, {one.milliseconds / 3.6e6:.3f}" for one in counts)],
        ["gate", *(verdict(harvest_decision(history, targets.id)) for targets in sealed.values())],
    ]
    if sealed:
        yield table(rows, ["harvest", *sealed])
    if choices := list(history.citing(protocol.id, Choice, derives=False)):
        unread = sum(choice.picked is None for choice in choices)
        yield f"The model selector named no option in {unread} of {len(choices)} ballots; there the first one stood."


def _provenance(history: History, report: Report) -> Iterator[str]:
    rows: dict[str, list[object]] = {}
    for arm in history.get(Opening, report.opening).arms:
        if isinstance(model := history[arm.model], Adapter) and model.id not in rows:
            claims = Lineage(history, model).claims
            origins = ", ".join(f"{count} {origin}" for origin, count in claims.origins.items())
            rows[model.id] = [arm.name, model.id[:12], origins, claims.teacher_free, claims.verified]
    if rows:
        yield table(rows.values(), ["arm", "adapter", "admissions behind it", "teacher-free", "verified"])


def compared(history: History, protocol: Protocol, report: Report) -> list[tuple[str, str, Measure]]:
    """The pairs worth showing: those that gates name, each arm with the first, and controls with the verifier."""
    arms = history.get(Opening, report.opening).arms
    pairs = [(one.treatment, one.baseline, one.measure) for gate in protocol.gates for one in gate.any_of]
    pairs += [(arm.name, arms[0].name, "semantic") for arm in arms[1:] if arm.attempts == arms[0].attempts]
    methods = {selector.name: selector.method for selector in protocol.selectors}
    trained = [(arm.name, arm.training) for arm in protocol.arms if arm.training]
    pairs += [
        (name, control, "semantic")
        for name, training in trained
        for control, other in trained
        if training.selector == "self" and methods[other.selector] != "verifier" and training.seed == other.seed
    ]
    depth = {arm.name: arm.realizations for arm in arms}
    return [pair for pair in dict.fromkeys(pairs) if depth.get(pair[0], 0) == depth.get(pair[1], -1)]


def sealed_reports(history: History, adapter: Adapter) -> Iterator[tuple[Report, list[str]]]:
    """Each sealed report on an adapter, with the arms that it played there."""
    for opening in history.citing(adapter.id, Opening):
        if opening.role == "sealed":
            arms = [arm.name for arm in opening.arms if arm.model == adapter.id]
            yield from ((report, arms) for report in history.citing(opening.id, Report))


def comparisons(
    report: Report, pairs: Sequence[tuple[str, str, Measure]]
) -> Iterator[tuple[str, str, Measure, Paired]]:
    """Each pair's table, for every realization that repeats no earlier one."""
    arms = report.arms
    for treatment, baseline, measure in pairs:
        for one, other in zip(arms[treatment], arms[baseline], strict=True):
            if one.same_as is None or one.same_as != other.same_as:
                label = treatment if len(arms[treatment]) == 1 else f"{treatment} #{one.realization + 1}"
                yield label, baseline, measure, report.compare(treatment, baseline, measure, one.realization)


def _comparisons(history: History, protocol: Protocol, report: Report) -> Iterator[str]:
    pairs = compared(history, protocol, report)
    rows = [[*named, one.gains, one.losses, f"{one.p_value:.2g}"] for *named, one in comparisons(report, pairs)]
    if rows:
        yield table(rows, ["arm", "against", "endpoint", "gains", "losses", "exact McNemar p"])
    if not protocol.replications and len(set(report.strata)) > 1:
        yield from (strata_text(report, *pair[:2]) for pair in pairs if pair[2] == "semantic")


def _seeds(history: History, protocol: Protocol, report: Report) -> Iterator[str]:
    for replication in protocol.replications:
        if all(arm in report.arms for pair in replication.pairs for arm in pair):
            seeds = seed_results(history, protocol, report, replication)
            clear = "" if seeds.clear is None else f"; {sum(seeds.clear)} of {len(seeds.clear)} seeds clear"
            yield (
                f"{replication.name}: seed effects {', '.join(f'{effect:+}' for effect in seeds.effects)}\n"
                f"  exact sign-flip p = {seeds.p_value:.4g}{clear}\n"
                f"  pooled, descriptive only: {seeds.pooled_treatment:,} against {seeds.pooled_baseline:,} "
                f"of {seeds.pooled_total:,}"
            )


def _study(history: History, protocol: Protocol) -> Iterator[str]:
    contract = history.get(Contract, protocol.contract)
    ending = round_ending(history, protocol)
    number = f"round {len(list(earlier_rounds(history, protocol))) + 1}, " if ending else ""
    yield f"== {number}{protocol}: {contract.name} {contract.version}, {history.get(Model, protocol.recipient).name}"
    yield from _harvests(history, protocol)
    reports = reports_of(history, protocol)
    for report in reports:
        yield arms_text(report)
        yield from _provenance(history, report)
        yield from _comparisons(history, protocol, report)
        yield from _seeds(history, protocol, report)
        yield from release_tables(history, protocol, report)
        if decisions := [[one.gate, verdict(one)] for one in history.citing(report.id, Decision)]:
            yield table(decisions, ["gate", "decision"])
    if protocol.sealed and not any(report.role == "sealed" for report in reports):
        yield "This protocol has no sealed report."
    if ending:
        yield f"End of the round: {ending}."
    made = [protocol, *target_sets(history, protocol).values(), *reports]
    if revocation := tainted_by(history, [record.id for record in made]):
        yield f"TAINTED: {history[revocation.subject]} was revoked: {revocation.reason!r}"


def studies_text(history: History, protocols: Sequence[Protocol]) -> str:
    parts = [part for protocol in protocols for part in _study(history, protocol)]
    return "\n\n".join([*parts, f"ledger head {history.head or 'not in this excerpt'}, {history.size:,} records"])
