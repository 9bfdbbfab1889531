"""What the model rows share. Every side loads the model inside its timing, in the precision that we would choose."""

import importlib
import tempfile
from contextlib import contextmanager

from counterfoil.ledger import Ledger
from counterfoil.pipeline import Study
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.demo import MODEL
from counterfoil.pipeline.local import TransformersSampler
from counterfoil.verifiers import workflow

TASK = workflow.Workflow()
SEED = 20270102
# This sets the engine's thread policy, which must come before torch is imported. The peers run under it too.
with TransformersSampler().open(MODEL):
    importlib.import_module("trl.trainer.sft_trainer")  # No side's time includes an import.


def load_for_peer():
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    from counterfoil.pipeline.local.loading import choose_device, choose_dtype

    logging.disable_progress_bar()
    folder, device = resolve(MODEL).folder, choose_device(None)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=choose_dtype(None, device), device_map=device)
    return AutoTokenizer.from_pretrained(folder, padding_side="left"), model


def chat_of(case):
    problem = TASK.pose(case)
    return [{"role": "system", "content": problem.system}, {"role": "user", "content": problem.prompt}]


@contextmanager
def fresh_ledger(scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Ledger(folder) as ledger:
        yield ledger


def taught_by_oracle(ledger, cases):
    """A study and its targets, made without sampling."""
    study = Study.freeze(ledger, TASK, model=MODEL, harvest=cases, experiment={"own": False, "oracle": True})
    return study, study.harvest()
