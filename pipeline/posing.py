"""Samples made elsewhere as attempts on a task's cases, each checked before anything is written."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from counterfoil.ledger import Case, InvalidInput, Model, codec
from counterfoil.ledger.cases import as_text, plain, read_row
from counterfoil.ledger.judge import Row
from counterfoil.pipeline.sampler import Reply
from counterfoil.verifiers import BaseTask
from counterfoil.verifiers.cases import as_case

UNNAMED_MODEL = "unnamed"


class Sample(NamedTuple):
    place: str
    """Where it was read, for error messages."""
    row: Row
    reply: Reply
    model: str | None = None
    prompt: list[dict[str, str]] | None = None
    """The messages that the model was sent, where the file has them."""
    engine: Mapping[str, Any] | None = None
    """What the file says of how the sample was made."""


class Posed(NamedTuple):
    place: str
    case: Case
    texts: list[str]
    reply: Reply
    model: str
    engine: Mapping[str, Any] | None


def _differing(one: list[str], other: list[str]) -> list[str]:
    left, right = read_row(one[1:]), read_row(other[1:])
    return [name for name in {**left, **right} if name not in left or name not in right or left[name] != right[name]]


def _require_storable(*texts: str | None) -> None:
    for text in filter(None, texts):
        codec.storable(text)


def pose_samples(
    task: BaseTask, samples: Iterable[Sample], *, model: str | None = None, any_prompt: bool = False
) -> list[Posed]:
    """Samples that give one prompt are attempts on one case."""
    posed = []
    spelling: dict[str, tuple[str, Case, list[str]]] = {}
    cases: dict[str, tuple[Case, list[str]]] = {}  # by row: a case has many samples, and posing it can be slow
    for sample in samples:
        name, engine = model or sample.model or UNNAMED_MODEL, sample.engine
        try:
            row = {key: value for key, value in sample.row.items() if task.fields is None or key in task.fields}
            if (written := as_text(plain(row))) not in cases:
                cases[written] = as_case(task, row)
                _require_storable(*cases[written][1])
            case, texts = cases[written]
            codec.canonical(Model(name=name))
            _require_storable(sample.reply.response, sample.reply.reasoning)
        except InvalidInput as error:
            raise InvalidInput(f"{sample.place}: {error}") from None
        place, known, known_texts = spelling.setdefault(case.prompt, (sample.place, case, texts))
        if known.protected != case.protected:
            raise InvalidInput(
                f"{sample.place} gives the same prompt as {place}, but differs in {_differing(texts, known_texts)}; "
                "leave out a field that belongs to the sample and not to its case, with --drop (`drop=`)"
            )
        # Rows can spell one case in several ways, and which is kept must not depend on their order.
        if case.id < known.id:
            spelling[case.prompt] = sample.place, case, texts
        if sample.prompt is not None and as_text(sample.prompt) != texts[0]:
            if not any_prompt:
                raise InvalidInput(
                    f"{sample.place}: the model was sent another prompt than the task gives this case. Give the task "
                    "that prompt, or pass --any-prompt (`any_prompt=True`) to train on these under the task's"
                )
            engine = {**(engine or {}), "other_prompt": True}
        posed.append((sample.place, case.prompt, sample.reply, name, engine))
    if not posed:
        raise InvalidInput("there are no samples to import")
    return [Posed(place, *spelling[prompt][1:], reply, name, engine) for place, prompt, reply, name, engine in posed]
