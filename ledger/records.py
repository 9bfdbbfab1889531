"""The record kinds. A record's id is the BLAKE3 hash of its canonical bytes.

A field added to a released kind must default to `msgspec.UNSET`, which is not encoded, so that no
existing id changes. Any other change needs a new `v`.
"""

from functools import cached_property
from typing import Annotated, ClassVar, Literal

from msgspec import UNSET, Meta, UnsetType

from counterfoil.ledger.canonical import Count, Part, Positive, digest, encode
from counterfoil.ledger.citations import Text, context, derives
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.settings import (
    Arm,
    Attempts,
    Gate,
    HarvestGate,
    Measure,
    Name,
    Origin,
    Realizations,
    Recipe,
    Replication,
    Sampling,
    Selector,
    Source,
)
from counterfoil.ledger.views.display import Displayed, View
from counterfoil.stats import Paired, paired, paired_by_stratum

Outcome = Literal["accepted", "rejected", "malformed", "error"]
Role = Literal["harvest", "validation", "sealed", "excluded"]
Finish = Literal["stop", "length", "reasoning", "failed", "unknown"]
"""Why a response ended. "reasoning" means that it was cut off before its answer began."""
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Record(Part, Displayed, frozen=True, kw_only=True, dict=True, tag_field="kind"):
    kind: ClassVar[str]
    v: Literal[1] = 1

    @cached_property
    def id(self) -> str:
        return digest(encode(self))

    def __format__(self, spec: str) -> str:
        """A short name for messages, as in `f"{record}"`."""
        return format(f"{self.kind} {self.id[:12]}", spec)

    def __repr__(self) -> str:
        from counterfoil.ledger.views.words import named

        return f"<{named(self)}>"

    def __str__(self) -> str:
        return self._view().text

    def _view(self) -> View:
        from counterfoil.ledger.views.records import view_at_home

        return view_at_home(self)


class Contract(Record, frozen=True, kw_only=True, tag="contract"):
    """The public rules, output schema and version of a task."""

    name: Name
    version: Name
    rules: str = ""
    schema: str = ""


class Verifier(Record, frozen=True, kw_only=True, tag="verifier"):
    """A parser and a checker together. `pin` changes whenever their verdicts could."""

    name: Name
    version: Name
    pin: Name
    settings: str = ""


class Case(Record, frozen=True, kw_only=True, tag="case"):
    """One problem. `prompt` is a JSON list of chat messages; the two parts are JSON objects."""

    prompt: Text
    public: Text
    protected: Text | None = None
    stratum: str = ""
    fingerprints: tuple[Digest, ...]
    """The raw prompt's, the normalized prompt's, then the task's own."""


class Partition(Record, frozen=True, kw_only=True, tag="partition"):
    role: Role
    cases: Annotated[tuple[str, ...], Meta(min_length=1), derives("case")]


class Model(Record, frozen=True, kw_only=True, tag="model"):
    """A root source of responses, whose earlier history is unknown. Without digests it is only declared."""

    name: Name
    nature: Literal["model", "oracle", "human"] = "model"
    revision: str = ""
    weights: Digest | None = None
    tokenizer: Digest | None = None
    template: Digest | None = None


class Protocol(Record, frozen=True, kw_only=True, tag="protocol"):
    """Everything that is fixed before sampling."""

    contract: Annotated[str, derives("contract")]
    verifier: Annotated[str, derives("verifier")]
    recipient: Annotated[str, context("model")]
    harvest: Annotated[str | None, context("partition")] = None
    validation: Annotated[str | None, context("partition")] = None
    sealed: Annotated[str | None, context("partition")] = None
    excluded: Annotated[tuple[str, ...], Meta(max_length=100), context("partition")] = ()
    seed: Count = 0
    serving: Sampling = Sampling(temperature=0)
    sources: tuple[Source, ...] = (Source(),)
    selectors: tuple[Selector, ...] = (Selector(),)
    origins: tuple[Origin, ...] = ("same-checkpoint",)
    target: Literal["response", "output"] = "response"
    retries: Annotated[int, Meta(ge=0, le=100)] = 2
    harvest_gate: HarvestGate = HarvestGate()
    arms: tuple[Arm, ...] = ()
    gates: tuple[Gate, ...] = ()
    replications: tuple[Replication, ...] = ()
    reuse: bool = False
    previous: Annotated[str | None, derives("decision")] = None
    inherits: Annotated[str | None, derives("targets")] = None


