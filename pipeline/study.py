"""A study: one frozen protocol, and the steps that carry it out. Every step resumes when called again."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, Self, TypeVar

from counterfoil.ledger import (
    Adapter,
    Arm,
    Decision,
    InvalidInput,
    Ledger,
    Protocol,
    Recipe,
    Report,
    Selector,
    Source,
    TargetSet,
    Training,
)
from counterfoil.ledger.judge import Row
from counterfoil.ledger.records import Entrant, Role
from counterfoil.ledger.views.display import Displayed, View
from counterfoil.ledger.writer import refusal_under
from counterfoil.pipeline import evaluation, freezing, harvest, proposing, release, training
from counterfoil.pipeline.design import Design, amended
from counterfoil.pipeline.frozen import Frozen
from counterfoil.pipeline.local import TransformersSampler, TransformersTrainer
from counterfoil.pipeline.proposing import Proposal
from counterfoil.pipeline.release import Panel
from counterfoil.pipeline.roster import Roster
from counterfoil.pipeline.sampler import Sampler
from counterfoil.pipeline.trainer import Trainer
from counterfoil.verifiers.base import BaseTask
from counterfoil.verifiers.cases import Rows

N = TypeVar("N", Selector, Source)


def _pick(parts: tuple[N, ...], what: str, name: str | None) -> N:
    for part in parts:
        if name in (None, part.name):
            return part
    raise InvalidInput(f"the protocol has no {what} named {name!r}, only {[part.name for part in parts]}")


class Study(Displayed):
    def __init__(self, frozen: Frozen, trainer: Trainer, recipe: Recipe, panels: Sequence[Frozen] = ()) -> None:
        self._frozen, self._trainer, self._recipe, self._panels = frozen, trainer, recipe, panels

    @classmethod
    def freeze(
        cls,
        ledger: Ledger,
        task: BaseTask,
        *,
        model: str | PathLike[str],
        harvest: Rows = (),
        validation: Rows = (),
        sealed: Rows = (),
        excluded: Rows = (),
        retention: Sequence[Panel] = (),
        design: Design | None = None,
        previous: Decision | None = None,
        sampler: Sampler | None = None,
        trainer: Trainer | None = None,
        **settings: Any,
    ) -> Self:
        """Record a protocol, or find it again. `settings` are fields of `Design`, such as `attempts=8`.

        `previous` is the passed decision that makes this study the next round of another.
        `retention` holds the panels of `experiment.release`.
        """
        design = amended(design or Design(), settings)
        rows: dict[Role, Rows] = {"harvest": harvest, "validation": validation, "sealed": sealed, "excluded": excluded}
        roster = Roster(ledger, task, sampler or TransformersSampler())
        panels, design = release.freeze_panels(roster, fspath(model), retention, design)
        frozen = freezing.freeze(roster, fspath(model), rows, design, previous)
        return cls(frozen, trainer or TransformersTrainer(), design.recipe, panels)

    @property
    def ledger(self) -> Ledger:
        return self._frozen.ledger

    @property
    def protocol(self) -> Protocol:
        return self._frozen.protocol

    def __repr__(self) -> str:
        return f"<Study of {self.protocol} in {self.ledger!r}>"

    def _view(self) -> View:
        return self.ledger.show(self.protocol)

    def _harvest(self, selector: Selector) -> TargetSet:
        if self.protocol.harvest is None:
            raise InvalidInput("this study has no harvest cases; pass `harvest=` to Study.freeze")
        return harvest.harvest(self._frozen, selector)

    def harvest(self, selector: str | None = None) -> TargetSet:
        """Sample, verify, admit and seal. A failed harvest gate is recorded, and `train` then refuses."""
        chosen = _pick(self.protocol.selectors, "selector", selector)
        targets = self._harvest(chosen)
        if not targets.admissions:
            raise harvest.explain_empty(self._frozen, chosen)
        return targets

    def train(self, targets: TargetSet, *, seed: int = 0, **recipe: Any) -> Adapter:
        """Train a LoRA from the base. `recipe` holds fields of `Recipe`, such as `lr=5e-4`."""
        return self.train_seeds(targets, [seed], **recipe)[0]

    def train_seeds(self, targets: TargetSet, seeds: Iterable[int], **recipe: Any) -> list[Adapter]:
        """One adapter for each seed. The built-in trainers train them together."""
        if not isinstance(targets, TargetSet):
            raise refusal_under(
                f"to train on a {type(targets).__name__}",
                {
                    "receipt-required": "every target needs an admission that cites an accepting receipt",
                    "sealed-targets-only": "train on the target set that `harvest()` returns",
                },
            )
        runs = [amended(Training(recipe=self._recipe), {"seed": seed, "recipe": recipe}) for seed in seeds]
        return training.train_all(self._frozen, self._trainer, targets, [(run.recipe, run.seed) for run in runs])

    def _against_base(self, *adapters: Adapter | str) -> tuple[Arm, ...]:
        return evaluation.against_base(*(self.ledger.get(Adapter, one) for one in adapters))

    def validate(self, *adapters: Adapter | str) -> Report:
        """Compare adapters with the base on the validation cases, as often as you like."""
        arms = evaluation.entrants(self._frozen, self._against_base(*adapters))
        return evaluation.evaluate(self._frozen, "validation", arms)

    def evaluate(self, adapter: Adapter | str | None = None) -> Report:
        """Open the sealed cases, once: for the declared arms, or else for this adapter and the base."""
        if adapter is None and not self.protocol.arms:
            raise InvalidInput(
                "the protocol declares no arms, so `evaluate` needs the adapter to compare with the base"
            )
        arms = self._finalists(self.protocol.arms)
        if adapter is not None and self.ledger[adapter].id not in [arm.model for arm in arms]:
            arms = evaluation.entrants(self._frozen, self._against_base(adapter))
        return self._open(arms)

    def _finalists(self, arms: tuple[Arm, ...]) -> list[Entrant]:
        if any(map(release.chooses, arms)):
            release.validate_checkpoints(self._frozen, arms)
        return evaluation.entrants(self._frozen, arms)

    def _open(self, arms: list[Entrant]) -> Report:
        release.meet_panels(self._frozen, self._panels, arms)
        return evaluation.evaluate(self._frozen, "sealed", arms)

    def run(self, *, tune: bool = False) -> Report | None:
        """Harvest, train and evaluate all that the protocol declares.

        An arm whose harvest gate fails is left out. If that leaves no adapter, the sealed cases stay closed.
        To `tune`, or without sealed cases, the arms meet the validation cases.
        """
        arms = self.protocol.arms or (Arm(name="base"), Arm(name="adapter", training=Training(recipe=self._recipe)))
        planned = [arm.training for arm in arms if arm.training]
        trained = []
        for selector in self.protocol.selectors:
            runs = [(one.recipe, one.seed) for one in planned if one.selector == selector.name]
            if runs and self.decisions(targets := self._harvest(selector))[0].passed:
                trained += training.train_all(self._frozen, self._trainer, targets, runs)
        if planned and not trained:
            return None
        if tune or not self.protocol.sealed:
            return release.validate_checkpoints(self._frozen, arms)
        return self._open(self._finalists(arms))

    def transfer(self, *adapters: Adapter | str, cases: Rows, **settings: Any) -> Report:
        """Compare adapters with the base on other cases, sealed under a protocol of their own."""
        arms = self._against_base(*adapters)
        design = amended(Design(seed=self.protocol.seed, serving=self.protocol.serving, arms=arms), settings)
        frozen = freezing.freeze(self._frozen.roster, self.protocol.recipient, {"sealed": cases}, design, None)
        return evaluation.evaluate(frozen, "sealed", evaluation.entrants(frozen, frozen.protocol.arms))

    def decisions(self, subject: TargetSet | Report) -> list[Decision]:
        """What the frozen gates decided on a target set or a sealed report."""
        with self.ledger.history() as history:
            return list(history.citing(subject.id, Decision))

    def enter(self, source: str, case: Row, response: str, *, feedback: str | None = None) -> Proposal:
        """Record and verify a response that was written outside the study, such as an adjudicator's."""
        return proposing.contribute(
            self._frozen, _pick(self.protocol.sources, "source", source), case, response, feedback
        )

    def steer(self, source: str, case: Row, feedback: str) -> Proposal:
        """Sample a steered source once, with feedback after the frozen prompt."""
        return proposing.contribute(self._frozen, _pick(self.protocol.sources, "source", source), case, None, feedback)

    @contextmanager
    def serve(self, adapter: Adapter | str | None = None) -> Iterator["Server"]:
        """Keep an adapter loaded, or else the base, to answer new cases under the verifier."""
        model = self.protocol.recipient if adapter is None else self.ledger.get(Adapter, adapter).id
        with self._frozen.roster.holding() as roster:
            yield Server(replace(self._frozen, roster=roster), model)


class Server:
    def __init__(self, frozen: Frozen, model: str) -> None:
        self._frozen, self._model = frozen, model

    def propose(self, case: Row) -> Proposal:
        """Let the model try. There is an output only with an accepting receipt; otherwise there is a reason."""
        return proposing.propose(self._frozen, self._model, case)
