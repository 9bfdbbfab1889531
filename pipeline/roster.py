"""From the names that users give models to their records, and from records back to something that runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path

from counterfoil.ledger import Adapter, InvalidInput, Ledger, Model, Record, Sampling
from counterfoil.pipeline.sampler import Sampler, Session
from counterfoil.verifiers.base import BaseTask

ORACLE = "oracle"
HUMAN = "human:"


def oracle_of(task: BaseTask) -> Model:
    return Model(name=f"{task.contract.name} oracle", nature="oracle", revision=task.verifier.id)


class Roster:
    def __init__(self, ledger: Ledger, task: BaseTask, sampler: Sampler) -> None:
        self.ledger, self.task, self.sampler = ledger, task, sampler
        self._names: dict[str, str] = {}
        self._held: tuple[ExitStack, dict[str, Session]] | None = None

    def resolve(self, name: str) -> Model | Adapter:
        """A hub name, a folder, a record's id, "oracle", or "human:" and a person's name."""
        if name == ORACLE:
            return oracle_of(self.task)
        if name.startswith(HUMAN):
            return Model(name=name.removeprefix(HUMAN).strip(), nature="human")
        if not Path(name).exists() and name in self.ledger:
            record = self.ledger[name]
            if not isinstance(record, Model | Adapter):
                raise InvalidInput(f"{record} is not a model or an adapter")
            return record
        # A hub's main branch can move between two runs of one study, so the first resolution stands.
        known = [model for model in self.ledger.records(Model) if model.name == name and model.revision]
        pinned = _pinned(known[0]) if known and not Path(name).exists() else name
        model = self.sampler.identify(pinned)
        self._names[model.id] = pinned
        return model

    def name_of(self, model: Model) -> str:
        """The name under which the sampler and the trainer load exactly this model."""
        if model.id not in self._names:
            if self.sampler.identify(_pinned(model)) != model:
                raise InvalidInput(f"{model.name!r} no longer resolves to the weights that {model} records")
            self._names[model.id] = _pinned(model)
        return self._names[model.id]

    def check_room(self, regimes: Iterable[tuple[Record, Sampling]], prompts: Sequence[str]) -> None:
        """Refuse prompts that one of these models could not read and answer where it runs now."""
        roots = ((self.ledger[one.base] if isinstance(one, Adapter) else one, sampling) for one, sampling in regimes)
        for root, sampling in dict.fromkeys(roots):
            if isinstance(root, Model) and root.weights and prompts:
                self.sampler.check(self.name_of(root), prompts, sampling)

    def locate(self, model_id: str) -> tuple[str, Path | None]:
        model = self.ledger[model_id]
        if not isinstance(model, Adapter):
            return self.name_of(self.ledger.get(Model, model_id)), None
        folder = self.ledger.adapter_folder(model)
        if differences := self.ledger.check_adapter(model):
            raise InvalidInput(f"{folder} does not hold {model}: {'; '.join(differences)}")
        return self.name_of(self.ledger.get(Model, model.base)), folder

    @contextmanager
    def open(self, model_id: str) -> Iterator[Session]:
        if self._held is None:
            with self.sampler.open(*self.locate(model_id)) as session:
                yield session
            return
        # A session that failed midway may hold stray requests, so it is put back only after a clean use.
        stack, idle = self._held
        if model_id not in idle:
            idle[model_id] = stack.enter_context(self.sampler.open(*self.locate(model_id)))
        session = idle.pop(model_id)
        yield session
        idle[model_id] = session

    @contextmanager
    def holding(self) -> Iterator["Roster"]:
        """A roster whose models stay loaded between uses."""
        with ExitStack() as stack:
            held = copy(self)
            held._held = stack, {}
            try:
                yield held
            finally:
                held._held = None


def _pinned(model: Model) -> str:
    return f"{model.name}@{model.revision}" if model.revision else model.name
