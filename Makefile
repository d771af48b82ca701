PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# An edit to any of these needs a new install.
INSTALLED_FROM := pyproject.toml constraints.txt colltrace.pth hatch_build.py \
	$(wildcard colltrace/record/*/src/*)

.PHONY: help setup demo test test-gpu test-hosts test-frameworks test-julia test-slurm unit lint format bench samples browser

help:  ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' Makefile

setup: $(READY)  ## Build .venv with colltrace, torch, MPICH and the development tools

$(READY): $(INSTALLED_FROM)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q colltrace analyzers dashboard
	touch $@

demo: setup  ## Run a real 4-rank job that hangs, and print the verdict
	$(BIN)/colltrace demo

test: setup browser  ## Run all tests: real gloo and MPI jobs, and a real browser
	$(BIN)/pytest

unit: setup  ## Run the tests that launch nothing
	$(BIN)/pytest -n 2 -m 'not job and not browser'

test-gpu:  ## Run NCCL jobs on a GPU, or on a stand-in for one; installs a CUDA build of torch
	tests/gpu/run

test-hosts: setup  ## Run a torchrun job on four hosts in network namespaces; needs iproute2
	unshare --map-root-user --net $(BIN)/pytest -s tests/hosts/check_hosts.py

test-frameworks:  ## Run real Lightning, Accelerate and Transformers jobs; installs them
	tests/frameworks/run

test-julia: setup  ## Run MPI.jl jobs; needs a `julia` in which `using MPI` works
	$(BIN)/pytest tests/julia/check_julia.py

test-slurm: setup  ## Run the docs' batch scripts under a real Slurm; needs root
	tests/slurm/run

# Without a browser its tests say that they were skipped; in CI they fail.
browser: setup
	@command -v chromium >/dev/null || timeout 300 $(BIN)/playwright install chromium || true

lint: setup  ## Check style, types and the layering of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup  ## Mend what ruff can
	$(BIN)/ruff check --fix --quiet
	$(BIN)/ruff format

bench: setup  ## Measure the table of docs/performance.md; wants an idle machine
	$(BIN)/python -m compileall -q colltrace analyzers dashboard
	$(BIN)/python benchmarks/all.py

samples: setup  ## Make sample_traces/ again, from real runs
	$(BIN)/python sample_traces/remake.py
