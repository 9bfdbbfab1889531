"""A plan file as steps, and whether each is an action of the problem at all."""

import re

from counterfoil.verifiers.pddl.formulas import Types, written
from counterfoil.verifiers.pddl.instance import Instance
from counterfoil.verifiers.pddl.syntax import clip, line_at, normalize

MAX_PLAN_CHARACTERS = 4_000_000

Step = list[str]
"""An action's name, then its arguments."""

# What a planner may print between two steps: the duration of one and the time stamp of the next.
_BETWEEN = re.compile(r"\s*+(\[\s*+[\d.]++\s*+\])?\s*+(?:(\d++(?:\.\d++)?)\s*+:)?\s*+")


class Malformed(Exception):
    """The text is not a plan for this problem. The message says why."""


def check_length(text: str) -> None:
    if len(text) > MAX_PLAN_CHARACTERS:
        line = line_at(text, MAX_PLAN_CHARACTERS)
        raise Malformed(f"line {line}: the text passes the limit of {MAX_PLAN_CHARACTERS:,} characters")


def read_plan(text: str) -> list[Step]:
    """Steps in parentheses, with nothing else but comments, rising time stamps and durations."""
    check_length(text)
    pieces = normalize(text).split(")")
    steps: list[Step] = []
    stamps: list[float] = []

    def fault(piece: str, message: str) -> Malformed:
        before = sum(earlier.count("\n") for earlier in pieces[: len(steps)])
        return Malformed(f"line {before + line_at(piece, len(piece) - len(piece.lstrip()))}: {message}")

    for piece in pieces[:-1]:
        between, opened, body = piece.partition("(")
        if not opened or "(" in body:
            raise fault(piece, "parentheses are unbalanced or nested")
        if between.strip():
            found = _BETWEEN.fullmatch(between)
            if not found or (found[1] and not steps):
                raise fault(piece, f"'{clip(between.strip())}' is not a step")
            if found[2]:
                if len(stamps) < len(steps) or (stamps and float(found[2]) <= stamps[-1]):
                    raise fault(piece, "time stamps must be on every step, and rise")
                stamps.append(float(found[2]))
        steps.append(body.split())
    if last := pieces[-1].strip():
        found = _BETWEEN.fullmatch(last)
        if not found or found[2] or not steps:
            raise fault(pieces[-1], f"'{clip(last)}' is not a step")
    if 0 < len(stamps) < len(steps):
        raise Malformed(f"step {len(stamps) + 1} has no time stamp, but those before it do")
    return steps


def check_steps(instance: Instance, steps: list[Step]) -> None:
    """Raise Malformed unless each step is a declared action on declared objects of the right types."""
    actions, objects = instance.domain.actions, instance.objects

    def fault(step: Step, message: str) -> Malformed:
        return Malformed(f"step {steps.index(step) + 1}, {clip(written(step))}: {message}")

    typed: dict[str, list[tuple[int, Types, set[str]]]] = {}
    for step in steps:
        action = actions.get(step[0]) if step else None
        if action is None:
            raise fault(step, "the domain has no such action")
        if len(step) - 1 != len(action.parameters):
            raise fault(step, f"the action takes {len(action.parameters)} argument(s)")
        for name in step[1:]:
            if name not in objects:
                raise fault(step, f"{clip(name)} is not an object of the problem")
        if step[0] not in typed:
            typed[step[0]] = [(place, types, instance.members(types)) for place, types in action.typed]
        for place, types, members in typed[step[0]]:
            if step[place] not in members:
                raise fault(step, f"{clip(step[place])} is not a {clip(' or '.join(types))}")


def plan_text(steps: list[Step]) -> str:
    return "".join([f"({' '.join(step)})\n" for step in steps])
