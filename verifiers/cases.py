"""Rows of dicts as the ledger's cases, and splitting them so that no content is shared."""

import random
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from counterfoil.ledger import codec
from counterfoil.ledger.canonical import derive_seed
from counterfoil.ledger.cases import as_text, make_case, plain
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.judge import Row
from counterfoil.ledger.records import Case
from counterfoil.verifiers.base import BaseTask

Rows = Iterable[Row] | Mapping[str, list[object]]
"""Rows, or the columns that slicing a Hugging Face dataset gives."""


def as_rows(cases: Rows) -> list[Row]:
    if isinstance(cases, str) or not isinstance(cases, Iterable):
        raise InvalidInput(f"cases are a list of dicts, not {type(cases).__name__}")
    if not isinstance(cases, Mapping):
        return list(cases)
    columns = list(cases.values())
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        raise InvalidInput("cases are a list of dicts, or a dict of equally long lists; this dict is neither")
    return [dict(zip(cases, values, strict=True)) for values in zip(*columns, strict=True)]


def as_case(task: BaseTask, row: Row) -> tuple[Case, list[str]]:
    """A row's case and the texts that it cites."""
    if not isinstance(row, Mapping):
        raise InvalidInput(f"a case is a dict, not a {type(row).__name__}")
    # The task poses the row as the verifier will later read it back, and on a copy of its own.
    problem = task.pose(plain(row))
    data = plain(row)
    turns = [("system", problem.system), ("user", problem.prompt)]
    case, texts = make_case(
        as_text([{"role": role, "content": content} for role, content in turns if content is not None]),
        {key: value for key, value in data.items() if key in problem.public},
        {key: value for key, value in data.items() if key not in problem.public},
        stratum=problem.stratum,
        fingerprints=[f"{task.contract.name}\n{value}" for value in problem.fingerprints],
    )
    codec.canonical(case)  # refuses a stratum that no record can hold, while the row can still be named
    return case, texts


def as_cases(task: BaseTask, rows: Rows, what: str = "given") -> list[tuple[Case, list[str]]]:
    cases = []
    for place, row in enumerate(as_rows(rows)):
        try:
            cases.append(as_case(task, row))
        except InvalidInput as error:
            raise InvalidInput(f"{what} case {place}: {error}") from None
    return cases


def cut(rows: Sequence[Row], sizes: Iterable[int]) -> list[list[Row]]:
    """The first rows, as consecutive parts of these sizes."""
    return [list(rows[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]


def split_cases(task: BaseTask, cases: Rows, *sizes: int, seed: int = 0, avoid: Rows = ()) -> list[list[Row]]:
    """Shuffle cases into parts of these sizes that share no fingerprint with each other or with `avoid`.

    Of cases that are copies of one another, the first is kept.
    """
    if not sizes or min(sizes) < 0:
        raise InvalidInput(f"give the size of each part, as in split_cases(task, cases, 64, 32, 80), not {sizes}")
    rows = as_rows(cases)
    seen = {value for case, _ in as_cases(task, avoid, "avoided") for value in case.fingerprints}
    fresh = []
    for row, (case, _) in zip(rows, as_cases(task, rows), strict=True):
        if seen.isdisjoint(case.fingerprints):
            fresh.append(row)
        seen.update(case.fingerprints)
    if len(fresh) < sum(sizes):
        raise InvalidInput(f"{sum(sizes)} cases were asked for, but only {len(fresh)} of the {len(rows)} are distinct")
    random.Random(derive_seed("split", seed)).shuffle(fresh)
    return cut(fresh, sizes)
