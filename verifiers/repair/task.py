"""The program-repair task: a candidate is accepted only if it strictly improves on the incumbent."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from counterfoil.ledger.cases import as_text
from counterfoil.ledger.errors import InvalidInput, invalid
from counterfoil.ledger.judge import Row, Verdict
from counterfoil.ledger.records import Contract, Verifier
from counterfoil.ledger.settings import Rate, Release
from counterfoil.verifiers.base import BaseTask, Problem
from counterfoil.verifiers.repair.fingerprints import normalized_ast
from counterfoil.verifiers.repair.obligations import FUEL, MAX_FUEL, MAX_SOURCE, pack, pass_vector, run_obligations
from counterfoil.verifiers.repair.order import classify
from counterfoil.verifiers.repair.sandbox import NotAProgram, require_sandbox

BEHAVIOUR = "1"
"""Raise this whenever a verdict changes. The golden verdicts in the tests guard it."""
SYSTEM = "Repair the function without breaking what works. Reply with only the code."
_PROTECTED = frozenset({"tests", "reference"})
_SHOWN_IDS = 4
_FENCED = re.compile(r"^```[^`\n]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)


class RepairCase(msgspec.Struct, frozen=True):
    incumbent: Annotated[str, Meta(max_length=MAX_SOURCE)]
    entry_point: Annotated[str, Meta(min_length=1)]
    tests: Annotated[list[dict[str, Any]], Meta(min_length=1)]
    specification: str = ""
    failing: list[int] | None = None
    """The obligations that the incumbent fails, counted from 1. None has the sandbox find out."""
    reference: str | None = None
    """A candidate that is known to make progress."""
    task: str = ""
    family: str = ""
    route: str = ""
    step: int = 1
    terminal: bool = False
    rolled_back: list[str] = []
    """Why each earlier candidate for this incumbent was turned down."""
    fuel: Annotated[int, Meta(ge=1, le=MAX_FUEL)] = FUEL

    def run_incumbent(self) -> list[bool]:
        return run_obligations(self.incumbent, self.entry_point, self.tests, fuel=self.fuel)


def read(row: Row) -> RepairCase:
    try:
        return msgspec.convert(row, RepairCase)
    except msgspec.ValidationError as error:
        raise invalid("this is not a repair case", error) from None


def failures(vector: Sequence[bool]) -> list[int]:
    return [number for number, passed in enumerate(vector, 1) if not passed]


def read_evidence(evidence: str) -> tuple[list[bool], list[bool]]:
    """The incumbent's and the candidate's pass vectors, from an accepted or rejected receipt."""
    vectors = json.loads(evidence)
    return [bit == "1" for bit in vectors["before"]], [bit == "1" for bit in vectors["after"]]


def _bits(vector: Sequence[bool]) -> str:
    return "".join("01"[passed] for passed in vector)


def prompt_text(case: Row, failing: Sequence[int], obligations: int) -> str:
    """An obligation's id is only its place in the protected list."""
    ids = [f"o{number}" for number in failing[:_SHOWN_IDS]] + ["..."] * (len(failing) > _SHOWN_IDS)
    lines = [
        case.get("specification"),
        case["incumbent"],
        f"Fails {len(failing)} of {obligations} checks: {' '.join(ids) or 'none'}",
        case.get("rolled_back") and f"Rolled back: {', '.join(case['rolled_back'])}",
    ]
    return "\n".join(filter(None, lines))


def canonical_source(response: str) -> str:
    """The first fenced block, or else the whole response. Nothing that could change its meaning is touched."""
    text = response.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    fenced = _FENCED.search(text)
    return (fenced[1] if fenced else text).strip()


class Repair(BaseTask):
    contract = Contract(
        name="repair",
        version="1",
        rules=(
            "The incumbent and the candidate run against the same protected obligations. The candidate is accepted "
            "if it passes every obligation that the incumbent passes and at least one more, and certified if it "
            "passes all."
        ),
        schema="Python source that defines the entry point, bare or in a fenced block",
    )
    verifier = Verifier(name="repair", version=BEHAVIOUR, pin=f"repair:{BEHAVIOUR}")
    fields = frozenset(RepairCase.__struct_fields__)
    release = Release(
        one_per="task",
        rates=(
            Rate(name="strict progress", labels=("progress", "certified")),
            Rate(name="protected regression", labels=("protected_regression", "pareto_incomparable", "aggregate_trap")),
            Rate(name="zero rank", labels=("certified",)),
        ),
    )

    def pose(self, case: Row) -> Problem:
        require_sandbox()
        job = read(case)
        pack(job.tests)
        programs = dict.fromkeys(filter(None, (job.incumbent, job.reference)))
        shapes = dict.fromkeys(map(normalized_ast, programs))
        failing = failures(job.run_incumbent()) if job.failing is None else job.failing
        if not all(1 <= number <= len(job.tests) for number in failing):
            raise InvalidInput(f"`failing` counts the obligations from 1 to {len(job.tests)}, but holds {failing}")
        if not failing:
            raise InvalidInput("there is nothing to repair: the incumbent passes every obligation")
        marks = [("task", job.task), ("family", job.family)]
        marks += [("program", program) for program in programs] + [("shape", shape) for shape in shapes]
        fingerprints = tuple(f"{kind}\n{value}" for kind, value in marks if value)
        public = frozenset(case) & self.fields - _PROTECTED
        return Problem(prompt_text(case, failing, len(job.tests)), public, SYSTEM, job.route, fingerprints)

    def judge(self, case: Row, response: str) -> Verdict:
        job, source = read(case), canonical_source(response)
        before = job.run_incumbent()
        if job.failing not in (None, failures(before)):
            raise InvalidInput(f"the case says that {job.failing} fail, but the incumbent fails {failures(before)}")
        try:
            after = pass_vector(source, job.entry_point, pack(job.tests), job.fuel)
        except NotAProgram as error:
            return Verdict("malformed", evidence=f"the response is not the program: {error}")
        evidence = as_text({"before": _bits(before), "after": _bits(after)})
        if (label := classify(before, after)) != "progress":
            return Verdict("rejected", source, evidence, label)
        return Verdict("accepted", source, evidence, "certified" if all(after) else label)

    def solve(self, case: Row) -> str | None:
        return read(case).reference

    def spoil(self, case: Row) -> str:
        return read(case).incumbent
