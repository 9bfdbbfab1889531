"""A study's design: the settings that users write, and the protocol parts that they stand for."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from counterfoil.ledger import (
    Arm,
    Endpoint,
    Gate,
    HarvestGate,
    InvalidInput,
    Recipe,
    Replication,
    Sampling,
    Selector,
    Source,
    Training,
)
from counterfoil.ledger.canonical import Count, Part, Positive, Settings, Share
from counterfoil.ledger.errors import invalid
from counterfoil.ledger.settings import Attempts, Measure, Name, Origin, Realizations, Release
from counterfoil.pipeline.roster import ORACLE

P = TypeVar("P", bound=Part)
CONTROLS = {"model": "model-choice", "schema": "schema-only"}
NEXT_ROUND = "next round"


def _builtin(value: Any) -> Any:
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "item"):
        return value.item()
    raise TypeError(f"a setting cannot be a {type(value).__name__}")


def _overlay(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _overlay(base.get(key), value) for key, value in changes.items()}
    return changes


def _greedy(sampling: Sampling) -> Sampling:
    """The serving regime of a design that names none. A partial one changes this, not the harvest's defaults."""
    return Sampling(temperature=0, max_tokens=sampling.max_tokens)


def setting_error(error: Exception) -> InvalidInput:
    return invalid("a setting is wrong", error)


def amended(base: P, changes: Mapping[str, Any]) -> P:
    """A validated copy of `base`. A dict changes only the keys that it names, at any depth."""
    try:
        old, new = msgspec.to_builtins((base, dict(changes)), enc_hook=_builtin)
        if isinstance(base, Design) and base.serving is None and isinstance(new.get("serving"), dict):
            sampling = _overlay(old["sampling"], new.get("sampling", {}))
            old["serving"] = msgspec.to_builtins(_greedy(msgspec.convert(sampling, Sampling)), enc_hook=_builtin)
        merged = _overlay(old, new)
        return msgspec.convert(merged, type(base))
    except (msgspec.ValidationError, TypeError) as error:
        raise setting_error(error) from None


class Threshold(Settings, frozen=True, kw_only=True):
    """What a paired comparison must reach."""

    min_gains: Count = 0
    min_net: Count = 1
    p_below: Share | None = None

    def between(self, treatment: str, baseline: str, measure: Measure) -> Endpoint:
        return Endpoint(treatment=treatment, baseline=baseline, measure=measure, **msgspec.structs.asdict(self))


class Experiment(Settings, frozen=True, kw_only=True):
    """Adapters to compare with the base, and with each other, in one opening."""

    own: bool = True
    """Train on the recipient's own verified outputs."""
    teacher: str | None = None
    oracle: bool = False
    controls: tuple[Literal["model", "schema"], ...] = ()
    """Selectors that choose from the recipient's own pool without the verifier."""
    expensive_base: bool = False
    """Also evaluate the base in the harvest regime. It is then the interface gate's baseline."""
    seeds: Annotated[tuple[Count, ...], Meta(min_length=1)] = (0,)
    realizations: Realizations = 1
    semantic: Threshold | None = None
    interface: Threshold | None = None
    seeds_p_below: Share | None = None
    variants: dict[Name, dict[str, Any]] = msgspec.field(default_factory=dict)
    """Changes to the recipe, by name. Each is trained with every seed, in place of the recipe itself."""
    release: Release | None = None
    """Makes each adapter's semantic gate a release gate. `Study.freeze` fills in the panels."""


class Loop(Part, frozen=True, kw_only=True):
    """When a round earns the next: either threshold met against the previous model, and no family regressing."""

    k: Attempts = 8
    materiality: Threshold = Threshold(p_below=0.05)
    frontier: Threshold = Threshold(p_below=0.05)
    max_family_loss: Count = 0


class Design(Part, frozen=True, kw_only=True):
    """Every setting of a study. `Study.freeze` takes each field as a keyword too."""

    seed: Count = 0
    attempts: Attempts = 8
    keep: Positive = 1
    negatives: Count = 0
    sampling: Sampling = Sampling()
    serving: Sampling | None = None
    """None is greedy without thinking, with the harvest's token limit."""
    recipe: Recipe = Recipe()
    target: Literal["response", "output"] = "response"
    retries: Count = 2
    reuse: bool = False
    stored: bool = False
    """Harvest from the attempts already on record, and sample none."""
    harvest_gate: HarvestGate = HarvestGate()
    experiment: Experiment | None = None
    loop: Loop | None = None
    origins: tuple[Origin, ...] = ()
    sources: tuple[Source, ...] = ()
    selectors: tuple[Selector, ...] = ()
    arms: tuple[Arm, ...] = ()
    gates: tuple[Gate, ...] = ()


def _sources(design: Design, latest: str | None) -> tuple[list[Source], list[Origin]]:
    experiment = design.experiment or Experiment()
    own = Source(model=latest, sampling=design.sampling, attempts=design.attempts, stored=design.stored)
    sources, origins = [], list[Origin]()
    if experiment.own or experiment.controls:
        sources.append(own)
        origins += ["same-checkpoint", "verifier-selected"] if latest else ["same-checkpoint"]
    elif not (experiment.teacher or experiment.oracle or design.sources):
        raise InvalidInput("with `own` false, an experiment needs a `teacher`, the `oracle` or other `sources`")
    if experiment.teacher:
        sources.append(replace(own, name="teacher", model=experiment.teacher))
        origins.append("teacher")
    if experiment.oracle:
        sources.append(Source(name="oracle", model=ORACLE, attempts=1))
        origins.append("procedural-oracle")
    return _named(sources, design.sources), list(dict.fromkeys([*origins, *design.origins]))


