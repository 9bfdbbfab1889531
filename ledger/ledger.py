"""The ledger as users meet it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from counterfoil.ledger import codec, proofs, queries
from counterfoil.ledger.adapters import adapter_folder, folder_differences
from counterfoil.ledger.audit import Audit
from counterfoil.ledger.bundle.format import Manifest
from counterfoil.ledger.bundle.reading import Bundle
from counterfoil.ledger.bundle.shelves import Folders, Shelf
from counterfoil.ledger.bundle.writing import Request, write_bundle
from counterfoil.ledger.citations import citations
from counterfoil.ledger.errors import DamagedLedger, InvalidInput, StoreError, UnknownRecord
from counterfoil.ledger.exports import export_path
from counterfoil.ledger.files import require_replaceable
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import Cache, History
from counterfoil.ledger.judge import Judge
from counterfoil.ledger.lineage import Difference, Impact, Lineage
from counterfoil.ledger.proofs import Consistency, Document, Inclusion
from counterfoil.ledger.receipts import Exhibit, Runner, make_receipt, run_all
from counterfoil.ledger.records import Adapter, Candidate, Case, Receipt, Record, Report, Revocation, Verifier
from counterfoil.ledger.slots import receipts_for
from counterfoil.ledger.store.disk import LmdbStore
from counterfoil.ledger.store.interface import Store, Transaction
from counterfoil.ledger.views.display import Displayed, View, register
from counterfoil.ledger.writer import Writer, enforce, refusal_under

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_PAGE = 1000


class Flip(NamedTuple):
    old: Receipt
    new: Receipt


def _named(history: History, record: Record | str) -> Record:
    if not isinstance(record, (str, Record)):
        raise InvalidInput(f"records are named by their id, a string, not by {record!r}")
    return history.resolve(record if isinstance(record, str) else record.id)


class Ledger(Displayed):
    """An append-only log in a folder, or a read-only one in a bundle file.

    Records are named by id, by an id's prefix, or by the record itself.
    """

    def __init__(self, path: str | PathLike[str], readonly: bool = False, *, store: Store | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        if store is None and self.path.suffix.lower() == ".zip" and not self.path.exists():
            raise StoreError(f"There is no bundle at {self.path}. Check the path.")
        bundle = Bundle(self.path) if store is None and self.path.is_file() else None
        self.manifest = bundle.manifest if bundle else None
        """What the bundle holds, if this is one."""
        self._store = store or bundle or LmdbStore(self.path, readonly=readonly)
        self._shelf: Shelf = bundle.shelf if bundle else Folders(self.path)
        self._writable = not (readonly or bundle)
        self._cache = bundle.cache if bundle else Cache()
        register(self)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"

    @contextmanager
    def history(self) -> Iterator[History]:
        """One consistent view, for several reads that must agree."""
        with self._store.read() as snapshot:
            yield History(snapshot, self._cache)

    def __len__(self) -> int:
        with self.history() as history:
            return len(history.held)

    @property
    def head(self) -> str:
        """The last link of the hash chain, which commits to every record. Empty for a bundle of one ancestry."""
        with self.history() as history:
            return history.head

    def __getitem__(self, record: Record | str) -> Record:
        with self.history() as history:
            return _named(history, record)

    def __contains__(self, record: Record | str) -> bool:
        try:
            return self[record] is not None
        except UnknownRecord:
            return False

    def __iter__(self) -> Iterator[Record]:
        return iter(self.find())

    def get(self, kind: type[R], record: Record | str) -> R:
        with self.history() as history:
            return history.get(kind, _named(history, record).id)

    def records(self, kind: type[R]) -> list[R]:
        """Every record of one kind, oldest first."""
        with self.history() as history:
            return list(history.all(kind))

    def find(self, kind: type[Record] | str | None = None, **filters: Any) -> queries.Records[Any]:
        """Records by `case`, `outcome`, `origin`, `model` or `stratum`. With filters and no kind, receipts."""
        with self.history() as history:
            return queries.Records(self, queries.select(history, kind, filters))

    def adapters(self) -> queries.Records[Adapter]:
        """Every adapter, oldest first."""
        return self.find(Adapter)

    def latest_report(self, role: str = "sealed") -> Report:
        with self.history() as history:
            return queries.latest_report(history, role)

    def show(self, record: Record | str | None = None, *, protected: bool = False) -> View:
        """The display of a record, or of the whole ledger, for a notebook or for `print`."""
        from counterfoil.ledger.views.overview import ledger_view
        from counterfoil.ledger.views.records import record_view

        with self.history() as history:
            return ledger_view(history) if record is None else record_view(history, _named(history, record), protected)

    def _view(self) -> View:
        return self.show()

    def text(self, text_id: str) -> str:
        with self.history() as history:
            return history.text(text_id)

    def _write(self, change: Callable[[Writer], T]) -> T:
        def run(transaction: Transaction) -> tuple[T, Cache]:
            # Later reads get the cache back only after the commit, so they never see a record that was undone.
            cache, self._cache = self._cache, self._cache.emptied()
            return change(Writer(transaction, cache)), cache

        result, self._cache = self._store.write(run)
        return result

    def _put(self, records: Iterable[Record], texts: Iterable[str]) -> None:
        checked, stored = [codec.canonical(record) for record in records], list(texts)

        def change(writer: Writer) -> None:
            writer.put_texts(stored)
            for record, body in checked:
                writer.put(record, body)

        self._write(change)

    def append(self, *records: Record, texts: Iterable[str] = ()) -> None:
        """Add records and the texts that they cite: durably, and all or none. Repeats change nothing."""
        for record in records:
            if not isinstance(record, Record):
                raise InvalidInput(f"only records can be appended, not a {type(record).__name__}")
            if isinstance(record, Receipt):
                way_out = "a receipt is issued by running the verifier; call `ledger.verify()`"
                raise refusal_under("this receipt", {"receipt-required": way_out})
        self._put(records, texts)

    def check(self, record: Record) -> None:
        """Raise what `append` would raise for a new record like this one, and write nothing."""
        with self.history() as history:
            enforce(history, codec.canonical(record)[0])

    def verify(
        self, judge: Judge, candidates: Iterable[Candidate | tuple[Candidate, Case]], runner: Runner = run_all
    ) -> list[Receipt]:
        """Run a verifier on recorded candidates, and record a receipt for each that it has not yet settled.

        A pair has a candidate judged as an answer to another case with the same prompt.
        """
        found: dict[tuple[str, str], Receipt] = {}
        pending: dict[tuple[str, str], tuple[int, Exhibit]] = {}
        order = [(one.id, one.case) if isinstance(one, Candidate) else (one[0].id, one[1].id) for one in candidates]
        with self.history() as history:
            for candidate, case in order:
                earlier = receipts_for(history, candidate, case, judge.contract.id, judge.verifier.id)
                if earlier and earlier[-1].outcome != "error":
                    found[candidate, case] = earlier[-1]
                else:
                    exhibit = Exhibit.of(history, history.get(Candidate, candidate), history.get(Case, case))
                    pending[candidate, case] = len(earlier), exhibit
        texts = []
        verdicts = runner(judge, [exhibit for _, exhibit in pending.values()]) if pending else ()
        for (pair, (retry, _)), verdict in zip(pending.items(), verdicts, strict=True):
            found[pair] = make_receipt(judge, *pair, retry, verdict)
            texts += [text for text in (verdict.output, verdict.evidence or None) if text is not None]
        if pending:
            self._put([judge.contract, judge.verifier, *(found[pair] for pair in pending)], texts)
        return [found[pair] for pair in order]

    def reverify(self, old: Verifier | str, judge: Judge) -> list[Flip]:
        """Judge again, with no sampling, all that an old verifier judged. Returns the verdicts that flipped."""
        with self.history() as history:
            judged = history.citing(self.get(Verifier, old).id, Receipt)
            latest = {(one.candidate, one.case): one for one in judged}
            alive = [receipt for pair, receipt in latest.items() if not tainted_by(history, pair)]
        flips = []
        for start in range(0, len(alive), _PAGE):
            page = alive[start : start + _PAGE]
            again = self.verify(judge, [(self.get(Candidate, r.candidate), self.get(Case, r.case)) for r in page])
            flips += [Flip(*pair) for pair in zip(page, again, strict=True) if pair[0].outcome != pair[1].outcome]
        return flips

    def revoke(self, record: Record | str, reason: str) -> Impact:
        """Stop trusting a verifier, contract, case, target or model. Returns what that taints, and says so on cards."""
        from counterfoil.ledger.views.card import write_cards

        subject = self[record]
        revocation = Revocation(subject=subject.id, reason=reason)
        ((_, mark, _),) = citations(revocation)
        if subject.kind not in mark.kinds:
            raise InvalidInput(
                f"{subject} cannot be revoked; name a record of one of the kinds {', '.join(mark.kinds)}"
            )
        self.append(revocation)
        with self.history() as history:
            tainted = [adapter.id for adapter in history.all(Adapter) if tainted_by(history, [adapter.id])]
        write_cards(self, tainted)
        return self.impact(record)

    def lineage(self, record: Record | str) -> Lineage:
        with self.history() as history:
            return Lineage(history, _named(history, record))

    def impact(self, record: Record | str) -> Impact:
        with self.history() as history:
            return Impact(history, _named(history, record))

    def diff(self, first: Record | str, second: Record | str) -> Difference:
        """How two records' lineages differ."""
        return Difference(self.lineage(first), self.lineage(second))

    def adapter_folder(self, adapter: Adapter | str) -> Path:
        """Where a study saves this adapter, as an ordinary PEFT folder."""
        return adapter_folder(self.path, self.get(Adapter, adapter))

    def check_adapter(self, adapter: Adapter | str, folder: str | PathLike[str] | None = None) -> list[str]:
        """How a folder differs from the adapter that was trained. Empty if it is that adapter."""
        record = self.get(Adapter, adapter)
        return folder_differences(record, Path(folder)) if folder else self._shelf.differences(record)

    def check_storage(self) -> None:
        """Raise DamagedLedger if the data file's structure is broken. Reading such a file can crash LMDB."""
        for fault in self._store.damage():
            raise DamagedLedger(fault)

    def audit(
        self,
        *,
        replay: bool = False,
        verifiers: Iterable[Judge] = (),
        checkpoint: Document | None = None,
        public_key: Document | None = None,
    ) -> Audit:
        """Check hashes, chain, tree, index and every rule from scratch. Passing `verifiers` asks for a replay.

        With a checkpoint and its public key, also finds a rewritten or shortened history. A bundle that
        carries a checkpoint needs only the key.
        """
        from counterfoil.ledger.auditor import Auditor

        judges = list(verifiers)
        if checkpoint is None and public_key is not None and self.manifest:
            checkpoint = self.manifest.checkpoint
        if (checkpoint is None) != (public_key is None):
            raise InvalidInput("a checkpoint is checked with its signer's public key; pass both")
        if damage := self._store.damage():
            return Audit.of_damage(damage)
        with self._store.read() as snapshot:
            auditor = Auditor(History(snapshot, self._cache), self._shelf, judges if replay or judges else None)
            if checkpoint is not None and public_key is not None:
                auditor.expect(proofs.text_of(checkpoint), proofs.text_of(public_key))
            return auditor.run()

    def _require_whole(self, action: str) -> None:
        if self._cache.excerpt is not None:
            raise InvalidInput(f"{self.path} holds one adapter's ancestry; {action} the ledger that it came from")
        self.check_storage()

    def checkpoint(self, key_file: str | PathLike[str]) -> str:
        """Sign the log as it is now. The key, and its public half in `key_file`.pub, are made if missing."""
        self._require_whole("sign")
        signer = proofs.signer_outside(self.path, key_file)
        with self._store.read() as snapshot:
            size, root = proofs.size_and_root(snapshot)
        if self._writable:
            self._store.write(lambda transaction: proofs.store_tree(transaction, size))
        return signer.sign(signer.name, size, root)

    def prove_inclusion(self, record: Record | str, checkpoint: Document) -> Inclusion:
        """A proof that this record is in the checkpoint's history."""
        with self.history() as history:
            return proofs.prove_inclusion(history, _named(history, record).id, checkpoint)

    def prove_consistency(self, old: Document, new: Document) -> Consistency:
        """A proof that the new checkpoint's history begins with the old one's."""
        self._require_whole("prove it from")
        with self.history() as history:
            return proofs.prove_consistency(history, old, new)

    def export_html(self, out: str | PathLike[str], *, protected: bool = False, **auditing: Any) -> Audit:
        """Audit, with these arguments of `audit`, and write one self-contained page that includes the result."""
        from counterfoil.ledger.views.page import SIGNATURE, write_page

        path = export_path(out, self.path)
        require_replaceable(path, "a page", SIGNATURE)
        self.check_storage()
        audit = self.audit(**auditing)
        with self.history() as history:
            write_page(history, self.path.name, audit, path, protected)
        return audit

    def export_bundle(
        self,
        out: str | PathLike[str],
        *,
        adapter: Adapter | str | None = None,
        protected: bool | None = None,
        adapter_files: bool | None = None,
        checkpoint: Document | None = None,
    ) -> Manifest:
        """Write the ledger, or one adapter's ancestry, as one file. A backup needs `protected=True`.

        Unless `adapter_files` says otherwise, a whole ledger carries its adapters' folders and an ancestry does not.
        """
        self._require_whole("export from")
        path = export_path(out, self.path)
        request = Request(
            adapter=None if adapter is None else self.get(Adapter, adapter),
            protected=bool(protected),
            adapter_files=adapter is None if adapter_files is None else adapter_files,
            checkpoint=None if checkpoint is None else proofs.note_of(checkpoint),
        )
        with self.history() as history:
            manifest = write_bundle(history, self._shelf, path, request)
        if protected is None and adapter is None and (reason := manifest.why_not_restorable):
            warnings.warn(f"{path} cannot be restored: {reason}. `protected=False` silences this.", stacklevel=2)
        return manifest
