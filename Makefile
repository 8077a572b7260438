BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard cpp_ops/csrc/*)

# A Jetson's TensorRT serves the system's Python alone. JetPack 6 is Jetson Linux R36.
JETSON := $(wildcard /etc/nv_tegra_release)
ifdef JETSON
PYTHON ?= /usr/bin/python3
VENV_OPTIONS := --system-site-packages
PLAIN_EXTRAS := [jetpack$(if $(shell grep R36 $(JETSON)),6,7)]
else
PYTHON ?= python$(shell cat .python-version)
endif

version_of = $(shell $(1) -c 'import sys; print("python%d.%d" % sys.version_info[:2])' 2>/dev/null)
WANTED := $(or $(call version_of,$(PYTHON)),$(PYTHON))

.PHONY: setup demo test lint gpu-report test-lowest test-pycuda test-jetpack6

setup: $(if $(JETSON),.venv/.plain,.venv/.dev)

# An environment of another Python is made again.
ifneq ($(call version_of,$(BIN)/python),$(WANTED))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg:
	$(if $(call version_of,$(PYTHON)),,$(error $(PYTHON) is missing; get it with \
		`uv python install $(shell cat .python-version)`, or give its path as PYTHON=))
	$(PYTHON) -m venv --clear --upgrade-deps $(VENV_OPTIONS) .venv

# Enough for `infer`, with no PyTorch.
.venv/.plain: $(SOURCES) .venv/pyvenv.cfg
	$(BIN)/pip install -e '.$(PLAIN_EXTRAS)'
	touch $@

.venv/.dev: $(SOURCES) .venv/pyvenv.cfg
	$(if $(JETSON),$(error this needs a workstation; on a Jetson, use `make demo VIDEO=FILE`))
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
.venv/mediamtx: | .venv/.dev
	if command -v micromamba; then micromamba create -y -q -p "$(CURDIR)/$@" -c conda-forge mediamtx; fi

# Datumaro reads the archives for CVAT. It pins an older NumPy and OpenCV, so it lives apart.
.venv/datumaro/.installed: | .venv/.dev
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install -q 'datumaro>=1.13.12'
	touch $@

test: .venv/.dev .venv/mediamtx .venv/datumaro/.installed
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
	$(if $(VIRTUAL_ENV),python3,$(or $(wildcard $(BIN)/python),python3)) benchmarks/gpu.py

# The three below build what they test, which takes minutes, so `make test` leaves them out.
test-lowest test-jetpack6 test-pycuda: test-%: .venv/.dev
	$(BIN)/python -m pytest tests/platforms/$*.py
