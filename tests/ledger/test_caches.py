"""What is remembered for speed is never stale, undone or forged."""

import zlib
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from counterfoil.ledger import (
    Admission,
    Candidate,
    Contract,
    DamagedLedger,
    Ledger,
    Protocol,
    Receipt,
    RuleViolation,
    UnknownRecord,
    codec,
    keys,
)
from counterfoil.ledger.canonical import digest, encode, text_id
from counterfoil.ledger.cases import make_case
from counterfoil.ledger.history import Cache, History
from counterfoil.ledger.rules import violations
from counterfoil.ledger.selection import seal
from counterfoil.ledger.store.disk import LmdbStore
from counterfoil.ledger.store.memory import MemoryStore
from counterfoil.ledger.writer import Writer
from counterfoil.verifiers import Task
from support.breaches import LOG, before, first
from support.forging import NOWHERE, forged, forged_store, in_memory, with_rows_changed
from support.scripted import ScriptedSampler, scripted_study

CASE, TEXTS = make_case('[{"role":"user","content":"Hello"}]', {"a": 1}, {})
ONE, OTHER = Contract(name="one", version="1"), Contract(name="other", version="1")


def checks(ledger):
    return [finding.check for finding in ledger.audit().findings]


def test_a_refused_batch_leaves_nothing_in_the_cache(tmp_path):
    with Ledger(tmp_path) as ledger, Ledger(tmp_path) as rival:
        with pytest.raises(RuleViolation):
            ledger.append(ONE, replace(CASE, fingerprints=()), texts=TEXTS)
        rival.append(OTHER, texts=["takes the first row", "and the second"])
        assert list(ledger) == [OTHER]
        assert ONE not in ledger
        with pytest.raises(UnknownRecord):
            ledger.text(CASE.prompt)
        with pytest.raises(RuleViolation, match="cites a text"):
            ledger.append(CASE)


def test_an_earlier_view_does_not_see_what_was_cached_after_it(tmp_path):
    with Ledger(tmp_path) as ledger, ledger.history() as earlier:
        ledger.append(CASE, texts=TEXTS)
        assert earlier.cache.texts
        assert (earlier.find(CASE.id), earlier.find_text(CASE.prompt)) == (None, None)


def test_the_audit_hashes_a_text_that_the_ledger_has_cached():
    store = MemoryStore()
    ledger = Ledger(NOWHERE, store=store)
    ledger.append(CASE, texts=TEXTS)
    assert ledger.audit().ok
    store._latest._rows["texts"][1] = codec.pack_text('{"a":2}')
    assert ledger.text(CASE.public) == TEXTS[1]
    assert checks(ledger)[0] == "bytes"


def test_the_audit_hashes_a_text_that_nothing_cites():
    store = MemoryStore()
    Ledger(NOWHERE, store=store).append(CASE, texts=[*TEXTS, "left over"])
    assert checks(Ledger(NOWHERE, store=store)) == []
    assert checks(with_rows_changed(store, "texts", lambda rows: rows.update({2: codec.pack_text("x")}))) == ["bytes"]


@pytest.mark.parametrize("key", [keys.kind("receipt"), keys.record(CASE.id), b"unknown"])
def test_a_surplus_pair_in_the_index_on_disk_is_found(key, tmp_path):
    store = LmdbStore(tmp_path, readonly=False)
    with Ledger(tmp_path, store=store) as ledger:
        ledger.append(CASE, ONE, texts=TEXTS)
        store.write(lambda transaction: transaction.file([keys.kind("case")], 0))  # stored twice, but one pair
        assert checks(ledger) == []
        store.write(lambda transaction: transaction.file([key], 1))
        assert checks(ledger) == ["index"]


def test_a_record_that_was_checked_before_it_was_added_is_checked_anew():
    candidate = first(Candidate)

    def change(transaction):
        writer = Writer(transaction, Cache())
        assert violations(writer.history, candidate) == []
        writer.put(candidate, encode(candidate))
        return {violation.rule.name for violation in violations(writer.history, candidate)}

    assert "frozen-selector" in forged_store(before(candidate)).write(change)


