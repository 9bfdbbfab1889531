"""Finding records. The index narrows by kind, case and model; only what is left is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args, overload

from counterfoil.ledger import keys
from counterfoil.ledger.errors import InvalidInput, UnknownRecord
from counterfoil.ledger.extras import require
from counterfoil.ledger.graph import heirs
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import origin_of
from counterfoil.ledger.records import (
    KINDS,
    Adapter,
    Admission,
    Candidate,
    Case,
    Model,
    Outcome,
    Protocol,
    Receipt,
    Record,
    Report,
)
from counterfoil.ledger.settings import Origin
from counterfoil.ledger.views.blocks import counted
from counterfoil.ledger.views.display import Displayed, View

if TYPE_CHECKING:
    import pandas
    import polars

    from counterfoil.ledger.ledger import Ledger

R = TypeVar("R", bound=Record)
Attempt = Candidate | Receipt | Admission
OUTCOMES = (*get_args(Outcome), "failed", "unverified")
_ATTEMPTS = ("candidate", "receipt", "admission")
_APPLIES = {
    "case": ("case", *_ATTEMPTS),
    "outcome": _ATTEMPTS,
    "origin": _ATTEMPTS,
    "model": (*_ATTEMPTS, "adapter", "opening", "report"),
    "stratum": ("case", *_ATTEMPTS),
}
_PAGE = 1000


class Filters(NamedTuple):
    case: Case | str | None = None
    outcome: str | None = None
    origin: str | None = None
    model: Model | Adapter | str | None = None
    stratum: str | None = None


def candidate_of(history: History, attempt: Attempt) -> Candidate:
    return attempt if isinstance(attempt, Candidate) else history.get(Candidate, attempt.candidate)


def receipt_of(history: History, attempt: Attempt) -> Receipt | None:
    """For a candidate, its latest."""
    if isinstance(attempt, Candidate):
        return next(reversed(list(history.citing(attempt.id, Receipt))), None)
    return attempt if isinstance(attempt, Receipt) else history.get(Receipt, attempt.receipt)


def unjudged(candidate: Candidate) -> str:
    """The outcome of a request that has no receipt."""
    return "failed" if candidate.response is None else "unverified"


def outcome_of(history: History, attempt: Attempt) -> str:
    receipt = receipt_of(history, attempt)
    return receipt.outcome if receipt else unjudged(candidate_of(history, attempt))


def origin_of_attempt(history: History, attempt: Attempt) -> Origin:
    """An admission's own, or else what follows for the protocol that sampled it."""
    if isinstance(attempt, Admission):
        return attempt.origin
    candidate = candidate_of(history, attempt)
    recipient = history.get(Protocol, candidate.protocol).recipient
    return origin_of(history, recipient, candidate.model, steered=candidate.feedback is not None)


def model_name(history: History, model: str) -> str:
    record = history[model]
    return record.name if isinstance(record, Model) else format(record)


def _one_of(name: str, value: object, allowed: Iterable[str]) -> None:
    if value is not None and value not in list(allowed):
        raise InvalidInput(f"{name} must be one of {', '.join(allowed)}; got {value!r}")


def _resolve(history: History, name: str, given: object, *kinds: type[Record]) -> int:
    if not isinstance(given, Record | str):
        raise InvalidInput(f"{name} must be a record or an id, not {given!r}")
    record = history.resolve(given.id if isinstance(given, Record) else given)
    if not isinstance(record, kinds):
        raise InvalidInput(f"{record} is not a {name}")
    return history.position(record.id)


def _models(history: History, given: object) -> list[int]:
    models = list(history.all(Model))
    named = [history.position(model.id) for model in models if model.name == given]
    try:
        return named or [_resolve(history, "model", given, Model, Adapter)]
    except UnknownRecord as error:
        raise UnknownRecord(f"{error}, and the models' names are {[model.name for model in models[:20]]}") from None


