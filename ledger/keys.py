"""Index keys. The index is derived from the log alone, and the audit derives it again."""

from counterfoil.ledger.records import KINDS

_CODES = {kind: bytes([code]) for code, kind in enumerate(KINDS)}
_PREFIX_DIGITS, _SERIES_DIGITS = 16, 32


# Eight bytes can collide, so every reader compares the whole hash with what it finds.
def record(record_id: str) -> bytes:
    return b"r" + bytes.fromhex(record_id[:_PREFIX_DIGITS])


def text(text_id: str) -> bytes:
    return b"t" + bytes.fromhex(text_id[:_PREFIX_DIGITS])


def fingerprint(value: str) -> bytes:
    return b"f" + bytes.fromhex(value[:_PREFIX_DIGITS])


def kind(name: str) -> bytes:
    return b"k" + _CODES[name]


def edge(cited: int, citing_kind: str, derives: bool) -> bytes:
    """Files the records of one kind that cite the record at position `cited`."""
    return (b"d" if derives else b"c") + cited.to_bytes(6) + _CODES[citing_kind]


def series(series_id: str) -> bytes:
    return b"s" + bytes.fromhex(series_id[:_SERIES_DIGITS])


def slot(series_id: str, attempt: int) -> bytes:
    return b"a" + bytes.fromhex(series_id[:_SERIES_DIGITS]) + attempt.to_bytes(7)