class Candidate(Record, frozen=True, kw_only=True, tag="candidate"):
    """One request for one slot: its response, or why there was none."""

    protocol: Annotated[str, context("protocol")]
    case: Annotated[str, derives("case")]
    model: Annotated[str, derives("model", "adapter")]
    prompt: Text
    feedback: Text | None = None
    sampling: Sampling
    realization: Count = 0
    attempt: Count = 0
    retry: Count = 0
    seed: Count
    response: Text | None = None
    reasoning: Text | None = None
    failure: Text | None = None
    finish: Finish = "stop"
    served: Digest | None = None
    """Digest of the prompt's token ids, where the sampler could see them."""
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    milliseconds: Count = 0
    engine: Text | None = None
    """JSON: the sampler, its dtype and its batching."""
    imported: bool = False


class Receipt(Record, frozen=True, kw_only=True, tag="receipt"):
    """What one verifier said of one candidate."""

    contract: Annotated[str, derives("contract")]
    verifier: Annotated[str, derives("verifier")]
    case: Annotated[str, derives("case")]
    candidate: Annotated[str, derives("candidate")]
    retry: Count = 0
    outcome: Outcome
    label: str = ""
    output: Text | None = None
    evidence: Text | None = None


class Choice(Record, frozen=True, kw_only=True, tag="choice"):
    """The recipient's blinded pick among a case's schema-valid candidates."""

    protocol: Annotated[str, context("protocol")]
    selector: Name
    model: Annotated[str, derives("model")]
    options: Annotated[tuple[str, ...], Meta(min_length=2), derives("receipt")]
    prompt: Text
    response: Text
    picked: Count | None
    """A place in `options`. None when the response names none; the first option then stands."""


class Admission(Record, frozen=True, kw_only=True, tag="admission"):
    """The governance record: contract, output, receipt, origin, and the protocol that holds the gate."""

    protocol: Annotated[str, context("protocol")]
    selector: Name
    contract: Annotated[str, derives("contract")]
    case: Annotated[str, derives("case")]
    candidate: Annotated[str, derives("candidate")]
    receipt: Annotated[str, derives("receipt")]
    output: Text
    origin: Origin
    use: Literal["target", "negative", "control"] = "target"
    choice: Annotated[str | None, derives("choice")] = None


class HarvestCounts(Part, frozen=True, kw_only=True):
    cases: Count = 0
    unfinished: Count = 0
    targets: Count = 0
    """Distinct pairs of case and output, without negatives."""
    accepted_targets: Count = 0
    late: Count = 0
    singletons: Count = 0
    contested: Count = 0
    empty_strata: Count = 0
    requests: Count = 0
    completed: Count = 0
    failed: Count = 0
    adopted: Count = 0
    tokens: Count = 0
    milliseconds: Count = 0


class TargetSet(Record, frozen=True, kw_only=True, tag="targets"):
    """What one selector admitted over the whole harvest partition, sealed for training."""

    protocol: Annotated[str, context("protocol")]
    selector: Name
    admissions: Annotated[tuple[str, ...], derives("admission")]
    inherits: Annotated[str | None, derives("targets")] = None
    counts: HarvestCounts


class File(Part, frozen=True):
    name: Name
    blake3: Digest
    sha256: Digest


class Adapter(Record, frozen=True, kw_only=True, tag="adapter"):
    """A LoRA trained on a sealed target set."""

    base: Annotated[str, derives("model")]
    targets: Annotated[str, derives("targets")]
    recipe: Recipe
    seed: Count
    steps: Positive
    files: Annotated[tuple[File, ...], Meta(min_length=1)]
    log: Text | None = None
    """JSON: the trainer, its dtype and the loss at each step."""
    imported: bool = False


class Entrant(Part, frozen=True, kw_only=True):
    """An arm whose model now exists."""

    name: Name
    model: Annotated[str, derives("model", "adapter")]
    sampling: Sampling
    attempts: Attempts = 1
    realizations: Realizations = 1


class Opening(Record, frozen=True, kw_only=True, tag="opening"):
    """Which models meet a partition, recorded before the first sample."""

    protocol: Annotated[str, context("protocol")]
    role: Literal["validation", "sealed"]
    partition: Annotated[str, derives("partition")]
    arms: Annotated[tuple[Entrant, ...], Meta(min_length=1)]


