"""Records and texts to stored bytes and back."""

from functools import reduce
from operator import or_

import msgspec
from blake3 import blake3
from isal import isal_zlib

from counterfoil.ledger.canonical import MAX_RECORD_BYTES, MAX_TEXT_BYTES, digest, encode, text_bytes
from counterfoil.ledger.errors import DamagedLedger, InvalidInput
from counterfoil.ledger.records import KINDS, Record

LINK_BYTES = 32
GENESIS = bytes(LINK_BYTES)
_PLAIN, _DEFLATED = b"\0", b"\1"
_WORTH_DEFLATING = 200

# Lax decoding turns the strings that carry floats back into floats. The re-encoding in `canonical`
# and in the audit catches whatever else it would let through.
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(reduce(or_, KINDS.values()), strict=False)


def _within(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise InvalidInput(f"{what} takes {size:,} bytes, and the limit is {limit:,}")


def decode(body: bytes) -> Record:
    """Read a record. Its id is the hash of these very bytes."""
    _within(MAX_RECORD_BYTES, len(body), "a record")
    try:
        record = _decoder.decode(body)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        if str(error).endswith(("`$.v`", "`$.kind`")) or str(error).startswith("Object contains unknown field"):
            raise InvalidInput(f"a record is of a newer format ({error}): upgrade counterfoil") from None
        raise InvalidInput(f"not a valid record: {error}") from None
    record.__dict__["id"] = digest(body)
    return record


def canonical(record: Record) -> tuple[Record, bytes]:
    """A validated copy that shares nothing mutable with `record`, and its bytes."""
    try:
        body = encode(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"this {record.kind} cannot be recorded: {error}") from None
    copy = decode(body)
    if not isinstance(record, type(copy)):
        raise InvalidInput(f"a {copy.kind} is recorded as a {type(copy).__name__}, not as a {type(record).__name__}")
    if encode(copy) != body:
        fields = [
            name for name in copy.__struct_fields__ if encode(getattr(copy, name)) != encode(getattr(record, name))
        ]
        raise InvalidInput(f"this {record.kind} holds a value of the wrong type in `{fields[0]}`")
    if copy == record:  # so it holds no list that could still change
        record.__dict__["id"] = copy.id
    return copy, body


def link(previous: bytes, record_id: str) -> bytes:
    """The hash chain: each link commits to every id before it, in order."""
    return blake3(previous + bytes.fromhex(record_id)).digest()


def storable(text: str) -> bytes:
    """A text's bytes, if it is within the limit."""
    data = text_bytes(text)
    _within(MAX_TEXT_BYTES, len(data), "a text")
    return data


def pack_text(text: str) -> bytes:
    data = storable(text)
    if len(data) >= _WORTH_DEFLATING and len(deflated := isal_zlib.compress(data, 0)) < len(data):
        return _DEFLATED + deflated
    return _PLAIN + data


def unpack_text(packed: bytes) -> str:
    try:
        data = packed[1:]
        if packed[:1] != _PLAIN:
            data = isal_zlib.decompressobj().decompress(data, MAX_TEXT_BYTES)
        return data.decode("utf-8", "surrogatepass")
    except (isal_zlib.error, UnicodeError):  # type: ignore[misc]  # its stub calls the class an instance
        raise DamagedLedger("a stored text is unreadable") from None