def _narrowed(history: History, kind: str, filters: Filters) -> list[int]:
    narrowings = []
    if filters.case is not None or filters.stratum is not None:
        case = filters.case
        cases = history.filed(keys.kind("case")) if case is None else [_resolve(history, "case", case, Case)]
        if filters.stratum is not None:
            read = zip(cases, history.load(Case, cases), strict=True)
            cases = [position for position, one in read if one.stratum == filters.stratum]
        narrowings.append(set(cases) if kind == "case" else heirs(history, cases, kind))
    if filters.model is not None:
        models = set(_models(history, filters.model))
        if between := {"receipt": "candidate", "admission": "candidate", "report": "opening"}.get(kind):
            models = heirs(history, models, between)
        narrowings.append(heirs(history, models, kind))
    return sorted(set.intersection(*narrowings)) if narrowings else history.filed(keys.kind(kind))


def select(history: History, kind: type[Record] | str | None, wanted: Mapping[str, Any]) -> Sequence[int]:
    """Positions, oldest first. Filters with no kind select receipts."""
    for filter_name in wanted:
        _one_of("a filter", filter_name, Filters._fields)
    filters = Filters(**wanted)
    given = [name for name, value in filters._asdict().items() if value is not None]
    if kind is None and not given:
        return history.held
    name = "receipt" if kind is None else next((name for name, cls in KINDS.items() if cls is kind), kind)
    _one_of("kind", name, KINDS)
    _one_of("outcome", filters.outcome, OUTCOMES)
    _one_of("origin", filters.origin, get_args(Origin))
    if not isinstance(filters.stratum, str | None):
        raise InvalidInput(f"stratum must be a string, not {filters.stratum!r}")
    for unfit in (one for one in given if name not in _APPLIES[one]):
        raise InvalidInput(f"{unfit} does not apply to the kind {name}, only to {', '.join(_APPLIES[unfit])}")
    if name != "candidate" and filters.outcome in ("failed", "unverified"):
        raise InvalidInput(f"a request that is {filters.outcome} has no receipt; ask for the kind candidate")
    positions = _narrowed(history, str(name), filters)
    if filters.outcome is None and filters.origin is None:
        return positions

    def fits(record: Record) -> bool:
        return (
            isinstance(record, Attempt)
            and (filters.outcome is None or outcome_of(history, record) == filters.outcome)
            and (filters.origin is None or origin_of_attempt(history, record) == filters.origin)
        )

    return [position for position in positions if fits(history.at(position))]


def latest_report(history: History, role: str) -> Report:
    _one_of("role", role, ("sealed", "validation"))
    for report in history.load(Report, history.filed(keys.kind("report"))[::-1]):
        if report.role == role:
            return report
    raise UnknownRecord(f"this ledger has no {role} report; `find('report')` lists those that it has")


class Records(Displayed, Sequence[R]):
    """A query's result, oldest first. Records are read when used, so the ledger must still be open."""

    def __init__(self, ledger: "Ledger", positions: Sequence[int]) -> None:
        self._ledger, self._positions = ledger, positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, place: int) -> R: ...
    @overload
    def __getitem__(self, place: slice) -> "Records[R]": ...
    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return Records(self._ledger, self._positions[place])
        with self._ledger.history() as history:
            return history.at(self._positions[place])

    def __iter__(self) -> Iterator[R]:
        for start in range(0, len(self), _PAGE):
            with self._ledger.history() as history:
                page: list[Any] = [history.at(position) for position in self._positions[start : start + _PAGE]]
            yield from page

    def rows(self, *, protected: bool = False) -> Iterator[dict[str, Any]]:
        """A flat dict for each record, with text in place of its hash. Protected or withheld text is None."""
        from counterfoil.ledger.rows import row_of

        with self._ledger.history() as history:
            for position in self._positions:
                yield row_of(history, history.at(position), protected)

    def to_pandas(self, *, protected: bool = False) -> "pandas.DataFrame":
        require("notebook", "pandas")
        import pandas

        return pandas.DataFrame(list(self.rows(protected=protected)))

    def to_polars(self, *, protected: bool = False) -> "polars.DataFrame":
        require("notebook", "polars")
        import polars

        return polars.DataFrame(list(self.rows(protected=protected)), infer_schema_length=None)

    def show(self, limit: int = 20, *, protected: bool = False) -> View:
        """The first records, as a table."""
        from counterfoil.ledger.views.listing import listing_view

        with self._ledger.history() as history:
            return listing_view(history, self._positions, limit, protected)

    def _view(self) -> View:
        return self.show()

    def __str__(self) -> str:
        return self.show().text

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'record')} of {self._ledger!r}>"
