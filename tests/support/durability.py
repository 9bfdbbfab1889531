"""Crashes, full disks, rival writers and damaged files. Each function asserts, and returns its counts."""

import itertools
import json
import multiprocessing
import random
import resource
import shutil
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pytest
from click.testing import CliRunner

from counterfoil.ledger import Contract, DamagedLedger, Ledger, StoreError, codec
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.store.disk import LmdbStore
from counterfoil.pipeline.cli import main
from support.processes import Child, Died, in_child

BATCH = 5


def batch_text(name):
    draw = random.Random(name)
    return draw.randbytes(draw.choice([30, 700, 20_000])).hex()


def append_batch(ledger, name):
    text = batch_text(name)
    records = [Contract(name=name, version=str(n), schema=text_id(text)) for n in range(BATCH)]
    ledger.append(*records, texts=[text])


def whole_batches(ledger):
    """The name of every batch in the ledger. Each must be complete and unbroken."""
    records = ledger.records(Contract)
    names = [record.name for record in records[::BATCH]]
    assert [(r.name, r.version) for r in records] == [(name, str(n)) for name in names for n in range(BATCH)]
    assert all(ledger.text(record.schema) == batch_text(record.name) for record in records[::BATCH])
    return set(names)


def assert_sound(path, acknowledged):
    with Ledger(path, readonly=True) as ledger:
        audit = ledger.audit()
        assert audit.ok, audit
        assert set(acknowledged) <= whole_batches(ledger)
        return len(ledger)


class Appender:
    """A process that appends batches until it is killed, and reports each once `append` has returned."""

    def __init__(self, path, label):
        self._acks, sender = multiprocessing.Pipe(duplex=False)
        self._child = Child(self._append, path, label, sender)
        sender.close()

    @staticmethod
    def _append(path, label, sender):
        with Ledger(path) as ledger:
            for number in itertools.count():
                append_batch(ledger, f"{label}-{number}")
                sender.send(f"{label}-{number}")

    def next(self):
        assert self._acks.poll(60), "the writer is stuck"
        try:
            return self._acks.recv()
        except EOFError:
            self._child.result()
            raise

    def drain(self):
        """Wait for one more batch, and return all that have been reported."""
        names = [self.next()]
        while self._acks.poll():
            names.append(self.next())
        return names

    def kill(self):
        self._child.kill()
        names = []
        with self._acks, suppress(EOFError):
            while True:
                names.append(self._acks.recv())
        return names


def kill_writers(path, rounds, draw):
    """Two writers take turns, so each kill may leave a lock held under a live rival."""
    acknowledged, writers = [], [Appender(path, "first")]
    try:
        for number in range(rounds):
            writers.append(Appender(path, f"round{number}"))
            acknowledged += [writer.next() for writer in writers]
            time.sleep(draw.uniform(0, 0.01))
            acknowledged += writers.pop(draw.randrange(2)).kill()
            if number % 10 == 9:  # and sometimes nobody survives
                acknowledged += writers.pop().kill()
                assert_sound(path, acknowledged)
                writers.append(Appender(path, f"after{number}"))
    finally:
        for writer in writers:
            acknowledged += writer.kill()
    return {"rounds": rounds, "acknowledged": len(acknowledged), "records": assert_sound(path, acknowledged)}