N = TypeVar("N", bound=Source | Selector | Arm | Gate)


def _named(implied: list[N], written: tuple[N, ...]) -> list[N]:
    """What users write out is added, and takes the place of an implied part of the same name."""
    names = {part.name for part in written}
    return [*(part for part in implied if part.name not in names), *written]


def _selectors(design: Design, sources: list[Source]) -> list[Selector]:
    implied = [Selector(name=s.name, sources=(s.name,), keep=design.keep, negatives=design.negatives) for s in sources]
    controls = design.experiment.controls if design.experiment else ()
    if controls and design.keep > 1:
        raise InvalidInput("an ablation matches one target a case, so `controls` needs keep = 1")
    return _named(implied + [Selector(name=CONTROLS[one], method=one) for one in controls], design.selectors)


def _treatments(design: Design, plan: Experiment, selectors: list[Selector]) -> dict[str, Training]:
    """What each seed trains, by the name that its replication has."""
    recipes = {}
    for name, changes in plan.variants.items():
        try:
            recipes[name] = amended(design.recipe, changes)
        except InvalidInput as error:
            raise InvalidInput(f"variant {name!r}: {error}") from None
    if not recipes:
        return {one.name: Training(selector=one.name, recipe=design.recipe) for one in selectors}
    if len(selectors) > 1:
        raise InvalidInput(f"`variants` share one selector's targets, and there are {[one.name for one in selectors]}")
    return {name: Training(selector=one.name, recipe=recipe) for one in selectors for name, recipe in recipes.items()}


def _experiment(
    design: Design, plan: Experiment, selectors: list[Selector]
) -> tuple[list[Arm], list[Gate], list[Replication]]:
    def arm_name(selector: str, seed: int) -> str:
        name = "adapter" if selector == "self" else selector
        return name if len(plan.seeds) == 1 else f"{name} seed {seed}"

    def versus(selector: str, rival: str | None) -> Replication:
        pairs = tuple((arm_name(selector, s), arm_name(rival, s) if rival else "base") for s in plan.seeds)
        return Replication(name=f"{selector} against {rival or 'base'}", pairs=pairs, p_below=plan.seeds_p_below)

    arms = [Arm(name="base", realizations=plan.realizations)]
    if plan.expensive_base:
        arms.append(replace(arms[0], name="expensive base", sampling=design.sampling))
    baselines: list[tuple[Measure, Threshold | None, str]] = [
        ("semantic", plan.semantic or (Threshold(p_below=0.05) if plan.release else None), "base"),
        ("interface", plan.interface, arms[-1].name),
    ]
    gates = []
    releases = {"semantic": plan.release} if plan.release else {}
    treatments = _treatments(design, plan, selectors)
    for treatment, training in treatments.items():
        for seed in plan.seeds:
            name = arm_name(treatment, seed)
            arms.append(Arm(name=name, training=replace(training, seed=seed), realizations=plan.realizations))
            gates += [
                Gate(
                    name=f"{name}: {'release' if measure in releases else measure}",
                    any_of=(threshold.between(name, baseline, measure),),
                    min_realizations=plan.realizations // 2 + 1,
                    never_negative=measure == "semantic",
                    release=releases.get(measure, msgspec.UNSET),
                )
                for measure, threshold, baseline in baselines
                if threshold
            ]
    replications = [versus(treatment, None) for treatment in treatments]
    replications += [versus("self", CONTROLS[control]) for control in plan.controls]
    return arms, gates, replications if len(plan.seeds) > 1 else []


def _round(design: Design, loop: Loop, latest: str | None) -> tuple[list[Arm], list[Gate]]:
    old = Arm(name="previous" if latest else "base", model=latest)
    new = Arm(name="adapter", training=Training(recipe=design.recipe))
    old_reach, new_reach = (
        replace(arm, name=f"{arm.name} pass@{loop.k}", sampling=design.sampling, attempts=loop.k) for arm in (old, new)
    )
    endpoints = (
        loop.materiality.between(new.name, old.name, "semantic"),
        loop.frontier.between(new_reach.name, old_reach.name, "frontier"),
    )
    gate = Gate(name=NEXT_ROUND, any_of=endpoints, max_stratum_loss=loop.max_family_loss, next_round=True)
    return [old, new, old_reach, new_reach], [gate]


def protocol_fields(design: Design, latest: str | None) -> dict[str, Any]:
    """The protocol's settings, with models still by name. `latest` is the adapter that passed the last round."""
    if design.experiment and design.loop:
        raise InvalidInput("a study is an `experiment` or a `loop`; give one of them")
    sources, origins = _sources(design, latest)
    selectors = _selectors(design, sources)
    arms: list[Arm] = []
    gates: list[Gate] = []
    replications: list[Replication] = []
    if design.experiment:
        arms, gates, replications = _experiment(design, design.experiment, selectors)
    elif design.loop:
        arms, gates = _round(design, design.loop, latest)
    return {
        "seed": design.seed,
        "serving": design.serving or _greedy(design.sampling),
        "sources": tuple(sources),
        "selectors": tuple(selectors),
        "origins": tuple(origins),
        "target": design.target,
        "retries": design.retries,
        "harvest_gate": design.harvest_gate,
        "arms": tuple(_named(arms, design.arms)),
        "gates": tuple(_named(gates, design.gates)),
        "replications": tuple(replications),
        "reuse": design.reuse,
    }
