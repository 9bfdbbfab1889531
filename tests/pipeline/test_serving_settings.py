"""The sampler table, and the hooks by which a study shares a GPU."""

import tomllib

import msgspec
import pytest

from counterfoil.ledger import InvalidInput, Ledger
from counterfoil.pipeline import Experiment
from counterfoil.pipeline.backends import SamplerSettings, backends
from counterfoil.pipeline.serving import OpenAISampler, RaySampler, Router, VllmSampler
from support.scripted import ScriptedSampler, ScriptedTrainer, scripted_study


def decode(text):
    return backends(msgspec.convert(tomllib.loads(text), SamplerSettings))


def test_a_cluster_with_a_hosted_teacher():
    made = decode("""
        kind = "ray"
        workers = 4
        patience = 60
        resources = { num_gpus = 1 }
        worker = { kind = "vllm", options = { max_model_len = 8192 } }
        models.big = { kind = "openai", url = "http://127.0.0.1:1/v1", declared = true }
    """)
    worker = VllmSampler(options={"max_model_len": 8192})
    cluster = RaySampler(worker, workers=4, resources={"num_gpus": 1}, patience=60)
    assert made["sampler"] == Router(cluster, {"big": OpenAISampler("http://127.0.0.1:1/v1", declared=True)})
    assert (made["trainer"].resources, made["trainer"].patience) == ({"num_gpus": 1}, 60)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('kind = "vllm"\nurl = "x"', msgspec.ValidationError, "unknown field `url`"),
        ('kind = "openai"', msgspec.ValidationError, "missing required field `url`"),
        ('kind = "openai"\nurl = "http://127.0.0.1:1"\nconcurrency = 0', InvalidInput, "`concurrency` must be"),
        ('kind = "openai"\nurl = "http://127.0.0.1:1"\ntimeout = nan', InvalidInput, "`timeout` must be"),
        ('kind = "ray"\nverifiers = -1', InvalidInput, "`verifiers` must be"),
    ],
)
def test_a_wrong_table_is_refused(text, error, message):
    with pytest.raises(error, match=message):
        decode(text)


def test_one_gpu_is_handed_from_model_to_model_and_to_the_trainer(tmp_path):
    holders, turns = set(), []

    class Holding(ScriptedSampler):
        def open(self, name, adapter=None):
            holders.add(self)
            turns.append((name, len(holders)))
            return super().open(name, adapter)

        def release(self):
            holders.discard(self)

    def trainer(*arguments, **keywords):
        turns.append(("training", len(holders) + 1))
        return ScriptedTrainer()(*arguments, **keywords)

    with Ledger(tmp_path) as ledger:
        sampler = Router(Holding(), {"teacher@v1": Holding()})
        scripted_study(ledger, sampler=sampler, trainer=trainer, experiment=Experiment(teacher="teacher")).run()
    assert turns == [(user, 1) for user in ("base", "training", "teacher", "training", "base", "base", "base")]
    assert {name for name, *_ in sampler.default.answered} == {"base"}
