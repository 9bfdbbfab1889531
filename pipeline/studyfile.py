"""Study files: a whole study in TOML, checked before any model is fetched."""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil.ledger import (
    Adapter,
    InvalidInput,
    Ledger,
    Model,
    Opening,
    Protocol,
    Report,
    RuleViolation,
    Sampling,
    Source,
)
from counterfoil.ledger.canonical import Count, Part, Positive
from counterfoil.ledger.judge import Row
from counterfoil.ledger.rules.release import panels_of
from counterfoil.ledger.store.memory import MemoryStore
from counterfoil.pipeline.backends import SamplerSettings, backends
from counterfoil.pipeline.builtin import load_task
from counterfoil.pipeline.casefiles import Reference, Supply
from counterfoil.pipeline.design import Design, amended, setting_error
from counterfoil.pipeline.loop import run_loop
from counterfoil.pipeline.presets import PRESETS
from counterfoil.pipeline.release import Panel
from counterfoil.pipeline.roster import ORACLE
from counterfoil.pipeline.sampler import SamplerError, Session
from counterfoil.pipeline.study import Study
from counterfoil.pipeline.worked import record_worked, worked_source
from counterfoil.verifiers import BaseTask, pddl
from counterfoil.verifiers.cases import as_case, as_cases
from counterfoil.verifiers.jsonl import read_objects

_MAX_BYTES = 2**20


class Cases(Supply, frozen=True, kw_only=True):
    harvest: Positive
    validation: Count = 0
    sealed: Count = 0
    rounds: Positive = 1
    skip: Count = 0
    """Cases to pass over before the sealed ones, because an earlier study has opened them."""
    spare: Count = 0
    """Cases to draw and leave for later studies. A generator's order depends on how many are drawn."""
    exclude: tuple[Reference, ...] = ()

    def oracle(self) -> Source | None:
        """The source that holds the attempts that come with these cases, if any do."""
        return next((worked_source(len(one.candidates), ORACLE) for one in self.worked(1)), None)


class Transfer(Supply, frozen=True, kw_only=True):
    sealed: Positive
    max_tokens: Positive | None = None


class RetentionPanel(Part, frozen=True, kw_only=True):
    task: str
    path: str
    max_tokens: Positive | None = None

    def read(self, folder: Path) -> Panel:
        rows = [row for _, row in read_objects(folder / self.path)]
        return Panel(_named_task(self.task, folder), rows, self.max_tokens)


class Setup(Part, frozen=True, kw_only=True):
    """The keys of a study file that are not fields of `Design`."""

    model: str
    task: str
    val: str | None = None
    preset: str | None = None
    cases: Cases
    transfer: Transfer | None = None
    retention: tuple[RetentionPanel, ...] = ()
    sampler: SamplerSettings


class _NamesOnly:
    """Takes every model at its name, so that a protocol can be tried against the rules without a download."""

    def identify(self, name: str) -> Model:
        return Model(name=name)

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        """Lengths need the tokenizer, so they are checked when the study is really frozen."""

    def open(self, name: str, adapter: Path | None = None) -> AbstractContextManager[Session]:
        raise SamplerError("checking a study file runs no model")


@dataclass(frozen=True)
class Plan:
    setup: Setup
    task: BaseTask
    design: Design
    rounds: list[tuple[list[Row], list[Row]]]
    validation: list[Row]
    excluded: list[Row]
    transfer: list[Row]
    retention: list[Panel]

    def _shared(self, **backend: Any) -> dict[str, Any]:
        cases = {"validation": self.validation, "excluded": self.excluded, "retention": self.retention}
        return {"model": self.setup.model, **cases, **backend}

    def check(self) -> None:
        harvest, sealed = self.rounds[0]
        ledger = Ledger("", store=MemoryStore())
        shared = self._shared(sampler=_NamesOnly())
        Study.freeze(ledger, self.task, harvest=harvest, sealed=sealed, design=self.design, **shared)
        as_cases(self.task, self.transfer, "transfer")

    def run(self, ledger: Ledger, *, tune: bool = False) -> list[Protocol]:
        """Carry the study out, and return the protocols that it froze."""
        shared = self._shared(**backends(self.setup.sampler))
        harvest, sealed = self.rounds[0]
        if tune and not self.validation:
            raise InvalidInput("tuning needs validation cases; set `cases.validation`")
        if self.design.loop and not tune:
            rounds = run_loop(ledger, self.task, self.rounds, design=self.design, **shared)
            studies = [one.study for one in rounds]
            adapters = [one.promoted for one in rounds if one.promoted][-1:]
        else:
            studies = [Study.freeze(ledger, self.task, harvest=harvest, sealed=sealed, design=self.design, **shared)]
            if (cases := self.setup.cases).oracle() in self.design.sources:
                posed = [(one, as_case(self.task, one.row)[0]) for one in cases.worked(cases.harvest)]
                record_worked(ledger, self.task, studies[0].protocol, posed)
            report = studies[0].run(tune=tune)
            adapters = _adapters_in(ledger, report) if report else []
        with ledger.history() as history:
            protocols = [*panels_of(history, studies[0].protocol), *(study.protocol for study in studies)]
        if self.setup.transfer and adapters and not tune:
            limit = self.setup.transfer.max_tokens or protocols[-1].serving.max_tokens
            report = studies[-1].transfer(*adapters, cases=self.transfer, serving={"max_tokens": limit})
            protocols.append(ledger.get(Protocol, ledger.get(Opening, report.opening).protocol))
        return protocols


