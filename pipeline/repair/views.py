"""The seven views, derived from receipts. A case's protected part is never read here, so it cannot get in."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from counterfoil.ledger import Case, Ledger, Receipt
from counterfoil.ledger.cases import as_text
from counterfoil.ledger.files import replacing
from counterfoil.ledger.history import History
from counterfoil.ledger.judge import Row
from counterfoil.pipeline.repair.dataset import Dataset
from counterfoil.verifiers.repair import NEGATIVE_CLASSES, read_evidence
from counterfoil.verifiers.repair.task import prompt_text

LOSS_VIEWS = ("accepted_action", "certified_generation", "preference_balanced")
VIEWS = (*LOSS_VIEWS, "primary", "exhaustive", "trajectory", "stop")
Rows = Iterator[tuple[str, dict[str, Any]]]


def loss_views(receipt: Receipt) -> tuple[str, ...]:
    """The views in which an admitted receipt's candidate enters the loss. No admission maps to the other four."""
    if receipt.outcome == "accepted":
        return LOSS_VIEWS[: 1 + (receipt.label == "certified")]
    return LOSS_VIEWS[2:] if receipt.label in NEGATIVE_CLASSES else ()


class _Judged(NamedTuple):
    receipt: Receipt
    program: str
    before: list[bool]
    after: list[bool]

    @property
    def turn(self) -> list[dict[str, str]]:
        return [{"role": "assistant", "content": self.program}]

    @property
    def outcome(self) -> dict[str, Any]:
        receipt, failures = self.receipt, self.after.count(False)
        return {"program": self.program, "label": receipt.label, "failures": failures, "receipt": receipt.id}


class _Step(NamedTuple):
    case: str
    public: Row
    prompt: list[dict[str, str]]
    judged: list[_Judged]
    """The accepted action, then the negatives."""


def _step(history: History, case: Case, receipts: list[Receipt]) -> _Step:
    judged = [
        _Judged(one, history.text(one.output), *read_evidence(history.text(one.evidence)))
        for one in receipts
        if one.output and one.evidence
    ]
    return _Step(case.id, json.loads(history.text(case.public)), json.loads(history.text(case.prompt)), judged)


def _transition_rows(step: _Step) -> Rows:
    accepted, *negatives = step.judged
    place = {"step": step.public["step"], "case": step.case}
    asked = place | {"prompt": step.prompt}
    receipt, failures = accepted.receipt.id, accepted.before.count(False)
    for view in loss_views(accepted.receipt):
        yield view, asked | {"completion": accepted.turn, "receipt": receipt}
    for one in negatives:
        pair = {"chosen": accepted.turn, "rejected": one.turn, "negative_class": one.receipt.label}
        yield "preference_balanced", asked | pair | {"chosen_receipt": receipt, "rejected_receipt": one.receipt.id}
    incumbent = {"program": step.public["incumbent"], "label": "incumbent", "failures": failures, "receipt": receipt}
    outcomes = {
        "incumbent": incumbent,
        "accepted": accepted.outcome,
        "negatives": [one.outcome for one in negatives],
    }
    yield "primary", asked | {"obligations": len(accepted.before)} | outcomes
    for outcome in (incumbent, *(one.outcome for one in step.judged)):
        yield "exhaustive", place | outcome


def _task_rows(path: list[_Step]) -> Rows:
    for step in path:
        yield from _transition_rows(step)
    first, final = path[0], path[-1].judged[0]
    start = {"specification": first.public["specification"], "program": first.public["incumbent"]}
    yield "trajectory", start | {"steps": [step.judged[0].outcome for step in path]}
    done = prompt_text({**first.public, "incumbent": final.program}, [], len(final.after))
    prompt = [*first.prompt[:-1], {"role": "user", "content": done}]
    stop = [{"role": "assistant", "content": "STOP"}]
    yield "stop", {"prompt": prompt, "completion": stop, "receipt": final.receipt.id}


def view_rows(history: History, dataset: Dataset, split: str) -> Rows:
    """Every row of a split, with the name of its view."""
    steps = (_step(history, *pair) for pair in dataset.receipts(history, split))
    for _, group in groupby(steps, lambda step: step.public["task"]):
        path = list(group)
        about = {key: path[0].public[key] for key in ("task", "family", "route")}
        for view, row in _task_rows(path):
            yield view, {"view": view, "in_loss": split == "train" and view in LOSS_VIEWS, **about, **row}


def write_views(ledger: Ledger, dataset: Dataset, folder: Path) -> dict[str, int]:
    """Write `VIEW_SPLIT.jsonl` for every view and split, each whole or not at all. Returns the rows in each."""
    counts: Counter[str] = Counter()
    with ExitStack() as drafts:
        for split in dataset.protocols:
            names = {view: f"{view}_{split}.jsonl" for view in VIEWS}
            paths = {view: drafts.enter_context(replacing(folder / name, "view")) for view, name in names.items()}
            with ExitStack() as stack, ledger.history() as history:
                streams = {view: stack.enter_context(path.open("wb")) for view, path in paths.items()}
                for view, row in view_rows(history, dataset, split):
                    streams[view].write(f"{as_text(row)}\n".encode())
                    counts[names[view]] += 1
    return dict(counts)
