"""Ray nodes that are killed midway through sampling, and through training."""

import time
from functools import partial

from counterfoil.ledger import Candidate, Ledger, Recipe, Sampling
from counterfoil.pipeline import Study, TransformersSampler
from counterfoil.pipeline.serving import RaySampler, RayTrainer
from support.ray_cluster import NODE, local_cluster
from support.ray_models import noise_task, trains_large_after_a_stall
from support.scripted import ScriptedSampler
from support.tiny_models import write_tiny_model


def attempts(ledger):
    return sorted((one.case, one.attempt, one.retry, one.response or "") for one in ledger.records(Candidate))


def admitted(ledger, targets):
    return [(ledger[one].case, ledger[ledger[one].candidate].attempt, ledger[one].output) for one in targets.admissions]


def test_a_killed_node_changes_no_admission(tmp_path, monkeypatch):
    task, local, rows = noise_task(), TransformersSampler("float32"), [{"n": n} for n in range(204)]
    design = {"model": write_tiny_model(tmp_path / "tiny"), "sampling": Sampling(max_tokens=12), "attempts": 12}
    design |= {"harvest": rows[:200], "sealed": rows[200:]}
    with Ledger(tmp_path / "alone") as alone, Ledger(tmp_path / "ray") as spread, local_cluster(1, 1) as cluster:
        from counterfoil.pipeline.serving.ray_session import RaySession

        collect, replace, answered, lost = RaySession.collect, RaySession._replace, [], []

        def collect_then_kill(session):
            if len(answered) >= 200 and cluster.worker_nodes:
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            answered.extend(replies := collect(session))
            return replies

        def count_and_replace(session, worker):
            lost.append(worker.load)
            replace(session, worker)

        study = Study.freeze(
            spread, task, sampler=RaySampler(local, workers=2, verifiers=1), trainer=RayTrainer(), **design
        )
        with monkeypatch.context() as patch:
            patch.setattr(RaySession, "collect", collect_then_kill)
            patch.setattr(RaySession, "_replace", count_and_replace)
            targets = study.harvest()
        wanted = Study.freeze(alone, task, sampler=local, **design).harvest()
        print(f"\n{len(answered)} attempts, {targets.counts.targets} targets, {lost} requests lost with the node")
        assert sum(lost) > 0
        assert admitted(spread, targets) == admitted(alone, wanted)
        pairs = list(zip(attempts(spread), attempts(alone), strict=True))
        assert all(ours[:3] == theirs[:3] for ours, theirs in pairs)
        # Even in float32, another batch can tip a draw in which two tokens tie to within rounding.
        differing = sum(ours != theirs for ours, theirs in pairs)
        print(f"{differing} responses differ")
        assert differing <= len(pairs) // 500
        # The node that is left trains and evaluates, while the second actor waits for room that never comes.
        study.evaluate(study.train(targets, epochs=1, batch_size=32, lr=1e-2))
        assert spread.audit(verifiers=[task]).ok


def test_a_killed_node_loses_neither_a_running_training_nor_a_finished_one(tmp_path):
    stalled, deadline = tmp_path / "stalled", time.monotonic() + 120
    trainer = RayTrainer(partial(trains_large_after_a_stall, stalled), identify=ScriptedSampler().identify)
    runs = [(Recipe(), seed) for seed in range(5)]
    with local_cluster(0, 1) as cluster, trainer.ahead("base", [], runs, False) as started:
        while not stalled.exists():
            assert time.monotonic() < deadline, "no training started"
            time.sleep(0.1)
        for seeds in [4], range(4):
            (doomed,) = cluster.worker_nodes
            cluster.add_node(num_cpus=1, **NODE)
            cluster.remove_node(doomed, allow_graceful=False)
            for seed in seeds:
                started("base", [], Recipe(), seed=seed, thinking=False, folder=tmp_path / str(seed))
                assert set((tmp_path / str(seed) / "weights").read_bytes()) == {seed}
