# `make` runs the example and prints its table. `make test` runs the checks.
# RTX=no leaves out NVIDIA's proprietary tensorrt-rtx.
# VENV_FLAGS=--system-site-packages lets a new .venv see the system's TensorRT.
PYTHON ?= python3
RTX ?= yes
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The pins need Python 3.11. On 3.10, as on a Jetson, pip chooses the versions.
PINS = $(shell $(PYTHON) -c 'import sys; print("--constraint constraints.txt" * (sys.version_info >= (3, 11)))')
INSTALL = .venv/bin/python -m pip install --quiet $(PINS)

.PHONY: table test install
table: install
	.venv/bin/dvc repro
	@echo
	@cat report/summary.txt

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

install: .venv/installed-rtx-$(RTX)

.venv/installed-rtx-$(RTX): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or newer is needed: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(INSTALL) --editable '.[dev]'
ifeq ($(RTX),yes)
	$(INSTALL) --only-binary tensorrt-rtx-cu13-bindings,cuda-bindings tensorrt-rtx cuda-bindings || echo "tensorrt-rtx could not be installed here, so no engines will be built."
else
	.venv/bin/python -m pip uninstall --quiet --yes tensorrt-rtx tensorrt-rtx-cu13 tensorrt-rtx-cu13-bindings tensorrt-rtx-cu13-libs
endif
	rm -f .venv/installed-rtx-*
	touch $@
