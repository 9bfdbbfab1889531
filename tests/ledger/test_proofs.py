"""Checkpoints and proofs through the ledger, and audits of stores that were tampered with."""

from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

from counterfoil.ledger import (
    Contract,
    DamagedLedger,
    Inclusion,
    InvalidInput,
    Ledger,
    ProofError,
    Revocation,
    auditor,
    keys,
    merkle,
)
from counterfoil.ledger.checkpoint import verify
from counterfoil.ledger.store.memory import MemoryStore
from support.bundles import rewritten
from support.scripted import scripted_study


def contracts(*numbers):
    return [Contract(name=f"task {number}", version="1") for number in numbers]


def checks(result):
    return [finding.check for finding in result.findings]


@pytest.fixture
def key(tmp_path):
    return tmp_path / "key"


@pytest.fixture
def public(tmp_path):
    return tmp_path / "key.pub"


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def ledger(tmp_path, store):
    ledger = Ledger(tmp_path / "ledger", store=store)
    ledger.append(*contracts(*range(7)))
    return ledger


def altered(ledger, table, change):
    """A copy of the ledger in which `change` has been applied to the rows, by number, of one table."""

    def copy(transaction):
        for name in ("log", "texts", "tree"):
            rows = dict(history.snapshot.scan(name))
            for number, row in sorted((change(rows) if name == table else rows).items()):
                transaction.place(name, number, row)
        for index_key, number in history.snapshot.index():
            transaction.file([index_key], number)

    with ledger.history() as history:
        (store := MemoryStore()).write(copy)
    return Ledger(ledger.path, store=store)


def test_the_leaves_are_the_ids_and_the_tree_is_stored(ledger, store, key, public):
    tree = merkle.Frontier()
    for more in ([], contracts(7), contracts(8, 9, 10)):
        ledger.append(*more)
        for record in list(ledger)[tree.size :]:
            tree.add(bytes.fromhex(record.id))
        assert verify(ledger.checkpoint(key), public.read_text())[1:] == (len(ledger), tree.root())
        with store.read() as snapshot:
            assert (merkle.tree_size(snapshot), merkle.root(snapshot, tree.size)) == (tree.size, tree.root())


def test_a_reader_and_a_bundle_sign_and_prove_as_the_writer_does(tmp_path, key, public):
    with Ledger(tmp_path / "disk") as writer:
        writer.append(*contracts(*range(5)))
        writer.export_bundle(tmp_path / "bundle")
        with Ledger(tmp_path / "disk", readonly=True) as reader:
            note = reader.checkpoint(key)
            proof = reader.prove_inclusion(contracts(3)[0], note)
        assert note == writer.checkpoint(key) == Ledger(tmp_path / "bundle").checkpoint(key)
        assert proof == writer.prove_inclusion(contracts(3)[0], note)


def test_an_append_during_signing_is_not_half_covered(ledger, store, key, public, monkeypatch):
    write = store.write

    def after_a_rival(change):
        monkeypatch.undo()
        ledger.append(*contracts(7))
        return write(change)

    monkeypatch.setattr(store, "write", after_a_rival)
    note = ledger.checkpoint(key)
    result = ledger.audit(checkpoint=note, public_key=public)
    assert (result.ok, result.checkpointed) == (True, 7)
    assert result.unchecked == ("later records, which the checkpoint does not cover (1)",)


def test_a_key_inside_the_ledger_is_refused(tmp_path):
    with Ledger(tmp_path / "disk") as ledger:
        (tmp_path / "link").symlink_to(ledger.path)
        for inside in (ledger.path / "keys" / "key", tmp_path / "link" / "key"):
            with pytest.raises(InvalidInput, match="inside the ledger"):
                ledger.checkpoint(inside)
            assert not inside.exists()


def test_a_stranger_verifies_inclusion(ledger, key, public):
    note = ledger.checkpoint(key)
    for record in ledger:
        proof = msgspec.json.decode(msgspec.json.encode(ledger.prove_inclusion(record, note)), type=Inclusion)
        proof.verify(note, public)
        assert proof.record == record.id
        for wrong in ({"record": "0" * 64}, {"record": "junk"}, {"position": proof.position ^ 1}, {"hashes": ()}):
            with pytest.raises(ProofError):
                replace(proof, **wrong).verify(note, public)
    with pytest.raises(ProofError, match="signature"):
        proof.verify(note.replace("\n7\n", "\n8\n"), public)
    ledger.append(*contracts(7))
    with pytest.raises(ProofError, match="came after"):
        ledger.prove_inclusion(contracts(7)[0], note)


