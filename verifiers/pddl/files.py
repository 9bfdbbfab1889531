"""Rows from the user's own files: a folder of problems, or a published set to stay clear of."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from counterfoil.ledger.errors import InvalidInput
from counterfoil.verifiers.jsonl import read_objects
from counterfoil.verifiers.pddl.blocks import BLOCKSWORLD
from counterfoil.verifiers.pddl.instance import parse
from counterfoil.verifiers.pddl.syntax import MAX_CHARACTERS, normalize

MYSTERY = {"province": "clear", "planet": "ontable", "harmony": "handempty", "pain": "holding", "craves": "on"}
"""The predicates of PlanBench's Mystery Blocksworld, and their ordinary names."""

_Path = str | os.PathLike[str]
_DOMAIN = re.compile(r"\(\s*+define\s*+\(\s*+domain\b")
_HEAD = re.compile(r"(\(\s*+)([^\s()?;]++)")


class _Entry(msgspec.Struct):
    problem: str
    domain: str | None = None


def pddl_folder(folder: _Path, *, domain: _Path | None = None) -> list[dict[str, str]]:
    """A row for each problem among the folder's `.pddl` files, subfolders included, in order of name.

    Without a `domain` file, each problem takes the domain beside it. `NAME.plan` is its known plan.
    """
    rows = []
    for path, own_domain, problem in _problem_files(Path(folder)):
        text = _read(Path(domain)) if domain else own_domain
        if text is None:
            raise InvalidInput(f"{path} has no single domain file beside it; name one with domain=")
        row = _checked(str(path), text, problem) | {"name": path.relative_to(folder).as_posix()}
        if path.with_suffix(".plan").is_file():
            row["plan"] = _read(path.with_suffix(".plan"))
        rows.append(row)
    return rows


def reference_set(
    source: _Path, *, domain: _Path | None = None, predicates: Mapping[str, str] | None = None
) -> list[dict[str, str]]:
    """Rows for published problems, from a folder or from JSON Lines with the field `problem`.

    The domain is the `domain` file, or else each problem's own, or else Blocksworld. `predicates` gives
    the ordinary names of respelled predicates, so that a disguised problem matches its original.
    """
    source = Path(source)
    given = _read(Path(domain)) if domain else None
    names = {old.lower(): new.lower() for old, new in (predicates or {}).items()}

    def respell(text: str) -> str:
        if not names:
            return text
        return _HEAD.sub(lambda found: found[1] + names.get(found[2].lower(), found[2]), text)

    entries = _problem_files(source) if source.is_dir() else _problem_lines(source)
    return [
        _checked(str(where), respell(given or own_domain or BLOCKSWORLD), respell(problem))
        for where, own_domain, problem in entries
    ]


def _checked(where: str, domain: str, problem: str) -> dict[str, str]:
    try:
        parse(domain, problem).check_goal()
    except InvalidInput as error:
        raise InvalidInput(f"{where}: {error}") from None
    return {"domain": domain, "problem": problem}


def _read(path: Path) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error}") from None
    lines = text.split("\n")
    if len(text) > MAX_CHARACTERS:
        raise InvalidInput(f"{path}, line {len(lines)}: past the limit of {MAX_CHARACTERS:,} characters")
    # Competition files have authors' names in Latin-1, but only in comments.
    if "\0" in text or any("\ufffd" in line.partition(";")[0] for line in lines):
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def _problem_lines(path: Path) -> list[tuple[str, str | None, str]]:
    entries = []
    for place, row in read_objects(path):
        try:
            entry = msgspec.convert(row, _Entry)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"{place}: expected JSON with a 'problem': {error}") from None
        entries.append((place, entry.domain, entry.problem))
    if not entries:
        raise InvalidInput(f"{path} holds no problems")
    return entries


def _problem_files(folder: Path) -> list[tuple[Path, str | None, str]]:
    """Each problem's path, the domain that belongs to it if there is one, and its text."""
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() == ".pddl"]
    texts = {
        path: _read(path)
        for path in paths
        # Hidden files are copies and metadata that editors and macOS leave behind.
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    }
    for path, text in texts.items():
        if not text.strip():
            raise InvalidInput(f"{path} is empty")
    domains = {path: text for path, text in texts.items() if _DOMAIN.search(normalize(text))}
    if len(domains) == len(texts):
        raise InvalidInput(f"{folder} is not a folder with PDDL problems in .pddl files")
    domain_of = _matcher(domains)
    return [(path, domain_of(path), text) for path, text in texts.items() if path not in domains]


def _matcher(domains: dict[Path, str]) -> Callable[[Path], str | None]:
    """Finds the nearest folder's only domain, or the one named for a problem as in `p01-domain.pddl`."""
    words = {path: _name_words(path) for path in domains}
    uses = Counter(word for name in words.values() for word in name)
    by_folder, by_word = defaultdict(list), defaultdict(list)
    for path, name in words.items():
        by_folder[path.parent].append(path)
        if name:  # filed under its rarest word, so that a problem is held against few domains
            by_word[path.parent, min(name, key=uses.__getitem__)].append(path)

    def domain_of(problem: Path) -> str | None:
        folder = next((one for one in problem.parents if one in by_folder), problem.parent)
        near, name = by_folder.get(folder, []), _name_words(problem)
        if len(near) > 1:
            near = [path for word in name for path in by_word.get((folder, word), ()) if words[path] <= name]
        return domains[near[0]] if len(near) == 1 else None

    return domain_of


def _name_words(path: Path) -> set[str]:
    return set(re.split(r"[-_.]", path.stem.lower())) - {"domain"}
