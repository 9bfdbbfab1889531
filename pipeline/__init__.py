"""Studies: sampling, harvesting, training and evaluating, with every step on the ledger."""

from importlib import import_module
from typing import TYPE_CHECKING

# Every command imports this file first, so each name's module is loaded only when the name is asked for.
if TYPE_CHECKING:
    from counterfoil.pipeline.design import Design as Design
    from counterfoil.pipeline.design import Experiment as Experiment
    from counterfoil.pipeline.design import Loop as Loop
    from counterfoil.pipeline.design import Threshold as Threshold
    from counterfoil.pipeline.frozen import UnsoundVerifier as UnsoundVerifier
    from counterfoil.pipeline.harvest import NoTargets as NoTargets
    from counterfoil.pipeline.local import TransformersSampler as TransformersSampler
    from counterfoil.pipeline.local import TransformersTrainer as TransformersTrainer
    from counterfoil.pipeline.loop import Round as Round
    from counterfoil.pipeline.loop import run_loop as run_loop
    from counterfoil.pipeline.presets import PAPER as PAPER
    from counterfoil.pipeline.release import Panel as Panel
    from counterfoil.pipeline.sampler import SamplerError as SamplerError
    from counterfoil.pipeline.study import Study as Study
else:
    _MODULES = {
        "Design": "design",
        "Experiment": "design",
        "Loop": "design",
        "Threshold": "design",
        "UnsoundVerifier": "frozen",
        "NoTargets": "harvest",
        "TransformersSampler": "local",
        "TransformersTrainer": "local",
        "Round": "loop",
        "run_loop": "loop",
        "PAPER": "presets",
        "Panel": "release",
        "SamplerError": "sampler",
        "Study": "study",
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "local":
            return import_module(f"{__name__}.local")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
