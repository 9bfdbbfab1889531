PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SERVERS ?= $(HOME)/.cache/counterfoil/servers
PACKAGES := $(addprefix -p counterfoil.,stats ledger verifiers pipeline)

.PHONY: bench bench-growth bench-scale demo test test-go test-install test-interop test-long test-servers lint

demo: .venv/installed
	$(BIN)/counterfoil demo runs/demo

test: .venv/installed
	$(MAKE) --jobs=2 lint test-interop
	$(BIN)/pytest -q -o faulthandler_timeout=400 -o faulthandler_exit_on_timeout=true

# mypy and import-linter find packages by path, so they see the repo through a link named counterfoil.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/layout && ln -sfn $(CURDIR) .venv/layout/counterfoil
	cd .venv/layout && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml $(PACKAGES)
	cd .venv/layout && $(BIN)/lint-imports --no-cache --no-logo $(CURDIR)/pyproject.toml

test-go: .venv/installed
	REQUIRE_GO=1 $(BIN)/pytest -q tests/ledger/test_go_interop.py

test-install:
	tests/long/install.sh

test-interop: .venv/interop/installed
	.venv/interop/bin/python -m pytest -q tests/interop/test_*.py

test-long: .venv/installed
	PYTHONPATH=tests $(BIN)/python tests/long/durability.py

test-servers: .venv/installed
	tests/servers/install.sh $(SERVERS)
	SERVERS=$(SERVERS) $(BIN)/pytest -q -s tests/servers/test_*.py

bench: .venv/bench/installed
	PYTHONPATH=tests .venv/bench/bin/python -m bench $(ROWS)

bench-growth bench-scale: bench-%: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m bench.$*

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Some peers need older libraries than constraints.txt pins, so they get a layer over the main venv.
SITE := -c "import sysconfig; print(sysconfig.get_path('purelib'))"
.venv/%/installed: .venv/installed tests/%/requirements.txt
	$(PYTHON) -m venv --without-pip $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(@D)/bin/python $(SITE))/base.pth"
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement tests/$*/requirements.txt
	$(if $(BARE),$(@D)/bin/python -m pip install --quiet --no-compile --no-deps $(BARE))
	touch $@

# evalplus asks for several model providers' clients, which its test harness never imports.
.venv/bench/installed: BARE := evalplus==0.3.1
