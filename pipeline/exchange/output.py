"""Writing an export: whole or not at all, and only over an earlier export."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from counterfoil.ledger import Ledger, Record
from counterfoil.ledger.exports import export_path
from counterfoil.ledger.files import replacing, require_replaceable

_SIGNATURES = (
    rb'\{"prompt": \[.*, "admission": "[0-9a-f]{64}", .*"(control|rejected_admitted)": (true|false)\}\n',
    rb'\{"prefix": \{"cf": "urn:counterfoil:term:"',
    rb'\{"_type": .*"predicateType": "urn:counterfoil:lineage:',
)
"""The first line of an sft or preference export, of a PROV document and of an in-toto statement."""


class Exported(NamedTuple):
    path: Path
    subject: Record | None
    """The target set or adapter that was exported. None for a whole ledger."""
    notes: tuple[str, ...]
    """What the file holds, and what was left out of it."""

    def __repr__(self) -> str:
        return "\n".join([f"Wrote {self.path}: {self.notes[0]}", *self.notes[1:]])


def write_export(ledger: Ledger, out: str | PathLike[str], chunks: Iterable[bytes]) -> Path:
    path = export_path(out, ledger.path)
    require_replaceable(path, "an sft, preference, prov or in-toto export", b"|".join(_SIGNATURES))
    with replacing(path, "export") as draft, draft.open("wb") as stream:
        stream.writelines(chunks)
    return path