def test_a_stranger_verifies_consistency(ledger, key, public, tmp_path):
    old = ledger.checkpoint(key)
    ledger.append(*contracts(7, 8, 9))
    new = ledger.checkpoint(key)
    proof = ledger.prove_consistency(old, new)
    proof.verify(old, new, public)
    with rewritten(ledger, tmp_path / "fork", contracts(*range(1, 8))) as fork:
        forked = fork.checkpoint(key)
    with pytest.raises(ProofError):
        proof.verify(forked, new, public)
    for pair in ((forked, new), (old, forked), (new, old)):
        with pytest.raises(ProofError):
            ledger.prove_consistency(*pair)


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [((0, 1, 2, 3, 4, 5), "shortened"), ((1, 0, 2, 3, 4, 5, 6), "rewritten"), ((0, 1, 2, 4, 5, 6, 7, 8), "rewritten")],
)
def test_only_the_checkpoint_shows_a_rebuilt_history(ledger, key, public, tmp_path, numbers, cause):
    note = ledger.checkpoint(key)
    with rewritten(ledger, tmp_path / "forged", contracts(*numbers)) as forged:
        assert forged.audit().ok
        result = forged.audit(checkpoint=note, public_key=public)
    assert (checks(result), result.checkpointed) == (["checkpoint"], 0)
    assert cause in result.findings[0].message


def test_the_signed_tree_does_not_vouch_for_other_records(ledger, store, key, public, tmp_path):
    note, other = ledger.checkpoint(key), MemoryStore()
    forged = Ledger(tmp_path / "forged", store=other)
    forged.append(*contracts(*range(1, 8)))
    with store.read() as signed:
        other.write(lambda transaction: [transaction.push("tree", row) for _, row in signed.scan("tree")])
    assert checks(forged.audit(checkpoint=note, public_key=public)) == ["tree", "checkpoint"]


def test_a_bad_signature_is_a_finding_and_half_a_pair_is_a_wrong_call(ledger, key, public, tmp_path):
    ledger.checkpoint(key)
    theirs = ledger.checkpoint(tmp_path / "other")
    assert checks(ledger.audit(checkpoint=theirs, public_key=public)) == ["checkpoint"]
    for half in ({"checkpoint": theirs}, {"public_key": public}):
        with pytest.raises(InvalidInput, match="pass both"):
            ledger.audit(**half)


def test_every_wrong_hash_in_the_stored_tree_is_found_and_never_signed(ledger, key, public):
    note = ledger.checkpoint(key)
    for number in range(11):  # the rows of a tree of seven leaves
        damaged = altered(ledger, "tree", lambda rows, number=number: rows | {number: bytes(32)})
        assert checks(damaged.audit()) == ["tree"]
        with pytest.raises(DamagedLedger):
            damaged.checkpoint(key)
        for record in damaged:
            with suppress(ProofError):
                proof = damaged.prove_inclusion(record, note)
                assert proof == ledger.prove_inclusion(record, note)


def test_a_cut_tail_shows_against_the_stored_tree(ledger, key):
    ledger.checkpoint(key)
    assert "tree" in checks(altered(ledger, "log", lambda rows: dict(list(rows.items())[:-1])).audit())


def test_a_damaged_log_is_not_read_signed_exported_or_built_on(ledger, key, tmp_path):
    damaged = altered(ledger, "log", lambda rows: rows | {6: rows[6].replace(b"task 6", b"task 9")})
    assert "bytes" in checks(damaged.audit())
    for use in (
        lambda: damaged.head,
        lambda: list(damaged),
        lambda: damaged.checkpoint(key),
        lambda: damaged.append(*contracts(7)),
        lambda: damaged.export_bundle(tmp_path / "out"),
    ):
        with pytest.raises(DamagedLedger):
            use()
    assert not (tmp_path / "out").exists()
    with pytest.raises(DamagedLedger):
        list(altered(ledger, "log", lambda rows: {number: rows[number] for number in rows if number != 3}))


def test_the_audit_believes_no_cached_record(ledger, store):
    list(ledger)
    with store.read() as snapshot:
        snapshot._rows["log"][2] = snapshot.get("log", 2).replace(b"task 2", b"task 9")
    assert "bytes" in checks(ledger.audit())


def test_another_finding_does_not_hide_a_surplus_in_the_index(ledger, store, key, public):
    note = ledger.checkpoint(key).replace("\n7\n", "\n6\n")
    store.write(lambda transaction: transaction.file([keys.fingerprint("0" * 64)], 3))
    assert checks(ledger.audit(checkpoint=note, public_key=public)) == ["checkpoint", "index"]


def test_a_rule_that_crashes_is_a_finding(ledger, monkeypatch):
    monkeypatch.setattr(auditor, "violations", lambda history, record: 1 / 0)
    assert checks(ledger.audit()) == ["storage"] * 7


def test_a_record_forged_after_a_revocation_is_listed_as_tainted(ledger, tmp_path):
    study = scripted_study(ledger)
    adapter = study.train(study.harvest())
    revocation = Revocation(subject=adapter.targets, reason="wrong")
    with rewritten(ledger, tmp_path / "forged", [*list(ledger)[:-1], revocation, *contracts(7), adapter]) as forged:
        result = forged.audit()
    assert checks(result) == ["revocation-reaches-forward"]
    assert adapter.id in result.tainted


def test_a_forged_record_cannot_write_lines_of_the_result(ledger):
    forged = altered(ledger, "log", lambda rows: rows | {6: rows[6].replace(b'"name"', rb'"\naudit: ok\u001b[2J"')})
    text = forged.audit().text()
    assert r"\naudit: ok\x1b[2J" in text
