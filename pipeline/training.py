"""Training: read a sealed target set from the ledger, hand it to a trainer, and record what came out."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from counterfoil.ledger import (
    Adapter,
    Candidate,
    Case,
    InvalidInput,
    Model,
    Opening,
    Receipt,
    Recipe,
    TargetSet,
    records,
)
from counterfoil.ledger.adapters import describe_files, shelve
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.cases import as_text
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import cumulative
from counterfoil.ledger.release import checkpoints
from counterfoil.ledger.views.card import write_cards
from counterfoil.pipeline.frozen import Frozen
from counterfoil.pipeline.objective import Admitted, examples_for
from counterfoil.pipeline.sampler import release
from counterfoil.pipeline.trainer import Example, Trainer

_CHECKPOINT_FILE = re.compile(r"step-(?P<step>[1-9][0-9]*)\.(?P<name>.+)")


def examples_of(history: History, targets: TargetSet, recipe: Recipe) -> list[Example]:
    """What the recipient is taught: the frozen prompt, and the response as it should give it."""
    protocol = history.get(records.Protocol, targets.protocol)
    thinks = protocol.serving.thinking
    admitted = []
    for admission in cumulative(history, targets.id):
        candidate = history.get(Candidate, admission.candidate)
        source = history[candidate.model]
        root = source.base if isinstance(source, Adapter) else source.id
        served_alike = (root, candidate.sampling.thinking, candidate.feedback) == (protocol.recipient, thinks, None)
        example = Example(
            prompt=history.text(candidate.prompt),
            response=history.text(admission.output),
            reasoning=history.text(candidate.reasoning) if thinks and candidate.reasoning else None,
            served=candidate.served if served_alike else None,
        )
        stratum, label = history.get(Case, admission.case).stratum, history.get(Receipt, admission.receipt).label
        admitted.append(Admitted(example, admission.case, stratum, label, admission.use == "negative"))
    return examples_for(recipe, admitted)


def trained_before(history: History, targets: TargetSet, recipe: Recipe, seed: int) -> Adapter | None:
    made = [one for one in history.citing(targets.id, Adapter) if (one.recipe, one.seed) == (recipe, seed)]
    return next((one for one in reversed(made) if not one.imported), None)


def _allowed(study: Frozen, targets: TargetSet, recipe: Recipe, seed: int) -> Adapter:
    """The adapter to come, if the rules would let it be recorded."""
    base, blank = study.protocol.recipient, records.File("planned", text_id(""), text_id(""))
    planned = Adapter(base=base, targets=targets.id, recipe=recipe, seed=seed, steps=1, files=(blank,))
    study.ledger.check(planned)
    return planned


def train_all(study: Frozen, trainer: Trainer, targets: TargetSet, runs: Sequence[tuple[Recipe, int]]) -> list[Adapter]:
    """Adapters are recorded in the order of `runs`, even by a trainer that can start them all `ahead`."""
    groups = groupby(runs, lambda run: (run[0].share, run[0].objective))
    return [adapter for _, alike in groups for adapter in _train_on_same_examples(study, trainer, targets, [*alike])]


def _train_on_same_examples(
    study: Frozen, trainer: Trainer, targets: TargetSet, runs: Sequence[tuple[Recipe, int]]
) -> list[Adapter]:
    _allowed(study, targets, *runs[0])
    with study.ledger.history() as history:
        fresh = [run for run in runs if not trained_before(history, targets, *run)]
    if not (len(fresh) > 1 and hasattr(trainer, "ahead")):
        return [_train(study, trainer, targets, *run) for run in runs]
    with study.ledger.history() as history:
        examples = examples_of(history, targets, fresh[0][0])
    name = study.roster.name_of(study.ledger.get(Model, study.protocol.recipient))
    release(study.roster.sampler)
    with trainer.ahead(name, examples, fresh, study.protocol.serving.thinking) as started:
        return [_train(study, started if run in fresh else trainer, targets, *run) for run in runs]


def _sort_checkpoints(folder: Path, steps: int, recipe: Recipe) -> dict[int, Path]:
    """Move each earlier checkpoint's files to a folder of its own. Gives every folder by step, the final one last."""
    folders = {}
    for path in list(folder.iterdir()):
        if found := _CHECKPOINT_FILE.fullmatch(path.name):
            home = folders[int(found["step"])] = folder.with_name(found["step"])
            home.mkdir(exist_ok=True)
            path.rename(home / found["name"])
    folders[steps] = folder
    if len(folders) != (recipe.checkpoints or 1):
        raise InvalidInput(
            f"the recipe saves {recipe.checkpoints or 1} checkpoints, and the trainer wrote {len(folders)}; "
            "it must save each earlier one's files as step-N.NAME"
        )
    return dict(sorted(folders.items()))


def _train(study: Frozen, trainer: Trainer, targets: TargetSet, recipe: Recipe, seed: int) -> Adapter:
    """Gives the final adapter. Any earlier checkpoints are recorded with it."""
    ledger, base = study.ledger, study.protocol.recipient
    planned = _allowed(study, targets, recipe, seed)
    with ledger.history() as history:
        earlier = trained_before(history, targets, recipe, seed)
        saved = checkpoints(history, targets, recipe, seed) if recipe.checkpoints else []
        met = (one for adapter in filter(None, (earlier, *saved)) for one in history.citing(adapter.id, Opening))
        if earlier and any(opening.role == "sealed" for opening in met):
            # Another run could give other weights, and those could never take this one's place in the opening.
            return earlier
        if earlier and all(ledger.adapter_folder(one).exists() for one in (earlier, *saved)):
            study.require_trusted("this training", earlier.id)
            study.roster.locate(earlier.id)
            return earlier
        examples = examples_of(history, targets, recipe)
        thinking = history.get(records.Protocol, targets.protocol).serving.thinking
    release(study.roster.sampler)
    shelf = ledger.path / "adapters"
    shelf.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".training-", dir=shelf) as scratch:
        folder = Path(scratch, "adapter")
        name = study.roster.name_of(ledger.get(Model, base))
        trained = trainer(name, examples, recipe, seed=seed, thinking=thinking, folder=folder)
        log = as_text(trained.log)
        adapters = []
        for steps, written in _sort_checkpoints(folder, trained.steps, recipe).items():
            adapters.append(replace(planned, steps=steps, files=describe_files(written), log=text_id(log)))
            shelve(ledger.path, adapters[-1], written)
    ledger.append(*adapters, texts=[log])
    write_cards(ledger, [adapter.id for adapter in adapters])
    return adapters[-1]
