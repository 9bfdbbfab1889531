"""Recording an adapter that was trained elsewhere on an export. That it was is only declared."""

import json
import shutil
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from counterfoil.ledger import Adapter, InvalidInput, Ledger, Model, Protocol, Recipe, TargetSet
from counterfoil.ledger.adapters import describe_files, drafting, shelve
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.cases import as_text
from counterfoil.ledger.views.card import write_cards
from counterfoil.pipeline.design import amended
from counterfoil.pipeline.exchange.choosing import choose_targets
from counterfoil.pipeline.exchange.reading import checked
from counterfoil.pipeline.exchange.trl import Line, how_to_admit_negatives, preference_rows, sft_rows
from counterfoil.verifiers.jsonl import read_objects

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class _Config(Struct):
    peft_type: Literal["LORA"]
    r: int
    lora_alpha: float
    lora_dropout: float = 0.0
    target_modules: list[str] | str | None = None
    base_model_name_or_path: str | None = None


def _config(folder: Path) -> _Config:
    for name in (_CONFIG, _WEIGHTS):
        if not (folder / name).is_file():
            raise InvalidInput(f"{folder} has no {name}; name the folder that PEFT saved the adapter in")
    try:
        settings = json.loads((folder / _CONFIG).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{folder / _CONFIG} is not JSON: {error}") from None
    return checked(str(folder / _CONFIG), settings, _Config)


def _identity(row: Line) -> str:
    return as_text([row.get("admission"), row.get("rejected_receipt")])


def _trained_on(ledger: Ledger, data: Path) -> tuple[TargetSet, dict[str, Any]]:
    """The set that a file was exported from, if every row is still as it was exported."""
    rows = list(read_objects(data))
    named = rows[0][1].get("targets") if rows else None
    if not isinstance(named, str) or named not in ledger:
        raise InvalidInput(f"{data.name} is not an sft or preference export of this ledger")
    paired = "chosen" in rows[0][1]
    with ledger.history() as history:
        targets, _ = choose_targets(ledger, history, named, None)
        exported = {_identity(row): row for row in (preference_rows if paired else sft_rows)(history, targets)}
        way_out = how_to_admit_negatives(history, targets)
    for place, row in rows:
        if exported.get(_identity(row)) != row:
            raise InvalidInput(f"{place} is not a row that {targets} exports, so it has no receipt")
        if paired and not row["rejected_admitted"]:
            raise InvalidInput(
                f"{place}: its rejected attempt was never admitted, so the adapter's lineage would leave it out; "
                f"{way_out}. Then train on that export"
            )
    return targets, {"data": "preference" if paired else "sft", "rows": len(rows), "exported_rows": len(exported)}


def import_adapter(
    ledger: Ledger,
    folder: str | PathLike[str],
    *,
    data: str | PathLike[str],
    steps: int,
    lr: float,
    epochs: int,
    batch_size: int,
    seed: int,
    warmup: float = 0.0,
) -> Adapter:
    """Record the PEFT LoRA in `folder` as trained on the export `data`, and copy its files beside the ledger."""
    source = Path(folder).expanduser()
    config = _config(source)
    targets, log = _trained_on(ledger, Path(data).expanduser())
    base = ledger.get(Model, ledger.get(Protocol, targets.protocol).recipient)
    named = config.base_model_name_or_path
    if base.weights and named and base.name.rpartition("/")[2] not in named:
        raise InvalidInput(f"{_CONFIG} names the base {named!r}, and these targets were admitted for {base.name!r}")
    modules = [config.target_modules] if isinstance(config.target_modules, str) else config.target_modules
    alpha = int(config.lora_alpha) if config.lora_alpha.is_integer() else config.lora_alpha
    lora = {"rank": config.r, "alpha": alpha, "dropout": config.lora_dropout, "modules": sorted(modules or ())}
    recipe = amended(Recipe(), {**lora, "lr": lr, "epochs": epochs, "batch_size": batch_size, "warmup": warmup})
    text = as_text({"trainer": "declared", **log})
    # An empty write, so that a bundle or a read-only ledger refuses before any file is copied.
    ledger.append()
    with drafting(ledger.path) as copy:
        copy.mkdir()
        for name in (_CONFIG, _WEIGHTS):
            shutil.copyfile(source / name, copy / name)
        files = describe_files(copy)
        adapter = Adapter(
            base=base.id, targets=targets.id, recipe=recipe, seed=seed, steps=steps, files=files, imported=True
        )
        ledger.check(adapter)
        adapter = replace(adapter, log=text_id(text))
        shelve(ledger.path, adapter, copy)
    ledger.append(adapter, texts=[text])
    write_cards(ledger, [adapter.id])
    return adapter
