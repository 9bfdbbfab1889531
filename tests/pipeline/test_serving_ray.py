"""A scripted study on two Ray nodes."""

import json
import os
from functools import partial

import pytest

from counterfoil.ledger import Adapter, Candidate, InvalidInput, Ledger, Receipt, Recipe, Report, TargetSet
from counterfoil.pipeline import Experiment, SamplerError
from counterfoil.pipeline.serving import RaySampler, RayTrainer, Router
from support.ray_cluster import local_cluster
from support.ray_models import (
    DiesOnce,
    EngineDiesOnce,
    EngineExitsOnce,
    Refuses,
    SignsIn,
    adding_with_pid,
    identify_by_process,
    trains_after_a_death,
    trains_in_company,
    trains_only_seed_zero,
)
from support.scripted import ScriptedSampler, ScriptedTrainer, scripted_study, sums

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(1, 1) as cluster:
        yield cluster


def attempts(ledger):
    return sorted((one.case, one.sampling.temperature, one.attempt, one.response) for one in ledger.records(Candidate))


def test_a_lost_worker_changes_nothing_on_record(tmp_path):
    task, design = adding_with_pid(), {"harvest": sums(0, 24), "experiment": Experiment(seeds=(0, 1))}
    sampler = RaySampler(DiesOnce(tmp_path / "died"), workers=2, verifiers=1)
    trainer = RayTrainer(partial(trains_in_company, tmp_path), identify=sampler.identify)
    with Ledger(tmp_path / "alone") as alone, Ledger(tmp_path / "ray") as spread:
        scripted_study(alone, task, **design).run()
        scripted_study(spread, task, sampler=sampler, trainer=trainer, **design).run()
        assert (tmp_path / "died").exists()
        assert attempts(spread) == attempts(alone)
        assert spread.records(TargetSet)[0].counts == alone.records(TargetSet)[0].counts
        assert [one.files for one in spread.records(Adapter)] == [one.files for one in alone.records(Adapter)]
        assert len(spread.records(Report)) == 1
        judged_by = {spread.text(one.evidence) for one in spread.records(Receipt) if one.outcome == "accepted"}
        assert judged_by
        assert str(os.getpid()) not in judged_by
        assert spread.audit(verifiers=[task]).ok


@pytest.mark.parametrize("engine", [EngineDiesOnce, EngineExitsOnce])
def test_an_engine_that_dies_inside_its_actor_costs_a_retry(tmp_path, engine):
    with Ledger(tmp_path / "alone") as alone, Ledger(tmp_path / "ray") as spread:
        scripted_study(alone).harvest()
        scripted_study(spread, sampler=RaySampler(engine(tmp_path / "died"))).harvest()
        assert (tmp_path / "died").exists()
        assert attempts(spread) == attempts(alone)


def test_one_actor_proves_and_samples_every_arm_and_then_leaves(tmp_path):
    with Ledger(tmp_path / "alone") as alone, Ledger(tmp_path / "ray") as spread:
        studies = [scripted_study(ledger) for ledger in (alone, spread)]
        adapter, _ = (study.train(study.harvest()) for study in studies)
        on_ray = scripted_study(spread, sampler=Router(RaySampler(SignsIn(tmp_path)), {}))
        assert on_ray.evaluate(adapter).compare() == studies[0].evaluate(adapter).compare()
        assert attempts(spread) == attempts(alone)
    (opened,) = tmp_path.glob("*.opened")
    assert opened.with_suffix(".released").exists()
    # Each of the two nodes has one CPU, so this would wait for an actor that had stayed.
    with RaySampler(ScriptedSampler()).open("base"), RaySampler(ScriptedSampler(), patience=60).open("base"):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "finds other files than the driver"), ({"resources": {"num_gpus": 1}}, "no Ray node has had .*num_gpus")],
)
def test_training_stops_for_other_weights_and_for_resources_that_no_node_has(tmp_path, settings, message):
    trainer = RayTrainer(identify=identify_by_process, patience=0.2, **settings)
    with pytest.raises(SamplerError, match=message):
        trainer("base", [], Recipe(), seed=0, thinking=False, folder=tmp_path / "adapter")


def trained_seed(trainer, seed, folder):
    trainer("base", [], Recipe(), seed=seed, thinking=False, folder=folder / str(seed))
    return json.loads((folder / str(seed) / "adapter.json").read_text())["seed"]


def test_a_lost_training_is_run_again(tmp_path):
    trainer = RayTrainer(partial(trains_after_a_death, tmp_path / "died"), identify=ScriptedSampler().identify)
    assert trained_seed(trainer, 7, tmp_path) == 7
    assert (tmp_path / "died").exists()


def test_finished_trainings_make_room_for_the_one_that_is_waited_for(tmp_path):
    trainer = RayTrainer(ScriptedTrainer(), identify=ScriptedSampler().identify)
    with trainer.ahead("base", [], [(Recipe(), seed) for seed in range(3)], False) as started:
        assert [trained_seed(started, seed, tmp_path) for seed in (2, 0, 1)] == [2, 0, 1]


def test_trainings_that_are_given_up_leave_the_cluster(tmp_path):
    trainer = RayTrainer(trains_only_seed_zero, identify=ScriptedSampler().identify)
    with trainer.ahead("base", [], [(Recipe(), 0), (Recipe(), 1)], False) as started:
        assert trained_seed(started, 0, tmp_path) == 0
    # Each of the two nodes has one CPU, so this would wait for a training that had stayed.
    sampler = partial(RaySampler, SignsIn(tmp_path), patience=60)
    with sampler().open("base"), sampler().open("base"):
        assert len(list(tmp_path.glob("*.opened"))) == 2


def test_a_workers_refusal_reaches_the_driver_as_it_was_raised():
    with pytest.raises(InvalidInput, match=r"^no such device$"):
        RaySampler(Refuses()).prove("base", None)


def test_resources_that_no_node_has_end_in_an_error():
    with pytest.raises(SamplerError, match=r"no Ray worker with .*num_gpus.* was ready"):
        RaySampler(ScriptedSampler(), resources={"num_gpus": 1}, patience=0.2).prove("base", None)
