"""Writing a bundle: from one snapshot, with no clock or path in it, whole or not at all."""

from collections.abc import Iterable, Iterator
from io import BufferedWriter
from pathlib import Path
from typing import Any, NamedTuple, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from counterfoil.ledger import codec, merkle
from counterfoil.ledger.bundle.ancestry import ancestry
from counterfoil.ledger.bundle.format import (
    FORMAT,
    LOG,
    MANIFEST,
    TEXTS,
    WITHHELD,
    Manifest,
    member_of,
    opened,
    unpacks_too_far,
)
from counterfoil.ledger.bundle.reading import plainly_named
from counterfoil.ledger.bundle.shelves import Shelf
from counterfoil.ledger.canonical import encode, text_bytes
from counterfoil.ledger.errors import DamagedLedger, InvalidInput, ProofError, StoreError
from counterfoil.ledger.files import holds_data, replacing
from counterfoil.ledger.history import History
from counterfoil.ledger.proofs import chained, claim_of, tree_under
from counterfoil.ledger.protection import CitedTexts
from counterfoil.ledger.records import Adapter

_UNIX, _PLAIN_FILE = 3, 0o100644 << 16


class Request(NamedTuple):
    adapter: Adapter | None
    protected: bool
    adapter_files: bool
    checkpoint: str | None


def _put(archive: ZipFile, name: str, chunks: Iterable[bytes], method: int) -> None:
    member = ZipInfo(name)
    member.compress_type, member.create_system, member.external_attr = method, _UNIX, _PLAIN_FILE
    with BufferedWriter(cast(Any, archive.open(member, "w", force_zip64=True)), 2**16) as stream:
        stream.writelines(chunks)


def _gaps(start: int, leaves: list[bytes]) -> Iterator[bytes]:
    """Lines for a run of records that are left out: the widest complete subtrees that make it up."""
    done = 0
    while done < len(leaves):
        width = 1 << (len(leaves) - done).bit_length() - 1
        while (start + done) % width:
            width //= 2
        subtree = merkle.Frontier()
        for leaf in leaves[done : done + width]:
            subtree.add(leaf)
        yield encode((width, subtree.root().hex())) + b"\n"
        done += width


class _Draft:
    def __init__(self, history: History, shelf: Shelf, request: Request) -> None:
        self.history, self.shelf, self.request = history, shelf, request
        self.signed_size = 0
        if request.checkpoint is not None:
            try:
                signed = claim_of(request.checkpoint)
            except ProofError as error:
                raise InvalidInput(f"{error} Give what `counterfoil checkpoint` prints.") from None
            tree_under(history.snapshot, signed)
            self.signed_size = signed.size
            if request.adapter and history.position(request.adapter.id) >= signed.size:
                raise ProofError(f"{request.adapter} came after this checkpoint. Make a new checkpoint.")
        self.wanted = ancestry(history, request.adapter) if request.adapter else range(history.size)
        adapters = [request.adapter] if request.adapter else history.all(Adapter)
        self.carried = [one for one in adapters if request.adapter_files and shelf.holds(one)]
        for adapter in self.carried:
            if changes := shelf.differences(adapter) if plainly_named(adapter) else ["a file's name is not plain"]:
                raise DamagedLedger(
                    f"the files of {adapter} are not those on record ({changes[0]}); "
                    "put them right, or export with `--no-adapter-files` (`adapter_files=False`)"
                )

    def _log(self, tree: merkle.Frontier, cited: CitedTexts) -> Iterator[bytes]:
        left_out: list[bytes] = []
        for position, (leaf, body) in enumerate(chained(self.history.snapshot)):
            tree.add(leaf)
            # No gap spans the checkpoint's end, so its root can be computed from the bundle.
            if left_out and (position in self.wanted or position == self.signed_size):
                yield from _gaps(position - len(left_out), left_out)
                left_out = []
            if position in self.wanted:
                cited.add(self.history, self.history.at(position))
                yield body + b"\n"
            else:
                left_out.append(leaf)
        yield from _gaps(tree.size - len(left_out), left_out)

    def _texts(self, cited: CitedTexts, withheld: set[str]) -> Iterator[bytes]:
        for wanted in cited.is_open:
            if wanted in withheld:
                yield b"%s %s\n" % (wanted.encode(), WITHHELD)
            elif (text := self.history.find_text(wanted)) is None:
                raise DamagedLedger(f"text {wanted[:12]!r} is cited but not stored: audit the ledger")
            else:
                data = text_bytes(text)
                yield b"%s %d\n%s\n" % (wanted.encode(), len(data), data)

    def write(self, path: Path, method: int) -> Manifest:
        request, tree, cited = self.request, merkle.Frontier(), CitedTexts()
        with ZipFile(path, "w") as archive:
            _put(archive, LOG, self._log(tree, cited), method)
            withheld = {one for one, is_open in cited.is_open.items() if not is_open}
            if request.protected:
                withheld &= self.history.cache.withheld
            _put(archive, TEXTS, self._texts(cited, withheld), method)
            for adapter in self.carried:
                for file in adapter.files:
                    _put(archive, member_of(adapter, file), self.shelf.read(adapter, file), ZIP_STORED)
            manifest = Manifest(
                format=FORMAT,
                size=tree.size,
                records=len(self.wanted),
                root=tree.root().hex(),
                head=None if request.adapter else self.history.head,
                ancestry_of=request.adapter.id if request.adapter else None,
                withheld=len(withheld),
                adapter_files=tuple(adapter.id for adapter in self.carried),
                checkpoint=request.checkpoint,
            )
            _put(archive, MANIFEST, [encode(manifest)], method)
        # Text that repeats itself can deflate past what a reader accepts.
        return self.write(path, ZIP_STORED) if unpacks_too_far(archive, path.stat().st_size) else manifest


def _replaced(out: Path) -> Manifest | None:
    """The bundle that is at `out` now. Any other file is left alone."""
    if not holds_data(out):
        return None
    try:
        with opened(out) as (_, manifest):
            return manifest
    except StoreError:
        raise InvalidInput(f"{out} exists and is not a sound bundle; delete it, or write to another path") from None


def _supersedes(history: History, new: Manifest, old: Manifest) -> bool:
    link = history.snapshot.get("log", old.size - 1) if old.size else codec.GENESIS
    extends = (link or b"")[: codec.LINK_BYTES].hex() == old.head
    return extends and not new.why_not_restorable and set(old.adapter_files) <= set(new.adapter_files)


def write_bundle(history: History, shelf: Shelf, out: Path, request: Request) -> Manifest:
    old = _replaced(out)
    draft = _Draft(history, shelf, request)
    with replacing(out, "bundle") as path:
        manifest = draft.write(path, ZIP_DEFLATED)
        if old and not old.why_not_restorable and not _supersedes(history, manifest, old):
            raise InvalidInput(f"{out} is a backup that holds what this bundle does not; write to another path")
    return manifest
