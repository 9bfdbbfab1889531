"""The audit: everything is derived again from the stored bytes, and nothing cached is believed."""

from collections import Counter
from collections.abc import Callable, Iterable

from counterfoil.ledger import codec, keys, merkle, receipts
from counterfoil.ledger.audit import Audit, Finding
from counterfoil.ledger.bundle.shelves import Shelf
from counterfoil.ledger.canonical import digest, encode, text_id
from counterfoil.ledger.checkpoint import Checkpoint, verify
from counterfoil.ledger.errors import CounterfoilError, DamagedLedger, ProofError, UnknownRecord
from counterfoil.ledger.graph import taint
from counterfoil.ledger.history import Cache, History
from counterfoil.ledger.judge import Judge
from counterfoil.ledger.proofs import TreeCheck
from counterfoil.ledger.records import Adapter, Candidate, Model, Receipt, Record, Verifier
from counterfoil.ledger.rules import violations
from counterfoil.ledger.store.interface import Snapshot
from counterfoil.ledger.views.blocks import counted
from counterfoil.ledger.writer import index_keys

_ABSENCE = (
    "what this bundle leaves out: it holds one ancestry, so it cannot show that no other attempt filled a slot "
    "(rule 3), that the sealed cases were not sampled or opened elsewhere (rule 8), that reports count every "
    "earlier opening (rule 9), or that nothing else was revoked (rule 10)"
)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, CounterfoilError) else f"{type(error).__name__}: {error}"


def _canonical(body: bytes) -> Record | str:
    """The record, or why these bytes are none."""
    try:
        record = codec.decode(body)
        return record if encode(record) == body else "its bytes are not canonical"
    except Exception as error:
        return _cause(error)


def _under_its_hash(snapshot: Snapshot, number: int, packed: bytes) -> bool:
    try:
        return snapshot.has([keys.text(text_id(codec.unpack_text(packed)))], number)
    except CounterfoilError:
        return False


class _TextTrail(Cache):
    """Starts empty, and marks each text that was found under its own hash, so that none is hashed twice."""

    def __init__(self, history: History) -> None:
        super().__init__(history.cache.withheld, excerpt=history.cache.excerpt)
        self.sound = bytearray(history.snapshot.size("texts"))

    def keep_text(self, number: int, text_id: str, text: str) -> None:
        super().keep_text(number, text_id, text)
        self.sound[number] = True


