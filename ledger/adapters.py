"""Adapter folders on disk, and whether they hold the files that were trained."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from blake3 import blake3

from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.files import flush
from counterfoil.ledger.records import Adapter, File
from counterfoil.ledger.settings import Recipe
from counterfoil.ledger.store.folder import SHELF

MODEL_CARD = "README.md"


def planned(base: str, targets: str, recipe: Recipe, seed: int) -> Adapter:
    """An adapter that has no files yet, for asking the rules whether it may be trained."""
    blank = File("planned", text_id(""), text_id(""))
    return Adapter(base=base, targets=targets, recipe=recipe, seed=seed, steps=1, files=(blank,))


def adapter_folder(ledger_path: Path, adapter: Adapter) -> Path:
    return ledger_path / SHELF / adapter.id[:16]


@contextmanager
def drafting(ledger_path: Path) -> Iterator[Path]:
    """Where to make an adapter's folder so that `shelve` can rename it. What is not shelved is removed."""
    (ledger_path / SHELF).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=ledger_path / SHELF) as scratch:
        yield Path(scratch, "adapter")


def shelve(ledger_path: Path, adapter: Adapter, written: Path) -> None:
    """Move an adapter's folder to its place. Do so before its record is appended, so no record names lost files."""
    if not (final := adapter_folder(ledger_path, adapter)).exists():
        flush(*written.iterdir(), written)
        written.rename(final)
        flush(final.parent)


def _describe(path: Path) -> File:
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    return File(path.name, blake3().update_mmap(path).hexdigest(), sha256)


def describe_files(folder: Path) -> tuple[File, ...]:
    """Every file that a loader could read. The model card and hidden files are not part of the adapter."""
    paths = (path for path in sorted(folder.iterdir()) if path.is_file())
    return tuple(_describe(path) for path in paths if path.name != MODEL_CARD and not path.name.startswith("."))


def folder_differences(adapter: Adapter, folder: Path) -> list[str]:
    if not folder.is_dir():
        return [f"{folder} is not a folder"]
    recorded = {file.name: file for file in adapter.files}
    found = {file.name: file for file in describe_files(folder)}
    return [
        f"{name!r} is " + ("missing" if name not in found else "changed" if name in recorded else "not part of it")
        for name in sorted(recorded | found)
        if recorded.get(name) != found.get(name)
    ]
