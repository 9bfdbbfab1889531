"""Which target set or adapter an export is about."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from counterfoil.ledger import Adapter, InvalidInput, Ledger, Protocol, Recipe, TargetSet
from counterfoil.ledger.adapters import planned
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import OWN_ORIGINS, cumulative
from counterfoil.ledger.rules import Violation, violations
from counterfoil.ledger.rules.admission import frozen_selector
from counterfoil.ledger.writer import refusal
from counterfoil.pipeline.importing import is_import

R = TypeVar("R", TargetSet, Adapter)
_LISTED = 8


def is_control(history: History, targets: TargetSet) -> bool:
    return any(admission.use == "control" for admission in cumulative(history, targets.id))


def origins_in(history: History, targets: TargetSet) -> Counter[str]:
    return Counter(one.origin for one in cumulative(history, targets.id) if one.use != "negative")


def describe(history: History, targets: TargetSet) -> str:
    origins = ", ".join(f"{count:,} {origin}" for origin, count in origins_in(history, targets).items())
    control = "; a control, so not verified" if is_control(history, targets) else ""
    return f"{targets} (selector {targets.selector!r}; {origins or 'empty'}{control})"


def _refusal(history: History, targets: TargetSet) -> Exception | None:
    """A set may leave the ledger exactly when the rules would let an adapter be trained on it."""
    base = history.get(Protocol, targets.protocol).recipient
    found = violations(history, planned(base, targets.id, Recipe(), 0))
    if found and is_import(history, targets) and not targets.admissions:
        way_out = "`counterfoil show DIR --kind candidate` lists the outcomes; import samples that pass"
        found = [Violation(found[0].rule, f"no imported sample of this set stands accepted. {way_out}")]
    return refusal(f"to export {targets}", found) if found else None


def _ranked(history: History, options: Sequence[R]) -> list[R]:
    """The untainted first, then the verified, then the teacher-free or an import's whole set, then the newest."""

    def rank(one: R) -> tuple[bool, bool, bool]:
        targets = one if isinstance(one, TargetSet) else history.get(TargetSet, one.targets)
        if isinstance(one, TargetSet) and is_import(history, targets):
            protocol, selector = frozen_selector(history, targets)
            expected = len(selector.sources) == len(protocol.sources)
        else:
            expected = origins_in(history, targets).keys() <= set(OWN_ORIGINS)
        return not tainted_by(history, [one.id]), not is_control(history, targets), expected

    return sorted(options, key=rank)[::-1]


def _passed_over(rule: str, option: str, others: Sequence[str]) -> list[str]:
    if not others:
        return []
    more = [f"  and {len(others) - _LISTED:,} more"] if len(others) > _LISTED else []
    return [f"{rule} {option} chooses another:", *(f"  {one}" for one in others[:_LISTED]), *more]


def choose_targets(
    ledger: Ledger,
    history: History,
    targets: TargetSet | str | None,
    adapter: Adapter | str | None,
    has_rows: Callable[[TargetSet], bool] = lambda _: True,
) -> tuple[TargetSet, list[str]]:
    """One set that may be trained on, by record, id or selector name, or by its adapter, with notes on the rest."""
    if targets is not None and adapter is not None:
        raise InvalidInput("choose by the target set or by its adapter, not by both")
    if adapter is not None:
        targets = ledger.get(TargetSet, ledger.get(Adapter, adapter).targets)
    sets = list(history.all(TargetSet))
    if targets is not None:
        named = [one for one in sets if one.selector == targets]
        if not named and targets not in ledger:
            selectors = list(dict.fromkeys(one.selector for one in sets))
            raise InvalidInput(f"{targets!r} is neither a target set's id nor one of the selectors {selectors}")
        sets = named or [ledger.get(TargetSet, targets)]
    if not sets:
        raise InvalidInput(f"{ledger.path} holds no sealed target set; harvest or import first")
    refusals = {one.id: _refusal(history, one) for one in sets}
    usable = [one for one in sets if not refusals[one.id]]
    if not usable and (error := refusals[sets[-1].id]):
        raise error
    ranked = _ranked(history, usable)
    chosen = next(filter(has_rows, ranked), ranked[0])
    if targets is None and is_control(history, chosen):
        raise InvalidInput(f"only controls can be exported; ask for one by name, as in --targets {chosen.selector}")
    others = [describe(history, one) for one in reversed(usable) if one != chosen]
    rule = "The newest set that gives rows is taken: verified ones first, then teacher-free ones and whole imports."
    notes = _passed_over(rule, "--targets", others)
    if unfit := len(sets) - len(usable):
        notes.append(f"Target sets that are tainted or failed their gate, and cannot be exported: {unfit:,}.")
    return chosen, notes


def choose_adapter(history: History, adapters: Sequence[Adapter]) -> tuple[Adapter, list[str]]:
    chosen = _ranked(history, adapters)[0]
    others = [
        f"{one}, on {describe(history, history.get(TargetSet, one.targets))}"
        for one in reversed(adapters)
        if one != chosen
    ]
    rule = "The newest untainted adapter is taken, verified and teacher-free ones first."
    return chosen, _passed_over(rule, "--adapter", others)
