"""Where a study file's cases come from: a generator, a JSON Lines file or a folder of PDDL problems."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from counterfoil.ledger import InvalidInput
from counterfoil.ledger.canonical import Count, Part, Positive
from counterfoil.ledger.judge import Row
from counterfoil.pipeline.worked import Worked
from counterfoil.verifiers import BaseTask, pddl, repair, split_cases, workflow
from counterfoil.verifiers.cases import cut
from counterfoil.verifiers.jsonl import read_objects


class Reference(Part, frozen=True, kw_only=True):
    """Published problems that no partition may overlap."""

    path: str
    predicates: Literal["mystery"] | dict[str, str] | None = None

    def rows(self, task: BaseTask, folder: Path) -> list[Row]:
        if isinstance(task, pddl.Planning):
            predicates = pddl.MYSTERY if isinstance(self.predicates, str) else self.predicates
            return [*pddl.reference_set(folder / self.path, predicates=predicates)]
        if self.predicates:
            raise InvalidInput("`predicates` renames PDDL predicates, and this task is not a planning task")
        return [row for _, row in read_objects(folder / self.path)]


class Supply(Part, frozen=True, kw_only=True):
    generator: Literal["demo", "ordering", "staffing", "scheduling", "blocksworld", "repair"] | None = None
    path: str | None = None
    seed: Count = 0
    difficulty: Positive | None = None
    blocks: tuple[Positive, ...] | None = None

    def _repair_splits(self, sizes: list[int]) -> list[list[Row]]:
        """The sizes count tasks. Training takes all their transitions, and evaluation each one's last."""
        if len(sizes) != 5 or sizes[2] or sizes[4]:
            raise InvalidInput("the repair splits are fixed by family: leave out `rounds`, `skip`, `spare`, [transfer]")
        train, validation, _, sealed, _ = sizes
        tuning, test = (
            repair.rows(split, tasks, seed=self.seed, terminal=True) if tasks else []
            for split, tasks in (("validation", validation), ("test", sealed))
        )
        return [repair.rows("train", train, seed=self.seed), tuning, [], test, []]

    def worked(self, count: int) -> Sequence[Worked]:
        """The first harvest cases with their oracle's attempts, if this generator writes any."""
        return repair.transitions("train", count, seed=self.seed) if self.generator == "repair" else ()

    def draw(self, task: BaseTask, folder: Path, sizes: list[int], avoid: list[Row]) -> list[list[Row]]:
        """Parts of these sizes that share no fingerprint with each other or with `avoid`."""
        if (self.generator is None) == (self.path is None):
            raise InvalidInput("give either `generator` or `path`")
        if self.blocks and self.generator != "blocksworld":
            raise InvalidInput("`blocks` is a setting of the blocksworld generator only")
        if self.difficulty and self.generator not in workflow.GENERATORS:
            raise InvalidInput("`difficulty` is a setting of the workflow generators only")
        if self.generator == "repair":
            return self._repair_splits(sizes)
        if self.generator is None:
            path = folder / str(self.path)
            found = pddl.pddl_folder(path) if path.is_dir() else [row for _, row in read_objects(path)]
            return split_cases(task, found, *sizes, seed=self.seed, avoid=avoid)
        # One draw, cut into slices, keeps the mix of families alike in every part.
        if self.generator == "blocksworld":
            rows = pddl.blocksworld(sum(sizes), seed=self.seed, blocks=self.blocks or (5, 6), avoid=avoid)
        else:
            generate = workflow.GENERATORS[self.generator]
            rows = generate(sum(sizes), seed=self.seed, difficulty=self.difficulty or 1, avoid=avoid)
        return cut(rows, sizes)
