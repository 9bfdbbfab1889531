"""An adapter's model card, in the form that the Hugging Face Hub reads. It holds no case's or model's text."""

import json
import re
from collections.abc import Iterator

from counterfoil.ledger.gates import harvest_decision, protocol_of
from counterfoil.ledger.history import History
from counterfoil.ledger.lineage import Lineage
from counterfoil.ledger.records import Adapter, Decision, Model, TargetSet
from counterfoil.ledger.views import answers
from counterfoil.ledger.views.blocks import clipped, counted
from counterfoil.ledger.views.harvests import origins_text
from counterfoil.ledger.views.reports import report_text
from counterfoil.ledger.views.studies import sealed_reports, verdict
from counterfoil.ledger.views.terminal import one_line
from counterfoil.ledger.views.words import named, spelled

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """A code span that nothing in `text` can close."""
    text = one_line(clipped(text))
    fence = _fence(text, 1)
    return f"`{text}`" if len(fence) == 1 else f"{fence} {text} {fence}"


def _metadata(base: Model) -> Iterator[str]:
    yield from ("---", "library_name: peft", "pipeline_tag: text-generation", "tags: [lora, counterfoil]")
    # The Hub refuses a base that is not one of its ids. Only a model from there has a revision.
    if base.revision and _HUB_ID.fullmatch(base.name):
        yield from (f"base_model: {json.dumps(base.name)}", "base_model_relation: adapter")
    yield "---"


def _training(history: History, adapter: Adapter) -> Iterator[str]:
    lineage, targets = Lineage(history, adapter), history.get(TargetSet, adapter.targets)
    claims, counts, protocol = lineage.claims, targets.counts, protocol_of(history, targets)
    if lineage.revocation:
        yield f"- **Tainted:** {_code(answers.revoked(history, lineage.revocation))}"
    if adapter.imported:
        yield "- It was trained elsewhere, so its training is only declared."
    yield f"- Task: {_code(named(history[protocol.contract]))}, judged by {_code(named(history[protocol.verifier]))}"
    yield f"- Admissions behind it, by origin, over all rounds: {origins_text(claims)}"
    yield f"- Teacher-free: **{claims.teacher_free}**. Verified: **{claims.verified}**."
    yield f"- Root sources, whose earlier history is unknown: {', '.join(_code(one.name) for one in claims.roots)}"
    yield (
        f"- Harvest: {counted(counts.targets, 'target')} ({counts.accepted_targets:,} accepted by the verifier) from "
        f"{counted(counts.cases, 'case')} and {counted(counts.requests, 'request')}, by selector "
        f"{_code(targets.selector)}"
    )
    yield f"- Harvest gate: {_code(verdict(harvest_decision(history, targets.id)))}"
    yield f"- Recipe: {_code(spelled(adapter.recipe))}; seed {adapter.seed}, {counted(adapter.steps, 'step')} taken"


def _evaluation(history: History, adapter: Adapter) -> Iterator[str]:
    reports = list(sealed_reports(history, adapter))
    for report, arms in reports:
        text, test_set = report_text(report), answers.sealed(history, protocol_of(history, report), report)
        fence = _fence(text, 3)
        yield from (f"This adapter is {', '.join(map(_code, arms))} in:", "", f"{fence}text", text, fence, "")
        yield f"- Test set: {test_set.headline}. {test_set.detail}"
        yield from (f"- Gate {_code(one.gate)}: {_code(verdict(one))}" for one in history.citing(report.id, Decision))
        yield ""
    if not reports:
        yield from ("No sealed report on it was on record when this card was written.", "")


def model_card(history: History, adapter: Adapter) -> str:
    base = history.get(Model, adapter.base)
    revision = f" at revision {_code(base.revision)}" if base.revision else ""
    lines = [
        *_metadata(base),
        f"\n# Adapter {adapter.id[:12]}\n",
        f"A LoRA for {_code(base.name)}{revision}, recorded in a counterfoil ledger.",
        "\n## What trained it\n",
        *_training(history, adapter),
        "\n## Sealed evaluation\n",
        *_evaluation(history, adapter),
        "## Checking it\n",
        f"- Adapter id: `{adapter.id}`",
        f"- Ledger head: `{history.head}`, at {history.size:,} records" if history.head else "- From a partial bundle.",
        "\nThe adapter's digests do not cover this card, and writing it ran no audit. With the ledger or a bundle:",
        f"\n```sh\ncounterfoil audit LEDGER --replay\ncounterfoil check-adapter LEDGER {adapter.id[:12]} FOLDER\n```\n",
    ]
    return "\n".join(lines)
