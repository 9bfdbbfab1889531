"""Canonical bytes and content ids.

Records are the subset of JSON on which msgspec's sorted output equals RFC 8785: ASCII keys, integers
within 2**53 and no floats. Settings that are floats travel as strings; users' own JSON stays opaque text.
"""

from functools import cache
from typing import Annotated, Any

import msgspec
from blake3 import blake3
from msgspec import Meta, structs

MAX_INTEGER = 2**53 - 1
MAX_RECORD_BYTES = 128 * 2**20
MAX_TEXT_BYTES = 64 * 2**20
MAX_NESTING = 100

Count = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Positive = Annotated[int, Meta(ge=1, le=MAX_INTEGER)]
Share = Annotated[float, Meta(ge=0, le=1)]


class _Real(float):
    """msgspec hands subclasses of float to the encoder's hook, which writes them as strings."""

    __slots__ = ()


def _write_real(value: Any) -> str:
    if isinstance(value, _Real):
        return repr(value)
    raise TypeError(f"a record cannot hold a value of type {type(value).__name__}")


encode = msgspec.json.Encoder(order="sorted", enc_hook=_write_real).encode


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable value inside a record."""


@cache
def _real_fields(cls: type[Part]) -> tuple[str, ...]:
    def is_real(node: msgspec.inspect.Type) -> bool:
        return any(isinstance(one, msgspec.inspect.FloatType) for one in getattr(node, "types", (node,)))

    info = msgspec.inspect.type_info(cls)
    assert isinstance(info, msgspec.inspect.StructType)
    return tuple(field.name for field in info.fields if is_real(field.type))


class Settings(Part, frozen=True):
    """A part that may hold floats. `1` and `1.0` give the same bytes."""

    def __post_init__(self) -> None:
        for name in _real_fields(type(self)):
            value = getattr(self, name)
            if isinstance(value, (float, int)):
                structs.force_setattr(self, name, _Real(value + 0.0))


def digest(data: bytes) -> str:
    return blake3(data).hexdigest()


def text_bytes(text: str) -> bytes:
    # Model output can hold a lone surrogate, and it must survive unchanged.
    return text.encode("utf-8", "surrogatepass")


def text_id(text: str) -> str:
    """The hash under which a text is stored and cited."""
    return digest(text_bytes(text))


def derive_seed(*parts: object) -> int:
    """A 48-bit seed from a hash, so that neighbouring inputs share no random stream."""
    return int.from_bytes(blake3(encode(parts)).digest(6))
