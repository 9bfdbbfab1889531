"""What every store promises, against a plain model."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.ledger.errors import InvalidInput, StoreError
from counterfoil.ledger.store.disk import LmdbStore
from counterfoil.ledger.store.memory import MemoryStore

TABLES = ("log", "texts", "tree")
KEYS = (b"a", b"a\0", b"ab", b"b", b"\xff" * 32)
STORES = {"disk": lambda path: LmdbStore(path, readonly=False), "memory": lambda path: MemoryStore()}
pushes = st.lists(st.tuples(st.sampled_from(TABLES), st.binary() | st.just(b"x" * 9000)), max_size=4)
filings = st.lists(st.tuples(st.lists(st.sampled_from(KEYS)), st.integers(0, 5)), max_size=4)


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    with closing(STORES[request.param](tmp_path)) as store:
        yield store


def assert_shows(view, rows, pairs):
    for table in TABLES:
        values = [value for name, value in rows if name == table]
        assert view.size(table) == len(values)
        assert list(view.scan(table)) == list(enumerate(values))
        assert [view.get(table, n) for n in range(-1, len(values) + 1)] == [None, *values, None]
    for key in (*KEYS, b"absent"):
        numbers = sorted(number for filed, number in pairs if filed == key)
        assert view.lookup(key) == [n for n in range(-1, 7) if view.has([key], n)] == numbers
        for below in range(8):
            assert view.last(key, below) == max((n for n in numbers if n < below), default=None)
    for number in range(6):
        assert view.has(KEYS[:2], number) == ({(key, number) for key in KEYS[:2]} <= pairs)
    assert view.gather([*KEYS[:3], b"absent"]) == {number for key, number in pairs if key in KEYS[:3]}
    assert view.most_pairs() >= len(pairs)
    for prefix in (b"", b"aa", b"\xff\xff", *KEYS):
        assert list(view.index(prefix)) == sorted(pair for pair in pairs if pair[0].startswith(prefix))


@pytest.mark.parametrize("kind", STORES)
@settings(max_examples=40)
@given(st.lists(st.tuples(pushes, filings, st.booleans()), max_size=6))
def test_every_snapshot_keeps_showing_its_own_commit(kind, batches):
    with tempfile.TemporaryDirectory() as path, ExitStack() as stack:
        store = stack.enter_context(closing(STORES[kind](Path(path))))
        rows, pairs, seen = [], set(), []
        for pushed, filed, fails in batches:
            after = rows + pushed, pairs | {(key, number) for keys, number in filed for key in keys}

            def change(txn, pushed=pushed, filed=filed, fails=fails, before=(rows, pairs), after=after):
                for table, value in pushed:
                    assert txn.push(table, value) == txn.size(table) - 1
                for keys, number in filed:
                    txn.file(keys, number)
                assert_shows(txn, *after)
                with store.read() as outside:
                    assert_shows(outside, *before)
                if fails:
                    raise FileNotFoundError
                return "done"

            if fails:
                with pytest.raises(FileNotFoundError):
                    store.write(change)
            else:
                assert store.write(change) == "done"
                rows, pairs = after
            seen.append((stack.enter_context(store.read()), rows, pairs))
        for snapshot in seen:
            assert_shows(*snapshot)
        assert store.damage() == []


def test_a_key_with_many_numbers_across_batches(store):
    for start in (1, 0, 0):
        store.write(lambda txn, start=start: [txn.file([b"k", b"z"], n) for n in range(start, 6000, 2)])
    with store.read() as view:
        assert view.lookup(b"k") == list(range(6000))
        assert list(view.index()) == [(key, n) for key in (b"k", b"z") for n in range(6000)]
        assert view.has([b"k", b"z"], 5999)
        assert not view.has([b"k"], 6000)
        assert [view.last(b"k", n) for n in range(6002)] == [None, *range(6000), 5999]
    assert store.damage() == []


def test_a_write_inside_a_write_is_refused(store):
    with pytest.raises(StoreError, match="inside another write"):
        store.write(lambda txn: (txn.push("log", b"x"), store.write(lambda txn: None)))
    assert store.write(lambda txn: txn.push("log", b"y")) == 0


def test_a_closed_store_says_so(store):
    store.close()
    for use in (store.read, lambda: store.write(lambda txn: None)):
        with pytest.raises(StoreError, match="closed"):
            use()


def test_memory_rows_can_leave_gaps():
    store = MemoryStore()
    store.write(lambda txn: (txn.place("log", 2, b"c"), txn.place("log", 10**12, b"z")))
    with pytest.raises(InvalidInput, match="out of order"):
        store.write(lambda txn: txn.place("log", 2, b"again"))
    with store.read() as view:
        assert (view.size("log"), view.get("log", 3)) == (10**12 + 1, None)
        assert list(view.scan("log")) == [(2, b"c"), (10**12, b"z")]
