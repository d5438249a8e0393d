PYTHON ?= python3
BIN := .venv/bin
EXAMPLES := train/photonest/experiment/examples
SHIPPED := host/photonest/model/shipped
INSTALLED := .venv/installed
# `make install TORCH_BUILD=cuda` takes PyPI's build instead, which on Linux is several gigabytes.
TORCH_BUILD ?= cpu
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH_CPU := $(shell grep '^torch==' constraints.txt)+cpu
# Without cached bytecode, each of the tests' subprocesses would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs demo bitstream test test-slow test-rtl test-ulx3s test-netlist test-peers test-board test-install eda lint install install-cpu-torch bench models clean

demo: $(INSTALLED)
	$(BIN)/photonest build $(EXAMPLES)/tls.toml -o build/demo > /dev/null
	$(BIN)/photonest sample $(EXAMPLES)/tls.toml --set delta=1.2 -o build/demo/delays.csv --force
	$(BIN)/photonest estimate build/demo build/demo/delays.csv -o build/demo/estimates.csv --force
	@echo; head -n 6 build/demo/estimates.csv; echo; cat build/demo/summary.txt

# Needs AMD's tools on the PATH, except for BOARD=ULX3S-85F. For example: make bitstream BOARD=KV260 CORE=rtl
BOARD ?= PYNQ-Z2
bitstream: $(INSTALLED)
	$(BIN)/photonest build $(EXAMPLES)/tls.toml -o build/demo --board "$(BOARD)"
	$(BIN)/photonest bitstream build/demo $(if $(CORE),--core "$(CORE)") $(if $(BOARD_FILES),--board-files "$(BOARD_FILES)")

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile -q -rs -m "not slow"

# The other tests of the same directories: builds, training, firmware compilations and long simulations.
test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile -q -rs -m slow

test-rtl: eda
	$(BIN)/pytest -n 2 -q -rs firmware_tests/rtl

# The ULX3S: the serial driver and the lock on the simulated design, and the open flow to a bitstream. One core.
test-ulx3s: eda
	RAYON_NUM_THREADS=1 $(BIN)/pytest -q -rs firmware_tests/ulx3s --ignore firmware_tests/ulx3s/test_netlist.py

# The self-test and the lock on the synthesized netlist. CI has no time for it: run it after a change of the Verilog or of Yosys.
test-netlist: eda
	$(BIN)/pytest -q -rs firmware_tests/ulx3s/test_netlist.py

# The driver, in the environment of a PYNQ board, on the simulated cores.
test-board: eda .venv-board/installed
	XDG_CACHE_HOME="$(CURDIR)/build/board-tests/cache" PYTHONPATH=tests/support \
	  $(BIN)/python firmware_tests/board/prepare.py build/board-tests
	.venv-board/bin/python -m pip install --quiet --no-deps --force-reinstall build/board-tests/*.whl
	.venv-board/bin/python -m pytest -q -rs firmware_tests/board
	PYTHONPATH=.venv-board/pynq-3.0.1 .venv-board/bin/python -m pytest -q -rs firmware_tests/board/test_driver.py -k 'not rtl'

.venv-board/installed: firmware_tests/board/requirements.txt firmware_tests/board/requirements-3.0.1.txt
	@set -e; python3.10 -m venv --clear .venv-board > /dev/null 2>&1 && exit 0; \
	command -v micromamba > /dev/null || { \
	  echo "Missing: python3.10. Put it on the PATH, or install micromamba, which fetches it." >&2; exit 1; }; \
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-board-python" \
	  --override-channels --channel conda-forge python=3.10; \
	.venv-board-python/bin/python -m venv --clear .venv-board
	.venv-board/bin/python -m pip install --quiet -r $<
	.venv-board/bin/python -m pip install --quiet --no-deps --target .venv-board/pynq-3.0.1 -r $(lastword $^)
	touch $@

# The wheel and a git URL, installed outside the checkout.
test-install: $(INSTALLED)
	$(BIN)/pytest -q -rs tests/install

test-peers: .venv-peers/installed
	.venv-peers/bin/python -m pytest -n 2 --dist loadfile -q -rs tests/peers

# The manual as a site, in build/docs. It runs the tutorial, except with NOTEBOOK=off. A warning is an error.
docs: .venv-docs/installed
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" sphinx-build --quiet --fail-on-warning --fresh-env \
	  $(if $(NOTEBOOK),--define nb_execution_mode=$(NOTEBOOK)) docs build/docs

# PyMC requires an older Numba, and Sphinx an older docutils, so each gets an environment that inherits the packages of .venv.
.venv-peers/installed .venv-docs/installed: .venv-%/installed: $(INSTALLED)
	$(BIN)/python -m venv --clear $(@D)
	for directory in $(@D)/lib/*/site-packages; do \
	  $(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" > $$directory/base.pth; done
	$(@D)/bin/python -m pip install --quiet -c constraints.txt -e ".[toolchain,$*]"
	touch $@

# Installs into .eda whichever of Verilator, Yosys and tclsh is missing or too old.
eda: $(INSTALLED)
	@set -e; missing=$$($(BIN)/python -m photonest.rtl.tools); [ -n "$$missing" ] || exit 0; \
	command -v micromamba > /dev/null || { \
	  echo "Missing: $$missing. Put them on the PATH, or install micromamba, which fetches them." >&2; exit 1; }; \
	action=create; [ ! -d .eda/conda-meta ] || action=install; \
	micromamba $$action --yes --quiet --prefix "$(CURDIR)/.eda" --override-channels --channel conda-forge $$missing

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(abspath $(BIN)):$$PATH" .ci/lint-imports

install: $(INSTALLED)

# About ten minutes. For some sections alone: make bench ONLY="engine stream"
bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(if $(ONLY),--only $(ONLY))

# Regenerates the models that ship in the package.
models: $(INSTALLED)
	$(BIN)/photonest build $(EXAMPLES)/tls.toml -o build/tls
	cp build/tls/model.photonest $(SHIPPED)/tls.photonest
	$(BIN)/photonest build $(EXAMPLES)/optomech.toml -o build/optomech --board KV260
	cp build/optomech/model.photonest $(SHIPPED)/optomech.photonest

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@$(MAKE) --no-print-directory install-cpu-torch
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e ".[toolchain,ulx3s,dev]"
	@# On all cores, unlike pip. Some packages hold templates that are not valid Python.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

# An installed torch of the pinned version is kept.
# PyTorch's index is contacted only if pip's own sources have no CPU build.
install-cpu-torch:
	@set -e; pip="$(BIN)/python -m pip"; \
	[ "$(TORCH_BUILD)" = cpu ] && [ "$$(uname -s)" = Linux ] || exit 0; \
	installed=$$($$pip list --format=freeze | grep '^torch==' || true); \
	[ "$${installed%+*}+cpu" != "$(TORCH_CPU)" ] || exit 0; \
	index="--index-url $(TORCH_CPU_INDEX)"; \
	if $$pip install --dry-run --no-deps "$(TORCH_CPU)" > /dev/null 2>&1; then index=; fi; \
	$$pip install --quiet --no-compile --no-deps $$index "$(TORCH_CPU)" || { \
	  echo "Cannot install $(TORCH_CPU). Set TORCH_CPU_INDEX to a mirror, or TORCH_BUILD=cuda for PyPI's build." >&2; exit 1; }

clean:
	rm -rf build dist