def test_the_selection_is_read_again_after_a_new_receipt():
    admission = first(Admission, selector="self", use="target")
    receipt = next(one for one in LOG if one.id == admission.receipt)
    ledger = forged(before(receipt))
    rival = next(one for one in ledger.records(Receipt) if one.case == admission.case)
    with pytest.raises(RuleViolation, match="takes nothing"):
        ledger.check(replace(admission, candidate=rival.candidate, receipt=rival.id))
    ledger._put([receipt], [])
    ledger.append(admission)


def test_a_harvest_is_sealed_again_after_each_kind_of_record_that_bears_on_it():
    protocol, ledger = first(Protocol), forged(before(first(Candidate)))
    for record in LOG[len(ledger) :]:
        ledger._put([record], [])
        if record.kind != "admission":
            with ledger.history() as history:
                unremembered = History(history.snapshot, Cache())
                selector = next(one for one in protocol.selectors if one.method == "model")
                assert seal(history, protocol, selector) == seal(unremembered, protocol, selector)


def test_a_record_with_a_list_that_changes_later_is_not_given_a_stale_id():
    case = replace(CASE, fingerprints=list(CASE.fingerprints))
    in_memory().append(case, texts=TEXTS)
    case.fingerprints.append(CASE.prompt)
    assert case.id == digest(encode(case)) != CASE.id


def test_a_value_in_use_outlasts_those_that_pass_through():
    computed = []
    with in_memory().history() as history:
        for passing in range(1000):
            history.memo(("members", "in use"), lambda: computed.append(1))
            history.memo(("members", passing), list)
        assert len(computed) == 1
        assert len(history.cache.derived["members"]) < 100


@settings(max_examples=200)
@given(st.sets(st.integers(0, 60) | st.integers(900, 1100)), st.integers(2, 12))
def test_a_spread_has_both_ends_and_all_of_a_short_list(filed, wanted):
    store = MemoryStore()
    store.write(lambda transaction: [transaction.file([b"key"], position) for position in filed])
    seen = sorted(position for position in filed if position < 1000)
    with store.read() as snapshot:
        found = History(snapshot, Cache(), 1000).spread(b"key", wanted)
    assert found == sorted(set(found) & set(seen))
    assert found == seen if len(seen) <= wanted else (found[0], found[-1]) == (seen[0], seen[-1])
    assert len(found) <= wanted


def test_a_spread_is_even():
    store = MemoryStore()
    store.write(lambda transaction: [transaction.file([b"key"], position) for position in range(500, 601)])
    with store.read() as snapshot:
        assert History(snapshot, Cache(), 1000).spread(b"key", 5) == [500, 525, 550, 575, 600]


@pytest.mark.parametrize("all_pass", [False, True], ids=["one wave for each attempt", "one target for each attempt"])
def test_the_reads_of_a_harvest_grow_no_faster_than_its_attempts(all_pass, monkeypatch):
    task = Task("any", version="1", prompt="Add {a} and {b}.", parse=int, verify=lambda case, n: case["all"] or not n)
    read, at = [], History.at
    monkeypatch.setattr(History, "at", lambda *arguments: read.append(1) or at(*arguments))

    def reads(attempts):
        read.clear()
        countdown = count(attempts - 1, -1)
        sampler = ScriptedSampler(lambda *_: str(next(countdown)))
        settings = {"attempts": attempts, "keep": attempts if all_pass else 1, "sampler": sampler}
        targets = scripted_study(in_memory(), task, harvest=[{"a": 1, "b": 2, "all": all_pass}], **settings).harvest()
        assert (targets.counts.requests, targets.counts.targets) == (attempts, settings["keep"])
        return len(read)

    assert reads(200) < 4.5 * reads(50)


def test_texts_are_zlib_streams_both_ways():
    text = "the same few words, " * 100
    assert zlib.decompress(codec.pack_text(text)[1:]).decode() == text
    assert codec.unpack_text(b"\1" + zlib.compress(text.encode(), 9)) == text


def test_a_damaged_stream_is_an_error_or_has_another_hash():
    text = " ".join(map(str, range(300)))
    packed = codec.pack_text(text)
    for place in range(1, len(packed)):
        for damaged in (packed[:place], packed[:place] + bytes([packed[place] ^ 16]) + packed[place + 1 :]):
            try:
                assert text_id(codec.unpack_text(damaged)) != text_id(text) or place >= len(packed) - 6
            except DamagedLedger:
                continue
