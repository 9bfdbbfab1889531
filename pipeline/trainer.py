"""The interface between a study and whatever trains its adapters."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from counterfoil.ledger.settings import Recipe


class Negative(NamedTuple):
    response: str
    reasoning: str | None
    weight: float


class Example(NamedTuple):
    prompt: str
    """A JSON list of chat messages."""
    response: str
    reasoning: str | None = None
    served: str | None = None
    """The digest that the prompt's tokens must have."""
    weight: float = 1.0
    """Of the SFT term. This and the negatives count only if the recipe has an objective."""
    negatives: tuple[Negative, ...] = ()


class Trained(NamedTuple):
    steps: int
    log: dict[str, object]


Files = dict[str, bytes]


def unpack(files: Files, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


class Run(NamedTuple):
    """A finished training whose files are still in memory."""

    trained: Trained
    files: Files

    def save(self, folder: Path) -> Trained:
        unpack(self.files, folder)
        return self.trained


class Trainer(Protocol):
    """Saves an adapter's files in `folder`, and beside them those of any earlier checkpoint, as step-N.NAME."""

    def __call__(
        self, name: str, examples: Sequence[Example], recipe: Recipe, *, seed: int, thinking: bool, folder: Path
    ) -> Trained: ...
