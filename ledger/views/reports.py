"""A report's counts, with the intervals and p-values that follow from them."""

from collections.abc import Iterator

from counterfoil.ledger.records import Report, Tally
from counterfoil.ledger.views.terminal import printable, table
from counterfoil.stats import Paired, wilson

ARM_HEADERS = ("accepted (95% interval)", "malformed", "truncated", "failed", "pass@k")
PAIRED_HEADERS = ("gains", "losses", "both", "neither")


def rate(count: int, total: int) -> str:
    low, high = wilson(count, total)
    return f"{count}/{total} ({low:.0%} to {high:.0%})"


def paired_cells(pairs: Paired) -> tuple[int, ...]:
    return pairs.gains, pairs.losses, pairs.both, pairs.neither


def shown_tallies(report: Report) -> Iterator[tuple[str, Tally]]:
    """Each tally under its label. Realizations that came out identical are shown once, and said to be."""
    for arm, tallies in report.arms.items():
        for tally in tallies:
            if tally.same_as is None:
                alike = [
                    str(one.realization + 1) for one in tallies if tally.realization in (one.realization, one.same_as)
                ]
                yield (arm if len(tallies) == 1 else f"{arm} #{'='.join(alike)}"), tally


def arm_cells(tally: Tally) -> list[str | int]:
    """Under ARM_HEADERS. The last gives the cases that any attempt passed, if there were several."""
    every, cases, attempts = "".join(tally.outcomes), len(tally.outcomes), len(tally.outcomes[0])
    reach = f"{sum(tally.successes('frontier'))}/{cases} in {attempts}" if attempts > 1 else ""
    return [rate(tally.first("accepted"), cases), every.count("m"), tally.truncated, every.count("f"), reach]


def caveats(report: Report) -> Iterator[str]:
    if any(tally.same_as is not None for tally in report.tallies):
        yield "Realizations joined by = gave identical responses."
    if report.role == "validation":
        yield "Validation cases can be met again and again, so this is for tuning, not for a claim."
    elif report.reuse:
        yield (
            f"The protocol declares reuse: {report.rehearsed} of these cases had been sampled before, "
            f"and there were {len(report.earlier)} earlier openings."
        )
    if adopted := sum(tally.adopted for tally in report.tallies):
        yield f"{adopted} attempts were adopted from an earlier protocol."
    if any("f" in case for tally in report.tallies for case in tally.outcomes):
        yield "Failed attempts count against the claim: as misses for the treatment, as passes for the baseline."


def arms_text(report: Report) -> str:
    rows = [[label, *arm_cells(tally)] for label, tally in shown_tallies(report)]
    headers = ["arm", *ARM_HEADERS]
    columns = len(headers) if any(row[-1] for row in rows) else -1
    title = f"{report}: {len(report.strata)} {report.role} cases"
    return "\n".join([title, table([row[:columns] for row in rows], headers[:columns]), *caveats(report)])


def comparison_line(report: Report, treatment: str, baseline: str) -> str:
    pairs = report.compare(treatment, baseline)
    line = f"{treatment} against {baseline}: gains {pairs.gains}, losses {pairs.losses}, "
    return printable(f"{line}exact McNemar p = {pairs.p_value:.2g}")


def strata_text(report: Report, treatment: str, baseline: str) -> str:
    strata = sorted(report.by_stratum(treatment, baseline).items())
    rows = [[name, *paired_cells(one), "regressed" if one.net < 0 else ""] for name, one in strata]
    first = " #1" if len(report.arms[treatment]) > 1 else ""
    return table(rows, [f"{treatment}{first} against {baseline}", *PAIRED_HEADERS, ""])


def report_text(report: Report) -> str:
    """With two single-realization arms, their paired comparison too."""
    if len(report.tallies) != 2 or len(report.arms) != 2:
        return arms_text(report)
    baseline, treatment = report.arms
    strata = [strata_text(report, treatment, baseline)] if len(set(report.strata)) > 1 else []
    return "\n".join([arms_text(report), comparison_line(report, treatment, baseline), *strata])
