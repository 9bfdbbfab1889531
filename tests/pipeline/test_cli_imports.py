"""What a command loads, which is what it spends its start on."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import counterfoil.pipeline
from counterfoil.ledger import Ledger
from counterfoil.pipeline.cli import main
from support.scripted import scripted_study

SCRIPT = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from counterfoil.pipeline.cli import main
for command in sys.argv[1:]:
    assert not main(command.split(), standalone_mode=False)
"""


def loaded_by(*commands, folder=None):
    """The modules beyond the standard library, click and the command line's own."""
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    names = set(done.stderr.split()) - {"counterfoil", "counterfoil.pipeline"}
    free = {*sys.stdlib_module_names, "click"}
    return {one for one in names if one.split(".")[0] not in free and not one.startswith("counterfoil.pipeline.cli")}


def test_help_loads_only_click():
    assert loaded_by("--help", "repair build --help", *(f"{name} --help" for name in main.commands)) == set()


@pytest.mark.parametrize(
    ("command", "unused"),
    [("audit run", ["tabulate"]), ("checkpoint run --key key", ["tabulate"]), ("show run", []), ("report run", [])],
)
def test_reading_a_ledger_loads_no_study_or_verifier(tmp_path, command, unused):
    with Ledger(tmp_path / "run") as ledger:
        scripted_study(ledger).harvest()
    loaded = loaded_by(command, folder=tmp_path)
    assert "counterfoil.ledger" in loaded
    heavy = ("counterfoil.pipeline", "counterfoil.verifiers", "jinja2", "scipy", "torch", *unused)
    assert [name for name in loaded if name.startswith(heavy)] == []


def test_type_checkers_see_the_names_that_the_package_gives():
    nodes = ast.walk(ast.parse(Path(counterfoil.pipeline.__file__).read_text()))
    typed = {
        name.asname: getattr(import_module(node.module), name.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("counterfoil")
        for name in node.names
    }
    assert typed == {name: getattr(counterfoil.pipeline, name) for name in counterfoil.pipeline.__all__}
    assert "Study" in dir(counterfoil.pipeline)
    assert not hasattr(counterfoil.pipeline, "Studies")
