# `make` runs the example and prints its table. `make test` runs the checks.
# RTX=no leaves out NVIDIA's proprietary tensorrt-rtx.
PYTHON ?= python3
RTX ?= yes
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL := .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: table test
table: .venv/installed-rtx-$(RTX)
	.venv/bin/dvc repro
	@echo
	@cat report/summary.txt

test: .venv/installed-rtx-$(RTX)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.venv/installed-rtx-$(RTX): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
ifeq ($(RTX),yes)
	$(INSTALL) --only-binary :all: tensorrt-rtx || echo "tensorrt-rtx could not be installed here, so no engines will be built."
else
	.venv/bin/python -m pip uninstall --quiet --yes tensorrt-rtx tensorrt-rtx-cu13 tensorrt-rtx-cu13-bindings tensorrt-rtx-cu13-libs
endif
	rm -f .venv/installed-rtx-*
	touch $@
