"""A report as plots and tables: acceptance, paired cases, strata, seeds, gates and rounds."""

from collections.abc import Iterator, Sequence

from counterfoil.ledger.analysis import reports_of, round_ending, seed_results
from counterfoil.ledger.gates import earlier_rounds, protocol_of
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Decision, Protocol, Report, Tally
from counterfoil.ledger.settings import Endpoint, Measure
from counterfoil.ledger.views.blocks import (
    Axis,
    Badge,
    Block,
    Cell,
    Code,
    Effect,
    Interval,
    Note,
    Quote,
    Section,
    Table,
    clipped,
)
from counterfoil.ledger.views.release import release_tables
from counterfoil.ledger.views.reports import (
    ARM_HEADERS,
    PAIRED_HEADERS,
    arm_cells,
    caveats,
    paired_cells,
    shown_tallies,
)
from counterfoil.ledger.views.studies import compared, comparisons, verdict
from counterfoil.ledger.views.words import spelled
from counterfoil.stats import Paired, wilson

Pairs = Sequence[tuple[str, str, Measure]]


def decision_badge(history: History, decision: Decision | None) -> Badge:
    if decision is None:
        return Badge(verdict(decision), "plain")
    if tainted_by(history, [decision.id]):
        return Badge(f"{verdict(decision)}, but tainted", "bad")
    return Badge(verdict(decision), "good" if decision.passed else "bad")


def _interval(tally: Tally, *, reference: bool) -> Interval:
    accepted, cases = tally.first("accepted"), len(tally.outcomes)
    return Interval(accepted / cases, *wilson(accepted, cases), reference)


def _arms(report: Report, pairs: Pairs) -> Table:
    baselines = {pair[1] for pair in pairs} - {pair[0] for pair in pairs}
    rows: list[list[Cell]] = [
        [label, _interval(tally, reference=tally.arm in baselines), *arm_cells(tally)]
        for label, tally in shown_tallies(report)
    ]
    return Table.of(["arm", Axis(), *ARM_HEADERS], rows)


def _effects(nets: Sequence[int]) -> list[list[Cell]]:
    largest = max(map(abs, nets), default=0) or 1
    return [[Effect(net / largest), f"{net:+,}" if net else "0"] for net in nets]


def _paired(report: Report, pairs: Pairs) -> Iterator[Section]:
    if made := list(comparisons(report, pairs)):
        varied = any(measure != "semantic" for _, _, measure in pairs)
        rows: list[list[Cell]] = [
            [label, baseline, measure if varied else "", *paired_cells(paired), *effect, f"{paired.p_value:.2g}"]
            for (label, baseline, measure, paired), effect in zip(made, _effects([m[3].net for m in made]), strict=True)
        ]
        headers = ["arm", "against", "endpoint", *PAIRED_HEADERS, "", "net", "exact McNemar p"]
        yield Section("Paired cases", [Table.of(headers, rows)])


def _strata(report: Report, pairs: Pairs) -> Iterator[Section]:
    made: list[tuple[str, str, str, Paired]] = [
        (treatment + (" #1" if len(report.arms[treatment]) > 1 else ""), baseline, stratum, paired)
        for treatment, baseline, measure in (pairs if len(set(report.strata)) > 1 else ())
        if measure == "semantic"
        for stratum, paired in report.by_stratum(treatment, baseline).items()
    ]
    if made:
        effects = _effects([one[3].net for one in made])
        rows: list[list[Cell]] = [
            [*one[:3], *paired_cells(one[3]), *bar] for one, bar in zip(made, effects, strict=True)
        ]
        table = Table.of(["arm", "against", "stratum", *PAIRED_HEADERS, "", "net"], rows)
        regressed = sum(one[3].net < 0 for one in made)
        aside = [Badge(f"{regressed} regressed", "bad")] if regressed else []
        yield Section("By stratum", [table], aside, "closed" if len(rows) > 8 else "never")


