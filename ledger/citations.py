"""Which fields of a record cite other records or texts, read from the fields' annotations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from counterfoil.ledger.canonical import Part


@dataclass(frozen=True)
class Cites:
    """Marks a field that holds ids. Claims and impact follow only those that `derives`."""

    kinds: tuple[str, ...]
    derives: bool


def derives(*kinds: str) -> Cites:
    return Cites(kinds, derives=True)


def context(*kinds: str) -> Cites:
    return Cites(kinds, derives=False)


TEXT = context("text")
Text = Annotated[str, TEXT]
Citation = tuple[str, Cites, str]
"""The field's name, its mark and the cited id."""


def _mark(hint: Any) -> Cites | type[Part] | None:
    if isinstance(hint, Cites) or (get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Part)):
        return hint
    return next(filter(None, map(_mark, get_args(hint))), None)


@cache
def citing_fields(cls: type[Part]) -> tuple[tuple[str, Cites | type[Part]], ...]:
    """Each field that cites, with its mark or with the class of the parts in it that do."""
    marks = ((name, _mark(hint)) for name, hint in get_type_hints(cls, include_extras=True).items())
    return tuple((name, mark) for name, mark in marks if isinstance(mark, Cites) or (mark and citing_fields(mark)))


def marks(cls: type[Part]) -> Iterator[Cites]:
    """Every way in which a value of this class can cite."""
    for _, mark in citing_fields(cls):
        yield from (mark,) if isinstance(mark, Cites) else marks(mark)


def citations(part: Part) -> list[Citation]:
    """Every id that `part` cites, texts included, in field order."""
    found: list[Citation] = []
    for name, mark in citing_fields(type(part)):
        value = getattr(part, name)
        if value is None:
            continue
        if not isinstance(mark, Cites):
            for inner in value if isinstance(value, tuple) else (value,):
                found += citations(inner)
        elif isinstance(value, str):
            found.append((name, mark, value))
        else:
            found += [(name, mark, cited) for cited in value]
    return found
