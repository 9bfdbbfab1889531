"""Rules 3 and 4 for attempts: a slot is filled once, and an error settles nothing."""

from collections.abc import Iterator

from counterfoil.ledger.history import History
from counterfoil.ledger.records import Candidate, Case, Protocol, Receipt
from counterfoil.ledger.slots import Series, receipts_for, requests_in


def _slot(history: History, candidate: Candidate) -> tuple[Series, list[Candidate]]:
    series = Series.of_candidate(history, candidate)
    return series, requests_in(history, series, candidate.attempt)


def _earlier_receipts(history: History, receipt: Receipt) -> list[Receipt]:
    return receipts_for(history, receipt.candidate, receipt.case, receipt.contract, receipt.verifier)


def fills_slot_once(history: History, candidate: Candidate) -> Iterator[str]:
    series, requests = history.once(_slot, candidate)
    if candidate.prompt != history.get(Case, candidate.case).prompt:
        yield "the prompt is not the case's frozen prompt; anything more is `feedback`"
    if candidate.seed != series.seed(candidate.attempt):
        yield "the seed is not the one that this slot is given"
    for earlier in requests:
        if earlier.response:
            yield f"{earlier} already fills attempt {candidate.attempt}; use the next attempt, or another study seed"


def judged_once(history: History, receipt: Receipt) -> Iterator[str]:
    for earlier in history.once(_earlier_receipts, receipt):
        if earlier.outcome != "error":
            yield f"{earlier} already settles this candidate; a changed verifier needs its own record"


def request_retried(history: History, candidate: Candidate) -> Iterator[str]:
    failed = candidate.finish == "failed"
    if (candidate.response is None) != failed or (candidate.failure is None) == failed:
        yield 'a request ends with a response, or with a failure and finish="failed", never both'
    tries = len(history.once(_slot, candidate)[1])
    if candidate.retry != tries:
        yield f"this slot has {tries} requests on record, so the next is retry {tries}, not {candidate.retry}"
    limit = history.get(Protocol, candidate.protocol).retries
    if candidate.retry > limit:
        yield f"the slot closed as failed after {limit} retries; a later protocol may allow more"


def verifier_retried(history: History, receipt: Receipt) -> Iterator[str]:
    if history.get(Candidate, receipt.candidate).response is None:
        yield "a failed request has no response to judge; retry it with the same seed"
    tries = len(history.once(_earlier_receipts, receipt))
    if receipt.retry != tries:
        yield f"this verifier has run {tries} times on the candidate, so the next is retry {tries}"
