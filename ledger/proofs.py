"""Checkpoints of a log, and proofs against them. A leaf of the tree is a record's 32-byte id."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

import msgspec

from counterfoil.ledger import codec, merkle
from counterfoil.ledger.canonical import digest
from counterfoil.ledger.checkpoint import Checkpoint, Signer, load_or_create_key, read_file, tidy, verify
from counterfoil.ledger.errors import DamagedLedger, InvalidInput, ProofError
from counterfoil.ledger.history import History
from counterfoil.ledger.store.interface import Snapshot, Transaction
from counterfoil.ledger.store.memory import MemoryStore
from counterfoil.ledger.views.blocks import counted

Document = str | PathLike[str]
"""A checkpoint or a public key: its text, or a `Path` to its file."""


def text_of(document: Document) -> str:
    return document if isinstance(document, str) else read_file(Path(document))


def note_of(checkpoint: Document) -> str:
    """A checkpoint as it was signed."""
    return tidy(text_of(checkpoint)) + "\n"


def _unhex(*hashes: str) -> list[bytes]:
    try:
        return [bytes.fromhex(one) for one in hashes]
    except ValueError:
        raise ProofError("A hash in the proof is not hexadecimal.") from None


class Inclusion(msgspec.Struct, frozen=True):
    """Shows that a record is in a checkpoint's history."""

    record: str
    position: int
    hashes: tuple[str, ...]

    def verify(self, checkpoint: Document, public_key: Document) -> None:
        """Raise ProofError unless the signature and the proof both hold. Needs no ledger."""
        self._lead_to(verify(text_of(checkpoint), text_of(public_key)))

    def _lead_to(self, signed: Checkpoint) -> None:
        leaf, *hashes = _unhex(self.record, *self.hashes)
        merkle.verify_inclusion(leaf, self.position, signed.size, hashes, signed.root)


class Consistency(msgspec.Struct, frozen=True):
    """Shows that a later checkpoint's history begins with an earlier one's."""

    hashes: tuple[str, ...]

    def verify(self, old: Document, new: Document, public_key: Document) -> None:
        """Raise ProofError unless both signatures and the proof hold. Needs no ledger."""
        key = text_of(public_key)
        self._lead_to(verify(text_of(old), key), verify(text_of(new), key))

    def _lead_to(self, old: Checkpoint, new: Checkpoint) -> None:
        merkle.verify_consistency(old.size, old.root, new.size, _unhex(*self.hashes), new.root)


def claim_of(checkpoint: Document) -> Checkpoint:
    """What a checkpoint says, for one who proves against it. Its signature is for the verifier to check."""
    note = note_of(checkpoint)
    try:
        origin, size, root, _ = note.split("\n", 3)
        return Checkpoint(origin, int(size), b64decode(root, validate=True))
    except ValueError:
        raise ProofError("This is not a checkpoint: expected an origin, a size and a root hash.") from None


def chained(snapshot: Snapshot) -> Iterator[tuple[bytes, bytes]]:
    """Each record's leaf and bytes, rehashed and held against the chain."""
    head = codec.GENESIS
    for expected, (position, entry) in enumerate(snapshot.scan("log")):
        body = entry[codec.LINK_BYTES :]
        record_id = digest(body)
        head = codec.link(head, record_id)
        if position != expected or not entry.startswith(head):
            raise DamagedLedger(f"record {expected} does not match the hash chain: audit the ledger")
        yield bytes.fromhex(record_id), body


class TreeCheck:
    """Builds the tree again, leaf by leaf, and holds the stored one against it."""

    def __init__(self, snapshot: Snapshot, wanted: int) -> None:
        self.frontier = merkle.Frontier()
        self.wanted = wanted
        """The leaves to build. Later ones are built only as far as the stored tree goes."""
        self._snapshot, self._rows = snapshot, snapshot.size("tree")
        self._row = 0
        self._first_wrong: int | None = None

    def add(self, leaf: bytes) -> None:
        if self._row >= self._rows and self.frontier.size >= self.wanted:
            return
        for node in self.frontier.add(leaf):
            if self._row < self._rows and self._first_wrong is None and self._snapshot.get("tree", self._row) != node:
                self._first_wrong = self.frontier.size - 1
            self._row += 1

    def faults(self) -> Iterator[str]:
        if self._first_wrong is not None:
            yield f"the stored Merkle tree differs from the log, first at record {self._first_wrong}"
        if (stored := merkle.tree_size(self._snapshot)) > self.frontier.size:
            yield f"the stored Merkle tree has {stored:,} leaves, and the log only {self.frontier.size:,} records"


def signer_outside(ledger_path: Path, key_file: str | PathLike[str]) -> Signer:
    key = Path(key_file).expanduser()
    if key.resolve().is_relative_to(ledger_path.resolve()):
        raise InvalidInput(
            f"the key {key} is inside the ledger, so whoever got the ledger could sign another history; "
            "keep it in another folder"
        )
    return load_or_create_key(key)


def size_and_root(snapshot: Snapshot) -> tuple[int, bytes]:
    """From the records' bytes, so that damage is never signed."""
    tree = TreeCheck(snapshot, snapshot.size("log"))
    for leaf, _ in chained(snapshot):
        tree.add(leaf)
    for fault in tree.faults():
        raise DamagedLedger(f"{fault}: audit the ledger")
    return tree.frontier.size, tree.frontier.root()


def store_tree(transaction: Transaction, size: int) -> None:
    """Extend the stored tree over the first `size` records."""
    entries = (transaction.get("log", position) or b"" for position in range(merkle.tree_size(transaction), size))
    merkle.extend(transaction, (bytes.fromhex(digest(entry[codec.LINK_BYTES :])) for entry in entries))


def tree_under(snapshot: Snapshot, signed: Checkpoint) -> Snapshot:
    """A tree that has this checkpoint's root: the stored one, or else one built in memory."""
    tree = snapshot
    if merkle.tree_size(snapshot) < signed.size <= snapshot.size("log"):
        scratch = MemoryStore()
        scratch.write(lambda transaction: merkle.extend(transaction, (leaf for leaf, _ in chained(snapshot))))
        with scratch.read() as built:
            tree = built
    with suppress(ProofError):
        if merkle.root(tree, signed.size) == signed.root:
            return tree
    raise ProofError(f"The checkpoint of {counted(signed.size, 'record')} is not of this ledger's history.")


def prove_inclusion(history: History, record_id: str, checkpoint: Document) -> Inclusion:
    signed, position = claim_of(checkpoint), history.position(record_id)
    tree = tree_under(history.snapshot, signed)
    if position >= signed.size:
        raise ProofError(f"{history[record_id]} came after this checkpoint. Make a new checkpoint.")
    hashes = merkle.prove_inclusion(tree, position, signed.size)
    proof = Inclusion(record_id, position, tuple(one.hex() for one in hashes))
    proof._lead_to(signed)
    return proof


def prove_consistency(history: History, old: Document, new: Document) -> Consistency:
    earlier, later = claim_of(old), claim_of(new)
    hashes = merkle.prove_consistency(tree_under(history.snapshot, later), earlier.size, later.size)
    proof = Consistency(tuple(one.hex() for one in hashes))
    proof._lead_to(earlier, later)
    return proof
