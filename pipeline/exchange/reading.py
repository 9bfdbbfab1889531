"""What the readers share: finding fields, checking their types, and turning a model's output into a reply."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from counterfoil.ledger import InvalidInput
from counterfoil.ledger.errors import invalid
from counterfoil.ledger.judge import Row
from counterfoil.ledger.records import Finish
from counterfoil.pipeline.sampler import Reply, split_message

T = TypeVar("T")
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("abort", "error", "repetition", "content_filter", "tool_calls"), "failed"),
}


def checked(place: str, value: object, shape: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise invalid(place, error) from None


def _follow(place: str, row: Row, path: str) -> Any:
    if path in row:
        return row[path]
    value: Any = row
    for step in path.split("."):
        if value is None:
            return None
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            held = f"; there are {list(value)[:20]}" if isinstance(value, Mapping) else ""
            raise InvalidInput(f"{place} has no `{path}`: `{step}` is missing{held}") from None
    return value


class Mapper:
    """Renames fields. Each of `fields` gives a name and its path in a row, such as `choices.0.text`."""

    def __init__(self, fields: Mapping[str, str] | None, drop: Iterable[str]) -> None:
        self.fields = dict(fields or {})
        # What a mapped field was taken from is no part of the case: it often holds the response.
        taken = [name for path in self.fields.values() for name in (path, path.partition(".")[0])]
        self._gone = {*([drop] if isinstance(drop, str) else drop), *taken}

    def __call__(self, place: str, row: Row) -> dict[str, Any]:
        kept = {name: value for name, value in row.items() if name not in self._gone}
        return kept | {name: _follow(place, row, path) for name, path in self.fields.items()}


def failure(cause: str) -> Reply:
    return Reply(cause, finish="failed")


def reply_of(
    content: str, reasoning: str | None, finish_reason: str | None, prompt_tokens: int, completion_tokens: int
) -> Reply:
    finish = _FINISHES.get((finish_reason or "").strip().lower(), "unknown")
    if finish == "failed":
        cause = f"the request ended with finish_reason {finish_reason!r}"
        return Reply(cause, None, finish, None, prompt_tokens, completion_tokens)
    reasoning, answer, cut_off = split_message(content, reasoning)
    # A host that hides its reasoning can spend every token on it.
    cut_off |= finish == "length" and not answer
    return Reply(answer, reasoning, "reasoning" if cut_off else finish, None, prompt_tokens, completion_tokens)