@contextmanager
def file_size_limit(path, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((path / "data.mdb").stat().st_size + room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def ballast(path, room):
    """Take all but `room` bytes of the disk, which had better be a tiny one."""
    (path / "ballast").write_bytes(bytes(shutil.disk_usage(path).free - room))
    try:
        yield
    finally:
        (path / "ballast").unlink()


def fill_disk(path, rounds, draw, squeeze):
    def fill():
        acknowledged = []
        with Ledger(path) as ledger:
            for number in range(rounds):
                with squeeze(path, draw.randrange(60_000)):
                    with pytest.raises(StoreError, match="disk is full"):  # noqa: PT012
                        for name in (f"round{number}-{n}" for n in range(1000)):
                            append_batch(ledger, name)
                            acknowledged.append(name)
                    assert whole_batches(ledger) == set(acknowledged)
                    in_child(assert_sound, path, acknowledged)
                append_batch(ledger, name)
                acknowledged.append(name)
        return acknowledged

    return {"rounds": rounds, "records": assert_sound(path, in_child(fill))}


def write_together(path, batches):
    """Four writers and two readers. Make `environment.HEADROOM` small to have the map grow often."""

    def write(label):
        with Ledger(path) as ledger:
            for number in range(batches):
                append_batch(ledger, f"{label}-{number}")
        return [f"{label}-{number}" for number in range(batches)]

    def read():
        seen, reads = set(), 0
        with Ledger(path, readonly=True) as ledger:
            while len(seen) < 4 * batches:
                earlier, seen, reads = seen, whole_batches(ledger), reads + 1
                assert earlier <= seen
                assert (audit := ledger.audit()).ok, audit
        return reads

    Ledger(path).close()
    children = [Child(write, f"writer{n}") for n in range(4)] + [Child(read) for _ in range(2)]
    try:
        acknowledged = [name for _ in range(4) for name in children.pop(0).result(600)]
        reads = sum(children.pop().result(600) for _ in range(2))
    finally:
        for child in children:
            child.kill()
    assert assert_sound(path, acknowledged) == 4 * batches * BATCH
    return {"records": 4 * batches * BATCH, "reads": reads, "bytes": (path / "data.mdb").stat().st_size}


def network_writers(here, there, reads):
    """`here` and `there` are one folder on a network file system, as two nodes see it."""
    acknowledged = []
    for number, (first, second) in enumerate([(here, there), (there, here)] * 2):
        writer = Appender(first, f"node{number}")
        try:
            acknowledged.append(writer.next())
            with pytest.raises(StoreError, match="one writer at a time"):
                Ledger(second)
            with Ledger(second, readonly=True) as watcher:
                for _ in range(reads):
                    acknowledged += writer.drain()
                    assert set(acknowledged) <= whole_batches(watcher)
            assert_sound(second, acknowledged)
        finally:
            acknowledged += writer.kill()
    return {"records": assert_sound(here, acknowledged)}


def _damaged_copies(path, rounds, damage):
    sound, copy = (path / "data.mdb").read_bytes(), path.with_name(path.name + "-damaged")
    shutil.copytree(path, copy, dirs_exist_ok=True)
    for number in range(rounds):
        data = bytearray(sound)
        what = damage(number, data)
        (copy / "data.mdb").write_bytes(data)
        yield copy, what


def _flip(data, at, draw):
    data[at] ^= 1 << (bit := draw.randrange(8))
    return f"bit {bit} of byte {at}"


def _structural_byte(data, draw):
    """A byte of a page's header, or of the start of one of its nodes, where a flip can crash LMDB."""
    page = draw.randrange(0, len(data), resource.getpagesize())
    lower = int.from_bytes(data[page + 12 : page + 14], "little")
    if draw.random() < 0.3 or not 16 < lower < resource.getpagesize():
        return page + draw.randrange(20)
    slot = page + draw.randrange(16, lower) // 2 * 2
    return min(page + int.from_bytes(data[slot : slot + 2], "little") + draw.randrange(40), len(data) - 1)


def flip_structure(path, rounds, draw):
    """Whatever passes `damage()` must be safe to read in full and to write to."""

    def use(copy):
        with suppress(DamagedLedger), closing(LmdbStore(copy, readonly=False)) as store:
            if store.damage():
                return "finding"
            with store.read() as view:
                for table in ("log", "texts", "tree"):
                    assert all(view.get(table, number) == row for number, row in view.scan(table))
                pairs = list(view.index())
                assert all(view.has([key], number) for key, number in pairs)
                assert [(key, n) for key in dict(pairs) for n in view.lookup(key)] == pairs
            store.write(lambda txn: txn.file(dict(pairs), txn.push("log", bytes(9000))))
            return "passed"
        return "finding"

    outcomes = Counter()
    for copy, what in _damaged_copies(path, rounds, lambda _, d: _flip(d, _structural_byte(d, draw), draw)):
        try:
            outcomes[Child(use, copy).result(20)] += 1
        except AssertionError as failure:
            raise AssertionError(f"after flipping {what}") from failure
    return dict(outcomes)


def flip_and_truncate(path, rounds, draw):
    """The audit reports a finding or the content is unchanged, and no read gives a wrong record or text."""

    def damage(number, data):
        if number % 5 == 4:
            del data[draw.randrange(len(data)) :]
            return f"a cut to {len(data)} bytes"
        return _flip(data, draw.randrange(len(data)) if number % 2 else _structural_byte(data, draw), draw)

    def judge(copy):
        if has_findings(copy):
            return "finding"
        with Ledger(copy, readonly=True) as ledger:
            assert content(ledger) == expected
        return "unchanged"

    def read_without_auditing(copy):
        with suppress(StoreError), Ledger(copy, readonly=True) as ledger:
            assert len(ledger) == len(records)
            for record in records:
                with suppress(StoreError, LookupError):
                    assert ledger[record.id] == record
            for name, text in texts.items():
                with suppress(StoreError, LookupError):
                    assert ledger.text(name) == text
            assert list(ledger) == records

    with Ledger(path, readonly=True) as ledger:
        expected = _, records, texts = content(ledger)
    outcomes = Counter()
    for copy, what in _damaged_copies(path, rounds, damage):
        try:
            outcomes[in_child(judge, copy)] += 1
            try:
                in_child(read_without_auditing, copy)
            except Died:  # only the audit checks pages before LMDB reads them
                outcomes["crashed a read that skipped the audit"] += 1
        except AssertionError as failure:
            raise AssertionError(f"after {what}") from failure
    return dict(outcomes)


def content(ledger):
    with ledger.history() as history:
        texts = [codec.unpack_text(packed) for _, packed in history.snapshot.scan("texts")]
    return ledger.head, list(ledger), {text_id(text): text for text in texts}


def has_findings(path):
    """What `counterfoil audit` says."""
    run = CliRunner().invoke(main, ["audit", str(path), "--json"], catch_exceptions=False)
    report = json.loads(run.stdout)
    assert run.exit_code == bool(report["findings"]) == (not report["ok"]), run.output
    return not report["ok"]


def unshared_locks(here, there):
    """Where a lock does not reach the other node, the writer that came second displaces the first."""
    opened, displaced = multiprocessing.Event(), multiprocessing.Event()

    def first():
        with Ledger(here) as ledger:
            append_batch(ledger, "first")
            opened.set()
            assert displaced.wait(60)
            with pytest.raises(StoreError, match="Another node opened"):
                append_batch(ledger, "refused")

    child = Child(first)
    assert opened.wait(60)
    with Ledger(there) as ledger:
        displaced.set()
        child.result()
        append_batch(ledger, "second")
        assert whole_batches(ledger) == {"first", "second"}
    return {"records": assert_sound(here, ["first", "second"])}
