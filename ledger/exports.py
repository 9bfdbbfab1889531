"""Where an export of any format may be written."""

from os import PathLike
from pathlib import Path

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import is_device
from counterfoil.ledger.store.folder import DATA, SHELF


def export_path(given: str | PathLike[str], source: Path) -> Path:
    """An ordinary file, which neither is a ledger nor is part of one."""
    named = Path(given).expanduser()
    if is_device(named):
        raise InvalidInput(f"{named} is a device or a pipe; name an ordinary file to write")
    out = named.resolve()
    if out.is_dir():
        raise InvalidInput(f"{out} is a folder; name the file to write")
    own_file = (out.parent / DATA).exists() and out.suffix in (".mdb", ".lock")
    shelved = any(above.name == SHELF and (above.parent / DATA).exists() for above in out.parents)
    if own_file or shelved or out == source.resolve():
        raise InvalidInput(f"{out} belongs to a ledger; write to another path")
    return out
