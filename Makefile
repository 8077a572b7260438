PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard cpp_ops/csrc/*)

.PHONY: setup demo test lint gpu-report

setup: .venv/.dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Enough for `infer`, with no PyTorch.
.venv/.plain: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.plain

# The clip's name reaches the shell as a variable, so any character in it is safe.
unexport VIDEO
demo: export CLIP := $(value VIDEO)
ifdef VIDEO
demo: .venv/.plain
	$(BIN)/python cli.py infer --model starter -- "$$CLIP"
else
demo: .venv/.dev
	$(BIN)/python cli.py demo
endif

# The tests of live sources skip without this RTSP server.
.venv/mediamtx: | $(BIN)/python
	if command -v micromamba; then micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge mediamtx; fi

test: .venv/.dev .venv/mediamtx
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# mypy needs the root under its package's name, so it runs from a folder that links to it.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cd "$$folder" && \
	ln -s "$(CURDIR)" adventrt && \
	"$(CURDIR)/$(BIN)/mypy" --config-file adventrt/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(addprefix adventrt/,cli.py cpp_ops export runtime train)

# Runs in the active environment and installs nothing, so it also serves a machine with no network.
gpu-report:
	$(PYTHON) benchmarks/gpu.py
