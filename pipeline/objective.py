"""What a recipe takes from a target set: its share of the cases, and the weight of each term in the loss."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from counterfoil.ledger import InvalidInput, Recipe
from counterfoil.ledger.settings import Objective
from counterfoil.pipeline.trainer import Example, Negative


class Admitted(NamedTuple):
    """An admission's text, with all that its weight depends on."""

    example: Example
    case: str
    stratum: str
    label: str
    negative: bool


def _first_share(admitted: Sequence[Admitted], share: float) -> list[Admitted]:
    cases = list(dict.fromkeys(one.case for one in admitted))
    # As written in decimal: in binary, 0.55 * 100 is above 55.
    kept = set(cases[: math.ceil(Fraction(repr(share)) * len(cases))])
    return [one for one in admitted if one.case in kept]


def _check_labels(objective: Objective, admitted: Sequence[Admitted]) -> None:
    present = {one.label for one in admitted}
    for label, times in Counter(one.label for one in objective.weights).items():
        if times > 1:
            raise InvalidInput(f"the objective weights the label {label!r} {times} times; keep one")
        if label not in present:
            raise InvalidInput(f"the objective weights the label {label!r}, but the targets have {sorted(present)}")


def _weighted(objective: Objective, admitted: Sequence[Admitted]) -> list[Example]:
    weights = {one.label: one.weight for one in objective.weights}
    targets = [one for one in admitted if not one.negative]
    rejected: dict[str, list[Admitted]] = {}
    for one in admitted:
        if one.negative and objective.preference and weights.get(one.label, 1):
            rejected.setdefault(one.case, []).append(one)
    if objective.preference and not rejected:
        raise InvalidInput(
            "the objective has a preference term, and these targets have no negative with a weight above 0; "
            "freeze with `negatives=1`, or set `preference=0`"
        )
    strata = Counter(one.stratum for one in targets)
    examples = []
    for target in targets:
        balance = len(targets) / (len(strata) * strata[target.stratum]) if objective.balance else 1.0
        # A case's negatives pair with its first target only.
        pairs = rejected.pop(target.case, [])
        negatives = tuple(
            Negative(
                one.example.response,
                one.example.reasoning,
                balance * objective.preference * weights.get(one.label, 1) / len(pairs),
            )
            for one in pairs
        )
        examples.append(target.example._replace(weight=balance * weights.get(target.label, 1), negatives=negatives))
    return examples


def examples_for(recipe: Recipe, admitted: Sequence[Admitted]) -> list[Example]:
    taken = _first_share(admitted, recipe.share) if recipe.share else admitted
    if not recipe.objective:
        return [one.example for one in taken if not one.negative]
    _check_labels(recipe.objective, admitted)
    return _weighted(recipe.objective, taken)
