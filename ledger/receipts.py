"""Running a verifier on a recorded candidate. Issuing and replaying a receipt share this code."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

from counterfoil.ledger.canonical import MAX_TEXT_BYTES, text_bytes, text_id
from counterfoil.ledger.cases import read_row, row_texts
from counterfoil.ledger.history import History
from counterfoil.ledger.judge import Judge, Verdict
from counterfoil.ledger.records import Candidate, Case, Outcome, Receipt

_MAX_EVIDENCE = MAX_TEXT_BYTES // 4
_MAX_LABEL_BYTES = 1000
_OUTCOMES = get_args(Outcome)


class Exhibit(NamedTuple):
    """All that a verifier is shown, as plain text that can be sent to another process."""

    row: list[str]
    response: str
    cut_off: bool

    @classmethod
    def of(cls, history: History, candidate: Candidate, case: Case) -> "Exhibit":
        response = history.text(candidate.response) if candidate.response else ""
        return cls(row_texts(history, case), response, candidate.finish == "reasoning")


def _require_recordable(verdict: Verdict) -> None:
    """One verdict that cannot be stored must not cost the receipts of its whole batch."""
    output_type = str if verdict.outcome in ("accepted", "rejected") else type(None)
    if verdict.outcome not in _OUTCOMES or not isinstance(verdict.output, output_type):
        raise TypeError(f"the verifier gave the outcome {verdict.outcome!r} with the output {verdict.output!r}")
    if not (isinstance(verdict.evidence, str) and isinstance(verdict.label, str)):
        raise TypeError("a verdict's evidence and label must be strings")
    if len(verdict.label.encode()) > _MAX_LABEL_BYTES or len(text_bytes(verdict.output or "")) > MAX_TEXT_BYTES:
        raise ValueError(f"a label may take {_MAX_LABEL_BYTES:,} bytes, and an output {MAX_TEXT_BYTES:,}")


def run_verifier(judge: Judge, exhibit: Exhibit) -> Verdict:
    """Never raises: a verifier that crashes, exits or answers nonsense gives an error."""
    if exhibit.cut_off:
        return Verdict("malformed", evidence="the response was cut off inside its reasoning")
    try:
        verdict = judge.judge(read_row(exhibit.row), exhibit.response)
        _require_recordable(verdict)
        return Verdict(verdict.outcome, verdict.output, verdict.evidence[:_MAX_EVIDENCE], verdict.label)
    except (Exception, SystemExit) as error:
        return Verdict("error", evidence=f"{type(error).__name__}: {error}"[:_MAX_EVIDENCE])


Runner = Callable[[Judge, Sequence[Exhibit]], Iterable[Verdict]]
"""Gives `run_verifier`'s verdict on each exhibit, in order, wherever it runs them."""


def run_all(judge: Judge, exhibits: Sequence[Exhibit]) -> Iterable[Verdict]:
    return (run_verifier(judge, exhibit) for exhibit in exhibits)


def make_receipt(judge: Judge, candidate: str, case: str, retry: int, verdict: Verdict) -> Receipt:
    return Receipt(
        contract=judge.contract.id,
        verifier=judge.verifier.id,
        case=case,
        candidate=candidate,
        retry=retry,
        outcome=verdict.outcome,
        label=verdict.label,
        output=None if verdict.output is None else text_id(verdict.output),
        evidence=text_id(verdict.evidence) if verdict.evidence else None,
    )


def replay(history: History, receipt: Receipt, judge: Judge) -> str | None:
    """Run the verifier again. Returns how its verdict differs from the receipt's, if it does."""
    exhibit = Exhibit.of(history, history.get(Candidate, receipt.candidate), history.get(Case, receipt.case))
    verdict = run_verifier(judge, exhibit)
    again = make_receipt(judge, receipt.candidate, receipt.case, receipt.retry, verdict)
    if again.outcome != receipt.outcome:
        cause = f" ({verdict.evidence[:300]!r})" if again.outcome == "error" else ""
        return f"it says {receipt.outcome}, but the verifier now says {again.outcome}{cause}"
    if (again.output, again.label) != (receipt.output, receipt.label):
        return "the verifier now gives another parsed output or label"
    return None
