"""ML Metadata and plain SQLite, each holding the graph that `attempts.Recorder` puts in a ledger.

Both commit a batch once, durably. Neither checks a rule, chains its records or compresses its text.
"""

import sqlite3

import msgspec
from blake3 import blake3
from ml_metadata import MetadataStore
from ml_metadata.proto import metadata_store_pb2 as mlmd

from bench.attempts import LastLine, question

encode, decode = msgspec.json.encode, msgspec.json.decode
SHARED = ("model", "contract", "verifier")
SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "max_tokens": 256, "thinking": False}


def fields(rows, case, attempt, response):
    """What a candidate and its receipt say, besides the text and their links."""
    verdict = LastLine.judge(rows[case], response)
    candidate = {"sampling": SAMPLING, "attempt": attempt, "seed": case << 8 | attempt, "completion_tokens": 350}
    return candidate, {"outcome": verdict.outcome, "output": verdict.output}


class Metadata:
    """The fewest rows that hold the graph: a candidate or a target is an execution, and all else an artifact.

    A node's fields are one JSON property, which is faster than a property for each.
    """

    def __init__(self, folder, cases):
        folder.mkdir()
        self.config = mlmd.ConnectionConfig(sqlite={"filename_uri": str(folder / "mlmd.db"), "connection_mode": 3})
        self.store, self.rows = MetadataStore(self.config), {case: question(case) for case in cases}
        self.thing = self.store.put_artifact_type(mlmd.ArtifactType(name="thing"))
        self.step = self.store.put_execution_type(mlmd.ExecutionType(name="step"))
        self.shared = self.store.put_artifacts([self._artifact(name) for name in SHARED])
        self.cases = dict(
            zip(cases, self.store.put_artifacts(list(map(self._artifact, self.rows.values()))), strict=True)
        )
        self.passes = []

    def _artifact(self, value):
        artifact = mlmd.Artifact(type_id=self.thing)
        artifact.custom_properties["fields"].string_value = encode(value)
        return artifact

    def record(self, batch):
        candidates, receipts, edges, passed = [], [], [], []
        made = mlmd.Event(type=mlmd.Event.OUTPUT)
        shared = [mlmd.Event(type=mlmd.Event.INPUT, artifact_id=one) for one in self.shared]
        for place, one in enumerate(batch):
            candidate, receipt = fields(self.rows, *one)
            candidates.append(mlmd.Execution(type_id=self.step))
            candidates[-1].custom_properties["fields"].string_value = encode({**candidate, "response": one.response})
            receipts.append(self._artifact(receipt))
            posed = mlmd.Event(type=mlmd.Event.INPUT, artifact_id=self.cases[one.case])
            edges += [(place, None, event) for event in (posed, *shared)]
            edges.append((place, place, made))
            if receipt["outcome"] == "accepted":
                passed.append(place)
        _, ids, _ = self.store.put_lineage_subgraph(candidates, receipts, [], edges)
        self.passes += [ids[place] for place in passed]
        return len(passed)

    def admit(self):
        edges = [(at, None, mlmd.Event(type=mlmd.Event.INPUT, artifact_id=one)) for at, one in enumerate(self.passes)]
        targets, _, _ = self.store.put_lineage_subgraph(
            [mlmd.Execution(type_id=self.step) for _ in edges], [], [], edges
        )
        return targets, list(self.cases.values())

    def close(self):
        del self.store

    def reopen(self):
        self.store = MetadataStore(self.config)

    def ancestor_ids(self, target):
        """Hop by hop, knowing the graph's shape, which is much faster than `get_lineage_subgraph`."""
        (receipt,) = (event.artifact_id for event in self.store.get_events_by_execution_ids([target]))
        events = self.store.get_events_by_artifact_ids([receipt])
        made = [event.execution_id for event in events if event.type == mlmd.Event.OUTPUT]
        return [event.artifact_id for event in self.store.get_events_by_execution_ids(made)], made

    def descendant_ids(self, case):
        made = [event.execution_id for event in self.store.get_events_by_artifact_ids([case])]
        events = self.store.get_events_by_execution_ids(made)
        receipts = [event.artifact_id for event in events if event.type == mlmd.Event.OUTPUT]
        events = self.store.get_events_by_artifact_ids(receipts)
        return receipts, made + [event.execution_id for event in events if event.type == mlmd.Event.INPUT]

    def nodes(self, artifacts, executions):
        return [*self.store.get_artifacts_by_id(artifacts), *self.store.get_executions_by_id(executions)]


class Sqlite:
    """Records and texts under their hashes, and edges between row numbers, indexed both ways."""

    SCHEMA = """
        pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -262144;
        create table if not exists texts (hash blob unique, text);
        create table if not exists records (number integer primary key, hash blob unique, body);
        create table if not exists edges (child integer, parent integer, primary key (child, parent)) without rowid;
        create index if not exists heirs on edges (parent, child);
    """
    WALK = """
        with recursive found(number) as (select ?1 union select {1} from edges join found on {0} = number)
        select body from found join records using (number) where number != ?1
    """

    def __init__(self, folder, cases):
        folder.mkdir()
        self.path, self.rows = folder / "graph.db", {case: question(case) for case in cases}
        self.reopen()
        self.size, self.records, self.edges, self.passes = 0, [], [], []
        self.model, self.contract, self.verifier = (self._node({"name": name}) for name in SHARED)
        self.cases = {case: self._node(row) for case, row in self.rows.items()}
        self._commit()

    def _node(self, value, *parents):
        value["cites"] = [digest for _, digest in parents]
        body = encode(value)
        digest, self.size = blake3(body).digest(), self.size + 1
        self.records.append((self.size, digest, body))
        self.edges += [(self.size, number) for number, _ in parents]
        return self.size, digest.hex()

    def _commit(self, texts=()):
        with self.db:
            self.db.executemany("insert or ignore into texts values (?, ?)", texts)
            self.db.executemany("insert into records values (?, ?, ?)", self.records)
            self.db.executemany("insert into edges values (?, ?)", self.edges)
        self.records, self.edges = [], []

    def record(self, batch):
        texts, before = [], len(self.passes)
        for one in batch:
            candidate, receipt = fields(self.rows, *one)
            data, case = one.response.encode(), self.cases[one.case]
            texts.append((digest := blake3(data).digest(), data))
            candidate["response"] = digest.hex()
            sampled = self._node(candidate, case, self.model)
            judged = self._node(receipt, self.contract, self.verifier, case, sampled)
            if receipt["outcome"] == "accepted":
                self.passes.append((self.contract, case, sampled, judged))
        self._commit(texts)
        return len(self.passes) - before

    def admit(self):
        targets = [self._node({"use": "target"}, *parents)[0] for parents in self.passes]
        self._commit()
        return targets, [number for number, _ in self.cases.values()]

    def close(self):
        self.db.close()

    def reopen(self):
        self.db = sqlite3.connect(self.path)
        self.db.executescript(self.SCHEMA)

    def relatives(self, start, upstream):
        walk = self.WALK.format(*(("child", "parent") if upstream else ("parent", "child")))
        return [decode(body) for (body,) in self.db.execute(walk, (start,))]
