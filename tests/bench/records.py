"""The rows `append`, `lineage` and `audit`. An attempt is a candidate, its 1.4 KB response and its receipt."""

import random
import shutil
from contextlib import closing
from functools import partial

import lmdb
from blake3 import blake3
from isal import isal_zlib

from bench.attempts import PER_CASE, Recorder, batches
from bench.peer_stores import Metadata, Sqlite
from bench.race import Race, timed
from counterfoil.ledger import Ledger

SIZES, SEED = (2_000, 40_000), 2027
QUERIES = 1000


def cases_for(attempts):
    return range(attempts // PER_CASE)


def filled(kind, folder, attempts):
    """A closed store with a target for each case, and the ids of its targets and of its cases."""
    with closing(kind(folder, cases_for(attempts))) as store:
        for batch in batches(cases_for(attempts), SEED):
            store.record(batch)
        return store, store.admit()


def append(scratch):
    """Timed: building the records from plain values, hashing, running the verifier, and the synced commits.

    Not timed: making the store and recording its cases.
    """

    def side(kind, cases, work):
        with closing(kind(scratch / "store", cases)) as store:
            seconds, passed = timed(lambda: sum(map(store.record, work)))
        shutil.rmtree(scratch / "store")
        assert passed == len(cases)
        return seconds

    for attempts in SIZES:
        cases = cases_for(attempts)
        work = list(batches(cases, SEED))
        ours, metadata, sqlite = (partial(side, kind, cases, work) for kind in (Recorder, Metadata, Sqlite))
        yield Race(
            "append",
            f"{attempts:,} attempts",
            attempts,
            "attempts",
            ours,
            {"ML Metadata": metadata},
            {"SQLite": sqlite},
        )


def _ask(query, ids, places, expected):
    seconds, found = timed(lambda: {len(query(ids[place])) for place in places})
    assert found == {expected}
    return seconds


def _ask_ledger(folder, upstream, *questions):
    with Ledger(folder, readonly=True) as ledger:
        return _ask(ledger.lineage if upstream else ledger.impact, *questions)


def _ask_peer(store, query, *questions):
    store.reopen()
    with closing(store):
        return _ask(query, *questions)


def _lineage_race(folder, attempts, stores, upstream):
    (_, ours), (metadata, theirs), (sqlite, rows) = ((store, ids[not upstream]) for store, ids in stores)
    places = random.Random(SEED).sample(range(len(ours)), min(QUERIES, len(ours)))
    # A target's candidate, receipt, case, model, contract and verifier; a case's attempts and its target.
    size = 6 if upstream else 2 * PER_CASE + 1
    hops = metadata.ancestor_ids if upstream else metadata.descendant_ids

    def peer(store, ids, query):
        return partial(_ask_peer, store, query, ids, places, size)

    return Race(
        "lineage",
        f"{'ancestors of a target' if upstream else 'descendants of a case'}, {attempts:,} attempts",
        len(places),
        "queries",
        partial(_ask_ledger, folder, upstream, ours, places, size + (not upstream)),  # a case is in a partition too
        {"ML Metadata": peer(metadata, theirs, lambda one: metadata.nodes(*hops(one)))},
        {
            "ML Metadata, ids alone": peer(metadata, theirs, lambda one: [n for ids in hops(one) for n in ids]),
            "SQLite": peer(sqlite, rows, partial(sqlite.relatives, upstream=upstream)),
        },
    )


def lineage(scratch):
    """Each side opens its store anew, untimed, then is asked once about each of many ids and returns whole records.

    So only the system's page cache is warm, and only what all the answers share is ever read twice.
    """
    for attempts in SIZES:
        folders = {kind: scratch / f"{kind.__name__}-{attempts}" for kind in (Recorder, Metadata, Sqlite)}
        stores = [filled(kind, folder, attempts) for kind, folder in folders.items()]
        for upstream in (True, False):
            yield _lineage_race(folders[Recorder], attempts, stores, upstream)


def rehash(folder):
    """Straight from LMDB, without a copy: hash each record, and inflate and hash each text. Returns the records."""
    with lmdb.open(str(folder), readonly=True, lock=False, max_dbs=4, lib_version=0) as env:
        log, texts = env.open_db(b"log"), env.open_db(b"texts")
        with env.begin(buffers=True) as txn:
            for packed in txn.cursor(texts).iternext(keys=False):
                blake3(isal_zlib.decompress(packed[1:]) if packed[0] else packed[1:]).digest()
            return len([blake3(entry[32:]).digest() for entry in txn.cursor(log).iternext(keys=False)])


def audit(scratch):
    """Timed on both sides: opening, and one pass. Ours also checks pages, chain, index and every rule."""

    def full_audit(folder):
        with Ledger(folder, readonly=True) as ledger:
            result = ledger.audit()
        assert result.ok
        return result.records

    def side(work, folder, records):
        seconds, read = timed(work, folder)
        assert read == records
        return seconds

    for attempts in SIZES:
        folder = scratch / str(attempts)
        filled(Recorder, folder, attempts)
        records = 2 * attempts + 2 * len(cases_for(attempts)) + 5
        ours, alone = (partial(side, work, folder, records) for work in (full_audit, rehash))
        yield Race("audit", f"{attempts:,} attempts", records, "records", ours, {"rehashing alone": alone}, rounds=5)
