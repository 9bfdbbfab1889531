"""Cases: users' rows as stored text, and the fingerprints that keep partitions apart."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from counterfoil.ledger import keys
from counterfoil.ledger.canonical import MAX_NESTING, text_id
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.history import History
from counterfoil.ledger.judge import Row
from counterfoil.ledger.records import Case, Partition, Protocol


class _Turn(msgspec.Struct):
    role: str
    content: str


_Chat = Annotated[list[_Turn], msgspec.Meta(min_length=1)]


def plain(value: Any, path: str = "case", depth: int = 0) -> Any:
    """`value` as it will read back from JSON. What would come back changed is refused."""
    if value is None or type(value) in (str, bool, int, float):
        return value
    if isinstance(value, str | int | float):
        return json.loads(json.dumps(value))
    if depth > MAX_NESTING:
        raise InvalidInput(f"a case is nested more than {MAX_NESTING} deep")
    if isinstance(value, list | tuple):
        return [plain(item, path, depth + 1) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise InvalidInput(f"{path} has the key {key!r}, and JSON keys must be strings")
        return {key: plain(item, f"{path}[{key!r}]", depth + 1) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist(), path, depth + 1)
    raise InvalidInput(f"{path} holds a {type(value).__name__}: convert it to strings, numbers, lists or dicts")


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def prompt_fingerprints(prompt: str) -> tuple[str, str]:
    """The raw prompt's, and one that ignores the system message, letter case and spacing."""
    turns = msgspec.convert(json.loads(prompt), _Chat)
    asked = " ".join(turn.content for turn in turns if turn.role != "system")
    normalized = " ".join(unicodedata.normalize("NFKC", asked).casefold().split())
    return text_id(prompt), text_id(f"normalized\n{normalized}")


def make_case(
    prompt: str, public: Row, protected: Row, *, stratum: str = "", fingerprints: Iterable[str] = ()
) -> tuple[Case, list[str]]:
    """A case and the texts that it cites."""
    texts = [prompt, as_text(dict(sorted(public.items())))]
    if protected:
        texts.append(as_text(dict(sorted(protected.items()))))
    case = Case(
        prompt=text_id(prompt),
        public=text_id(texts[1]),
        protected=text_id(texts[2]) if protected else None,
        stratum=stratum,
        fingerprints=(*prompt_fingerprints(prompt), *(text_id(f"task\n{value}") for value in fingerprints)),
    )
    return case, texts


def row_texts(history: History, case: Case) -> list[str]:
    return [history.text(part) for part in (case.public, case.protected) if part]


def read_row(texts: Iterable[str]) -> Row:
    return {key: value for text in texts for key, value in json.loads(text).items()}


def partitions_of(protocol: Protocol) -> list[tuple[str, str]]:
    """Each partition that a protocol names, after the role that it is given."""
    named = [("harvest", protocol.harvest), ("validation", protocol.validation), ("sealed", protocol.sealed)]
    return [(role, one) for role, one in named if one is not None] + [("excluded", one) for one in protocol.excluded]


def members(history: History, partition: str | None) -> frozenset[str]:
    if partition is None:
        return frozenset()
    return history.memo(("members", partition), lambda: frozenset(history.get(Partition, partition).cases))


def cases_of(history: History, partition: str | None) -> list[Case]:
    return [history.get(Case, case) for case in history.get(Partition, partition).cases] if partition else []


def fingerprints_of(history: History, partition: str | None) -> dict[str, str]:
    """Each fingerprint in a partition, with a case that has it."""
    return history.memo(
        ("fingerprints", partition),
        lambda: {value: case.id for case in cases_of(history, partition) for value in case.fingerprints},
    )


def lookalikes(history: History, *cases: Case) -> list[Case]:
    """Every case on record that shares a fingerprint with one of these, themselves included."""
    own = {value for case in cases for value in case.fingerprints}
    filed = history.gather(map(keys.fingerprint, own))
    return [other for other in history.load(Case, sorted(filed)) if own.intersection(other.fingerprints)]
