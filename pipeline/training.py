"""Training: read a sealed target set from the ledger, hand it to a trainer, and record what came out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path

import msgspec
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
from counterfoil.ledger.adapters import describe_files, drafting, planned, shelve
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.cases import as_text
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import cumulative
from counterfoil.ledger.release import checkpoints
from counterfoil.ledger.views.card import write_cards
from counterfoil.pipeline.frozen import Frozen
from counterfoil.pipeline.objective import Admitted, examples_for
from counterfoil.pipeline.sampler import release
from counterfoil.pipeline.trainer import Example, Trained, Trainer

_RecipeAndSeed = tuple[Recipe, int]
_CHECKPOINT_FILE = re.compile(r"step-(?P<step>[1-9][0-9]*)\.(?P<name>.+)")


class _Log(msgspec.Struct):
    stack: list[int]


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


def train_all(study: Frozen, trainer: Trainer, targets: TargetSet, runs: Sequence[_RecipeAndSeed]) -> list[Adapter]:
    """Each run's final adapter. They are recorded in order, even by a trainer that can start them all `ahead`."""
    groups = groupby(runs, lambda run: (run[0].share, run[0].objective))
    return [adapter for _, alike in groups for adapter in _train_on_same_examples(study, trainer, targets, [*alike])]


def _train_on_same_examples(
    study: Frozen, trainer: Trainer, targets: TargetSet, runs: Sequence[_RecipeAndSeed]
) -> list[Adapter]:
    plans = {run: planned(study.protocol.recipient, targets.id, *run) for run in runs}
    for plan in plans.values():
        study.ledger.check(plan)
    made = {run: adapter for run in plans if (adapter := _standing(study, targets, *run))}
    if fresh := [run for run in plans if run not in made]:
        with study.ledger.history() as history:
            stacks: defaultdict[tuple[_RecipeAndSeed, ...], list[_RecipeAndSeed]] = defaultdict(list)
            for run in fresh:
                stacks[_former_stack(history, targets, *run)].append(run)
            examples = examples_of(history, targets, fresh[0][0])
            thinking = history.get(records.Protocol, targets.protocol).serving.thinking
        name = study.roster.name_of(study.ledger.get(Model, study.protocol.recipient))
        release(study.roster.sampler)
        ahead = getattr(trainer, "ahead", None)
        for stack, wanted in stacks.items():
            together = stack if stack and ahead else wanted
            with ahead(name, examples, together, thinking) if ahead else nullcontext(trainer) as started:
                for recipe, seed in together:
                    with drafting(study.ledger.path) as folder:
                        trained = started(name, examples, recipe, seed=seed, thinking=thinking, folder=folder)
                        if (recipe, seed) in wanted:
                            made[recipe, seed] = _record(study, targets, plans[recipe, seed], trained, folder)
    return [made[run] for run in runs]


def _former_stack(history: History, targets: TargetSet, recipe: Recipe, seed: int) -> tuple[_RecipeAndSeed, ...]:
    """The runs that a lost adapter was trained among. Rounding gives the same bytes only in the same company."""
    lost = trained_before(history, targets, recipe, seed)
    try:
        seeds = msgspec.json.decode((lost and lost.log and history.find_text(lost.log)) or "", type=_Log).stack
    except msgspec.DecodeError:  # no adapter was lost, or another trainer made it
        return ()
    return tuple((recipe, one) for one in seeds) if seed in seeds else ()


def _on_record(history: History, targets: TargetSet, recipe: Recipe, seed: int) -> list[Adapter]:
    """The run's final adapter, then its checkpoints."""
    earlier = trained_before(history, targets, recipe, seed)
    return [earlier, *(checkpoints(history, targets, recipe, seed) if recipe.checkpoints else ())] if earlier else []


def _standing(study: Frozen, targets: TargetSet, recipe: Recipe, seed: int) -> Adapter | None:
    """The run's adapter, unless it has still to be trained, or to be trained again because its files are lost."""
    with study.ledger.history() as history:
        saved = _on_record(history, targets, recipe, seed)
        if any(opening.role == "sealed" for adapter in saved for opening in history.citing(adapter.id, Opening)):
            # Another run could give other weights, and those could never take this one's place in the opening.
            return saved[0]
    if not (saved and all(study.ledger.adapter_folder(one).exists() for one in saved)):
        return None
    study.require_trusted("this training", saved[0].id)
    study.roster.locate(saved[0].id)
    return saved[0]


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


def _record(study: Frozen, targets: TargetSet, plan: Adapter, trained: Trained, folder: Path) -> Adapter:
    """Gives the final adapter. Any earlier checkpoints are recorded with it."""
    ledger = study.ledger
    with ledger.history() as history:
        lost = _on_record(history, targets, plan.recipe, plan.seed)
    # Lost files that have come out the same are the adapter on record, whatever this run's log says.
    known = {(one.steps, one.files): one for one in lost}
    # The latest adapter stands, so one that replaces it must be a new record, even with the files of an older one.
    log = as_text({**trained.log, "replaces": lost[0].id} if lost else trained.log)
    adapters = []
    for steps, written in _sort_checkpoints(folder, trained.steps, plan.recipe).items():
        files = describe_files(written)
        adapters.append(known.get((steps, files)) or replace(plan, steps=steps, files=files, log=text_id(log)))
        shelve(ledger.path, adapters[-1], written)
    ledger.append(*adapters, texts=[log] if any(one.log == text_id(log) for one in adapters) else [])
    write_cards(ledger, [adapter.id for adapter in adapters])
    return adapters[-1]