class Auditor:
    """One pass over the log. Rules read the stored index, which the same pass holds against the log."""

    def __init__(self, history: History, shelf: Shelf, judges: Iterable[Judge] | None) -> None:
        self.trail = _TextTrail(history)
        self.history = History(history.snapshot, self.trail)
        self.shelf = shelf
        self.judges = None if judges is None else {judge.verifier.id: judge for judge in judges}
        self.whole = history.cache.excerpt is None
        self.tree = TreeCheck(history.snapshot, 0)
        self.signed: Checkpoint | None = None
        self.signed_root = self.tree.frontier.root()
        """The root that the records' bytes give at the checkpoint's size."""
        self.findings: list[Finding] = []
        self.unchecked: list[str] = []
        self.gaps: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.records = self.replayed = self.checkpointed = self.well_filed = self.filed = 0
        self.tainted: tuple[str, ...] = ()
        self.head = codec.GENESIS

    def expect(self, note: str, public_key: str) -> None:
        try:
            self.signed = verify(note, public_key)
            self.tree.wanted = self.signed.size
        except ProofError as error:
            self.findings.append(Finding("checkpoint", str(error)))

    def run(self) -> Audit:
        whole_log = self._stage("storage", "the rest of the log, its index and its tree", self._log)
        self._stage("storage", "some of the texts", self._texts)
        if whole_log:
            self._stage("index", "the index", self._index_size)
            self._stage("tree", "the stored Merkle tree", self._stored_tree)
            self._checkpoint()
        self._stage("storage", "what the revocations taint", self._taint)
        for reason, count in self.skipped.items():
            self.findings.append(
                Finding(
                    "replay", f"{counted(count, 'receipt')} {'was' if count == 1 else 'were'} not replayed: {reason}"
                )
            )
        if withheld := len(self.history.cache.withheld):
            self.gaps["protected texts, which this bundle withholds"] = withheld
        unchecked = [*(f"{gap} ({count:,})" for gap, count in self.gaps.items()), *self.unchecked]
        if not self.whole:
            unchecked.append(_ABSENCE)
        if not self.checkpointed:
            unchecked.append("a rewritten or shortened history, which only a signed checkpoint shows")
        head = self.head.hex() if self.whole else ""
        findings = tuple(self.findings)
        return Audit(self.records, head, self.replayed, findings, tuple(unchecked), self.tainted, self.checkpointed)

    def _stage(self, check: str, subject: str, stage: Callable[[], None]) -> bool:
        """Whatever stops a stage is a finding, so forged data can neither end the audit nor pass it."""
        try:
            stage()
        except Exception as error:
            self.findings.append(Finding(check, _cause(error)))
            self.unchecked.append(subject)
            return False
        return True

    def _texts(self) -> None:
        """Those that no rule read. A changed text is listed first, as the cause of whatever else was found."""
        snapshot, changed = self.history.snapshot, 0
        self.filed += self.trail.sound.count(True)
        for number, packed in snapshot.scan("texts") if False in self.trail.sound else ():
            if not self.trail.sound[number]:
                self.filed += 1
                if not _under_its_hash(snapshot, number, packed):
                    self.findings.insert(changed, Finding("bytes", f"stored text {number} does not match its hash"))
                    changed += 1

    def _log(self) -> None:
        from tqdm import tqdm

        expected = 0
        entries = self.history.snapshot.scan("log")
        for position, entry in tqdm(entries, "audit", len(self.history.held), leave=False, disable=None, delay=2):
            link, body = entry[: codec.LINK_BYTES], entry[codec.LINK_BYTES :]
            record = _canonical(body)
            record_id = digest(body) if isinstance(record, str) else record.id
            if self.whole:
                self._place(expected, position, link, record_id)
            try:
                for check, message in (
                    [("bytes", record)] if isinstance(record, str) else self._record(position, record)
                ):
                    self.findings.append(Finding(check, message, position, record_id))
            except Exception as error:
                # Rules assume that earlier records kept the rules, and a forger need not have.
                message = f"it could not be checked: {_cause(error)}"
                self.findings.append(Finding("storage", message, position, record_id))
            self.head, expected = link, position + 1
            self.records += 1
        self._missing(expected, self.history.size)

    def _missing(self, expected: int, position: int) -> None:
        if position != expected:
            lost = "1 record is" if position - expected == 1 else f"{position - expected:,} records are"
            self.findings.append(Finding("chain", f"{lost} missing here", expected))

    def _place(self, expected: int, position: int, link: bytes, record_id: str) -> None:
        """A record's place in the chain and in the tree."""
        self._missing(expected, position)
        if position == expected and link != codec.link(self.head, record_id):
            edited = not self.history.snapshot.lookup(keys.record(record_id))
            cause = ("bytes", "its bytes have changed") if edited else ("chain", "it is out of its place")
            self.findings.append(Finding(*cause, position, record_id))
        self.tree.add(bytes.fromhex(record_id))
        if self.signed and self.records + 1 == self.signed.size:
            self.signed_root = self.tree.frontier.root()

    def _record(self, position: int, record: Record) -> Iterable[tuple[str, str]]:
        earlier = self.history.before(position)
        if earlier.find(record.id) is not None:
            yield "chain", "it repeats an earlier record"
        broken = violations(earlier, record)
        for violation in broken:
            yield violation.rule.name, violation.message
        if broken and broken[0].rule.number == 1:
            return
        wanted = index_keys(earlier, record)
        if earlier.snapshot.has(wanted, position):
            self.trail.keep(position, record)
            self.filed += len(wanted)
            self.well_filed += 1
        else:
            yield "index", "the index does not list it everywhere that it should"
        yield from self._outside(earlier, record)

    def _index_size(self) -> None:
        snapshot = self.history.snapshot
        if self.well_filed < len(self.history.held):
            self.unchecked.append("entries of the index that no record explains, since some records are broken")
        elif snapshot.most_pairs() != self.filed and (surplus := sum(1 for _ in snapshot.index()) - self.filed):
            entries = "1 entry" if surplus == 1 else f"{surplus:,} entries"
            self.findings.append(Finding("index", f"the index has {entries} that no record or text explains"))

    def _stored_tree(self) -> None:
        # An ancestry stores no tree: opening it built one from its records' bytes and the hashes of its gaps.
        for fault in self.tree.faults() if self.whole else ():
            self.findings.append(Finding("tree", fault))

    def _checkpoint(self) -> None:
        if self.signed is None:
            return
        if fault := self._departure(self.signed):
            self.findings.append(Finding("checkpoint", fault))
            return
        self.checkpointed = len(self.history.before(self.signed.size).held)
        if later := self.records - self.checkpointed:
            self.gaps["later records, which the checkpoint does not cover"] = later

    def _departure(self, signed: Checkpoint) -> str | None:
        snapshot, root = self.history.snapshot, self.signed_root
        size = self.records if self.whole else merkle.tree_size(snapshot)
        if size < signed.size:
            return (
                f"{signed.size:,} records were signed and this history has {size:,}: "
                "it was shortened, or it is an older copy or another ledger"
            )
        if not self.whole:
            try:
                root = merkle.root(snapshot, signed.size)
            except DamagedLedger:
                return "this bundle holds no proofs for this checkpoint; have it exported with `--checkpoint`"
        if root != signed.root:
            return f"the first {signed.size:,} records are not those that were signed: rewritten, or another ledger"
        return None

    def _taint(self) -> None:
        # Derived anew: the rules' own answer stops at the last revocation, and a forged record may follow it.
        history = History(self.history.snapshot, self.history.cache.emptied())
        self.tainted = tuple(history.at(position).id for position in sorted(taint(history)))

    def _outside(self, history: History, record: Record) -> Iterable[tuple[str, str]]:
        """What a record says of the world beyond the log: verdicts, files and identities."""
        if isinstance(record, Receipt):
            yield from self._replay(history, record)
        elif isinstance(record, Adapter):
            if self.shelf.holds(record):
                yield from (("adapter-files", change) for change in self.shelf.differences(record))
            else:
                self.gaps["files of adapters that are kept elsewhere"] += 1
        elif isinstance(record, Model) and record.nature == "model" and not record.weights:
            self.gaps["models that are named without a digest"] += 1
        if isinstance(record, (Candidate, Adapter)) and record.imported:
            self.gaps[f"the declared origin of imported {record.kind}s"] += 1

    def _replay(self, history: History, receipt: Receipt) -> Iterable[tuple[str, str]]:
        if receipt.outcome == "error":
            self.gaps["verifier errors, which hold no verdict to replay"] += 1
        elif self.judges is None:
            self.gaps["verdicts, since no replay was asked for"] += 1
        elif receipt.verifier not in self.judges:
            verifier = history.get(Verifier, receipt.verifier)
            self.skipped[f"pass the task of {verifier} ({verifier.name!r}) to `--task` or `audit(verifiers=...)`"] += 1
        else:
            try:
                difference = receipts.replay(history, receipt, self.judges[receipt.verifier])
            except UnknownRecord:
                self.skipped["their protected text was withheld"] += 1
                return
            self.replayed += 1
            if difference:
                yield "replay", difference