def _seeds(history: History, protocol: Protocol, report: Report) -> Iterator[Section]:
    for replication in protocol.replications:
        if all(arm in report.arms for pair in replication.pairs for arm in pair):
            seeds = seed_results(history, protocol, report, replication)
            clear = [Badge.of("yes" if one else "no") for one in seeds.clear] if seeds.clear else None
            rows: list[list[Cell]] = [
                [*pair, *effect, clear[place] if clear else ""]
                for place, (pair, effect) in enumerate(zip(replication.pairs, _effects(seeds.effects), strict=True))
            ]
            pooled = f"{seeds.pooled_treatment:,} against {seeds.pooled_baseline:,} of {seeds.pooled_total:,}"
            blocks: list[Block] = [
                Table.of(["arm", "against", "", "net cases", "clears its gates"], rows),
                Note(f"The seed is the unit. Pooled, descriptive only: {pooled}."),
            ]
            yield Section("Seed effects", blocks, [replication.name, f"exact sign-flip p = {seeds.p_value:.4g}"])


def _demand(endpoint: Endpoint) -> str:
    limits = [f"net >= {endpoint.min_net}"]
    limits += [f"gains >= {endpoint.min_gains}"] if endpoint.min_gains else []
    limits += [] if endpoint.p_below is None else [f"p < {endpoint.p_below:g}"]
    return f"{endpoint.treatment} against {endpoint.baseline}, {endpoint.measure}: {', '.join(limits)}"


def _gates(history: History, protocol: Protocol, report: Report) -> Iterator[Section]:
    demands = {one.name: f"positive seed effects, sign-flip p < {one.p_below}" for one in protocol.replications}
    for gate in protocol.gates:
        limits = ["; or ".join(map(_demand, gate.any_of))]
        limits += [f"in at least {gate.min_realizations} realizations"] if gate.min_realizations else []
        limits += ["no realization negative"] if gate.never_negative else []
        limits += [] if gate.max_stratum_loss is None else [f"no stratum loses over {gate.max_stratum_loss}"]
        limits += [f"for release, {clipped(spelled(gate.release))}"] if gate.release else []
        demands[gate.name] = "; ".join(limits)
    decisions = history.citing(report.id, Decision)
    if rows := [(one.gate, demands[one.gate], decision_badge(history, one)) for one in decisions]:
        yield Section("Gates", [Table.of(["gate", "frozen before sampling", "decision"], rows)])


def rounds(history: History, protocol: Protocol) -> Iterator[Section]:
    """The loop up to this protocol, if it is a later round of one."""
    rows: list[list[Cell]] = []
    for number, one in enumerate(reversed([protocol, *earlier_rounds(history, protocol)]), 1):
        report = next((report for report in reports_of(history, one) if report.role == "sealed"), None)
        endpoint = next((gate.any_of[0] for gate in one.gates if gate.next_round), None)
        ending = Badge.of(round_ending(history, one) or "last round")
        if report and endpoint and {endpoint.baseline, endpoint.treatment} <= report.arms.keys():
            before, after = report.tally(endpoint.baseline), report.tally(endpoint.treatment)
            rows.append([f"round {number}", before.arm, _interval(before, reference=True), arm_cells(before)[0], ""])
            rows.append(["", after.arm, _interval(after, reference=False), arm_cells(after)[0], ending])
        else:
            rows.append([f"round {number}", "", "", "", ending])
    if protocol.previous:
        table = Table.of(["round", "arm", Axis(), ARM_HEADERS[0], "ending"], rows)
        yield Section("Rounds", [table, Note("Each round has its own sealed cases, so compare arms within a round.")])


def pairs_of(history: History | None, report: Report) -> Pairs:
    if history:
        return compared(history, protocol_of(history, report), report)
    (first, reference), *others = report.arms.items()

    def shape(tallies: list[Tally]) -> tuple[int, int]:
        return len(tallies), len(tallies[0].outcomes[0])

    return [(arm, first, "semantic") for arm, tallies in others if shape(tallies) == shape(reference)]


def report_blocks(history: History | None, report: Report) -> Iterator[Block]:
    """Without its ledger, a report still gives all that follows from its own counts."""
    pairs = pairs_of(history, report)
    notes = [Note(caveat) for caveat in caveats(report)]
    yield Section(
        "Acceptance", [_arms(report, pairs), *notes], [f"{len(report.strata):,} {report.role} cases", format(report)]
    )
    yield from _paired(report, pairs)
    if history:
        protocol = protocol_of(history, report)
        yield from _seeds(history, protocol, report)
        yield from _gates(history, protocol, report)
        if release := [Quote("", Code(table)) for table in release_tables(history, protocol, report)]:
            yield Section("Release", release)
        yield from rounds(history, protocol)
    yield from _strata(report, pairs)
