"""Finding a model's files and naming them by their digests, without loading them."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from counterfoil.ledger.canonical import digest, encode, text_id
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.extras import require
from counterfoil.ledger.records import Model
from counterfoil.pipeline.digests import file_digest, remembered_digest

_CONFIG = ("config.json", "generation_config.json")
_INDEX = "model.safetensors.index.json"
_TEMPLATE = "chat_template.jinja"
_TOKENIZER = (
    "tokenizer*",
    "vocab.*",
    "*.model",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)


@dataclass(frozen=True)
class Checkpoint:
    """A model on this disk. One from a local folder has no revision."""

    name: str
    folder: Path
    revision: str = ""

    def settings(self, file: str) -> dict[str, Any]:
        """One of the model's JSON files, or nothing where it has none."""
        path = self.folder / file
        if not path.is_file():
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"{file} of model {self.name!r} is not a JSON object: {error}") from error

    def weight_files(self) -> list[Path]:
        single = self.folder / "model.safetensors"
        shards = sorted(set(self.settings(_INDEX).get("weight_map", {}).values()))
        return [self.folder / shard for shard in shards] if shards and not single.is_file() else [single]

    def missing_files(self) -> list[str]:
        needed = [self.folder / "config.json", *self.weight_files()]
        return [path.name for path in needed if not path.is_file()]

    def record(self) -> Model:
        weights = {path.name: remembered_digest(path) for path in self.weight_files()}
        return Model(
            name=self.name,
            revision=self.revision,
            weights=digest(encode(weights | self._digests(_CONFIG))),
            tokenizer=digest(encode(self._digests(_TOKENIZER))),
            template=self._template_digest(),
        )

    def _digests(self, patterns: Iterable[str]) -> dict[str, str]:
        paths = (path for pattern in patterns for path in self.folder.glob(pattern))
        return {path.name: file_digest(path) for path in paths if path.is_file()}

    def _template_digest(self) -> str | None:
        if (self.folder / _TEMPLATE).is_file():
            return file_digest(self.folder / _TEMPLATE)
        template = self.settings("tokenizer_config.json").get("chat_template")
        if not template:
            return None
        return text_id(template) if isinstance(template, str) else digest(encode(template))


def resolve(name: str) -> Checkpoint:
    """Find a local folder, or "org/name" or "org/name@revision" on the Hugging Face hub.

    A model that is already downloaded is used as it is, so a push to the hub never changes a study.
    """
    folder = Path(os.path.expanduser(name))
    if name and os.path.isdir(folder):
        checkpoint = Checkpoint(Path(os.path.abspath(folder)).name, folder.resolve())
    else:
        checkpoint = _from_hub(name)
    if missing := checkpoint.missing_files():
        raise InvalidInput(
            f"model {name!r} has no {' or '.join(missing)}: "
            "name a whole transformers model, with its weights saved as safetensors"
        )
    return checkpoint


def _from_hub(name: str) -> Checkpoint:
    require("train", "huggingface_hub")
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")

    def fetch(*, offline: bool) -> Checkpoint:
        folder = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=[*_CONFIG, *_TOKENIZER, _TEMPLATE, _INDEX, "model*.safetensors"],
            ignore_patterns=["*/*"],
            local_files_only=offline,
        )
        return Checkpoint(repository, Path(folder), Path(folder).name)

    with suppress(OSError, ValueError):
        if not (downloaded := fetch(offline=True)).missing_files():
            return downloaded
    try:
        return fetch(offline=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InvalidInput(
            f"model {name!r} is not a folder here and could not be fetched from the Hugging Face hub. "
            f"Check its name (org/name or org/name@revision), your access and the connection. {cause}"
        ) from error