class Tally(Part, frozen=True, kw_only=True):
    """One realization of one arm over a whole partition."""

    arm: Name
    realization: Count
    outcomes: tuple[Annotated[str, Meta(pattern=r"^[armf]+\Z")], ...]
    """For each case, a letter per attempt: accepted, rejected, malformed or failed."""
    truncated: Count
    adopted: Count
    tokens: Count
    same_as: Count | None = None
    """An earlier realization whose responses were all identical."""
    receipts: Annotated[tuple[str, ...], derives("receipt")]

    def first(self, outcome: Literal["accepted", "rejected", "malformed", "failed"]) -> int:
        """The number of cases whose first response ended this way."""
        return sum(case[0] == outcome[0] for case in self.outcomes)

    def successes(self, measure: Measure, *, failed_passes: bool = False) -> list[bool]:
        good = set("ar" if measure == "interface" else "a") | set("f" if failed_passes else "")
        return [not good.isdisjoint(case if measure == "frontier" else case[0]) for case in self.outcomes]


class Report(Record, frozen=True, kw_only=True, tag="report"):
    """The counts of one opening."""

    opening: Annotated[str, derives("opening")]
    role: Literal["validation", "sealed"]
    strata: tuple[str, ...]
    tallies: tuple[Tally, ...]
    reuse: bool
    rehearsed: Count
    """Cases that a model had already met when they were opened."""
    earlier: Annotated[tuple[str, ...], context("opening")]

    @property
    def arms(self) -> dict[str, list[Tally]]:
        """Each arm's realizations."""
        arms: dict[str, list[Tally]] = {}
        for tally in self.tallies:
            arms.setdefault(tally.arm, []).append(tally)
        return arms

    def tally(self, arm: str = "adapter", realization: int = 0) -> Tally:
        for tally in self.tallies:
            if (tally.arm, tally.realization) == (arm, realization):
                return tally
        raise InvalidInput(f"{self} has no realization {realization} of arm {arm!r}: its arms are {list(self.arms)}")

    def _sides(
        self, treatment: str, baseline: str, measure: Measure, realization: int
    ) -> tuple[list[bool], list[bool]]:
        # A slot that failed counts against the claim: a miss for the treatment, a pass for the baseline.
        return (
            self.tally(treatment, realization).successes(measure),
            self.tally(baseline, realization).successes(measure, failed_passes=True),
        )

    def compare(
        self,
        treatment: str = "adapter",
        baseline: str = "base",
        measure: Measure = "semantic",
        realization: int = 0,
    ) -> Paired:
        return paired(*self._sides(treatment, baseline, measure, realization))

    def by_stratum(
        self,
        treatment: str = "adapter",
        baseline: str = "base",
        measure: Measure = "semantic",
        realization: int = 0,
    ) -> dict[str, Paired]:
        return paired_by_stratum(*self._sides(treatment, baseline, measure, realization), self.strata)

    def __repr__(self) -> str:
        from counterfoil.ledger.views.reports import report_text

        return report_text(self)

    __str__ = __repr__

    def effect(self, treatment: str = "adapter", baseline: str = "base") -> int:
        """Net accepted cases over all realizations: one seed's observation."""
        return sum(self.compare(treatment, baseline, "semantic", one.realization).net for one in self.arms[treatment])


class Retention(Part, frozen=True, kw_only=True):
    """Two models' paired results on one stratum of a retention panel."""

    panel: Annotated[str, context("protocol")]
    stratum: str
    gains: Count
    losses: Count
    both: Count
    neither: Count
    receipts: Annotated[tuple[str, ...], derives("receipt")]
    """Not their reports: a decision that derives from a report is a decision on it."""


class Check(Part, frozen=True):
    name: str
    passed: bool
    retention: Retention | UnsetType = UNSET


class Decision(Record, frozen=True, kw_only=True, tag="decision"):
    """A gate's result, on a target set or a sealed report."""

    subject: Annotated[str, derives("targets", "report")]
    gate: Name
    passed: bool
    checks: tuple[Check, ...]


class Revocation(Record, frozen=True, kw_only=True, tag="revocation"):
    """What is no longer trusted, and why."""

    subject: Annotated[
        str, context("verifier", "contract", "case", "candidate", "admission", "targets", "model", "adapter")
    ]
    reason: Annotated[str, Meta(min_length=1)]


# Index keys hold a kind's place in this table, so a new kind goes last.
KINDS: dict[str, type[Record]] = {str(cls.__struct_config__.tag): cls for cls in Record.__subclasses__()}
for _name, _kind in KINDS.items():
    _kind.kind = _name