def _adapters_in(ledger: Ledger, report: Report) -> list[Adapter]:
    models = (ledger[model] for model in dict.fromkeys(arm.model for arm in ledger.get(Opening, report.opening).arms))
    return [model for model in models if isinstance(model, Adapter)]


@contextmanager
def _naming(place: object) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, RuleViolation) as error:
        raise InvalidInput(f"{place}: {error}") from None


def _parse(path: Path) -> tuple[Setup, Design]:
    if path.stat().st_size > _MAX_BYTES:
        raise InvalidInput("a study file may take up to 1 MiB")
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"this is not TOML in UTF-8: {error}") from None
    own = {key: keys.pop(key) for key in Setup.__struct_fields__ if key in keys}
    amended(Design(), keys)
    if isinstance(own.setdefault("sampler", {}), dict):
        own["sampler"].setdefault("kind", "transformers")
    try:
        setup = msgspec.convert(own, Setup)
    except msgspec.ValidationError as error:
        raise setting_error(error) from None
    if setup.preset is not None and setup.preset not in PRESETS:
        raise InvalidInput(f"`preset` is {setup.preset!r}, and must be one of {list(PRESETS)}")
    base = PRESETS[setup.preset] if setup.preset else Design()
    if "loop" in keys:
        base = amended(base, {"experiment": None})
    elif setup.cases.rounds > 1:
        raise InvalidInput("`cases.rounds` needs a [loop] table")
    if not (setup.cases.sealed or setup.cases.validation):
        raise InvalidInput("`cases` needs `sealed` or `validation` cases to evaluate on")
    return setup, amended(base, keys)


def _named_task(name: str, folder: Path) -> BaseTask:
    return load_task(str(folder / name) if ".py:" in name else name)


def _task(setup: Setup, folder: Path) -> BaseTask:
    if setup.val is None:
        return _named_task(setup.task, folder)
    if setup.task != "pddl":
        raise InvalidInput('`val` needs task = "pddl"')
    return pddl.ValPlanning(_beside(folder, setup.val))


def _beside(folder: Path, name: str) -> str:
    """A path in a study file is relative to the file. Anything else is a name."""
    return str(folder / name) if name not in ("", ORACLE) and (folder / name).exists() else name


def _placed(folder: Path, setup: Setup, design: Design) -> tuple[Setup, Design]:
    """Every model's name is read in the same way, so that `sampler.models` still finds a folder by it."""
    routes = {_beside(folder, name): table for name, table in setup.sampler.models.items()}
    setup = replace(setup, model=_beside(folder, setup.model), sampler=replace(setup.sampler, models=routes))
    if design.experiment and design.experiment.teacher:
        design = amended(design, {"experiment": {"teacher": _beside(folder, design.experiment.teacher)}})
    for key, written in (("sources", design.sources), ("arms", design.arms)):
        placed = [replace(one, model=one.model and _beside(folder, one.model)) for one in written]
        design = amended(design, {key: placed})
    return setup, design


def read_study(path: Path) -> Plan:
    folder = path.parent
    with _naming(path.name):
        setup, design = _placed(folder, *_parse(path))
        if design.experiment and design.experiment.oracle and (oracle := setup.cases.oracle()):
            design = amended(design, {"sources": [*design.sources, oracle]})
        task, cases = _task(setup, folder), setup.cases
        with _naming("[cases]"):
            excluded = [row for reference in cases.exclude for row in reference.rows(task, folder)]
            later = [cases.harvest, cases.sealed] * (cases.rounds - 1)
            sizes = [cases.harvest, cases.validation, cases.skip, cases.sealed, *later, cases.spare]
            drawn = cases.draw(task, folder, sizes, excluded)
            validation, parts = drawn[1], [drawn[0], *drawn[3:-1]]
        transfer: list[Row] = []
        if setup.transfer:
            with _naming("[transfer]"):
                used = [row for part in (*drawn, excluded) for row in part]
                (transfer,) = setup.transfer.draw(task, folder, [setup.transfer.sealed], used)
        rounds = list(zip(parts[::2], parts[1::2], strict=True))
        with _naming("[[retention]]"):
            panels = [panel.read(folder) for panel in setup.retention]
        plan = Plan(setup, task, design, rounds, validation, excluded, transfer, panels)
        plan.check()
    return plan
