PYTHON ?= python3
# Chainer needs NumPy 1, and does not install on a later Python.
CHAINER_PYTHON ?= python3.11
BIN := .venv/bin
OUT ?= runs/hop-$(shell date +%Y%m%d-%H%M%S)
OUT := $(OUT)

.PHONY: install run test lint test-docs test-chainer test-cluster bench soak reproduce

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("epg needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[mpich,dev]'
	@touch $@

run: install
	PATH="$(CURDIR)/$(BIN):$$PATH" launch/local.sh --preset hop --out "$(OUT)"
	$(BIN)/epg test "$(OUT)" --tasks 48 --against ppo \
		--plot "$(OUT)/plots/test.png" --video "$(OUT)/video.gif"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start Python hundreds of times, and it may be told not to keep its bytecode.
test: lint
	$(BIN)/python -m compileall -q epg
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-docs: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m docs

.venv-chainer/installed:
	$(CHAINER_PYTHON) -m venv .venv-chainer
	.venv-chainer/bin/python -m pip install --quiet numpy==1.26.4 setuptools==73.0.1 wheel
	.venv-chainer/bin/python -m pip install --quiet --no-build-isolation chainer==7.8.1
	@touch $@

test-chainer: install .venv-chainer/installed
	$(BIN)/pytest -m chainer

# As root, for the namespaces that keep its SLURM and its hosts apart from this machine's network.
test-cluster: install
	.ci/packages iproute2 libpmix-dev munge openmpi-bin slurm-wlm util-linux
	$$([ "$$(id -u)" = 0 ] || echo sudo) env PYTHONDONTWRITEBYTECODE=1 EPG_TESTS_NEED_SYSTEM_PACKAGES=1 \
		$(BIN)/pytest -m cluster -p no:cacheprovider tests/cluster

# The peers get a venv of their own, so that epg cannot come to depend on them unnoticed.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable '.[mpich,bench]'
	@touch $@

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.speed $(PARTS)

soak: install
	$(BIN)/python benchmarks/soak.py

reproduce: install
	$(BIN)/python benchmarks/reproduce.py
	$(BIN)/python benchmarks/ppo_steps.py
	$(BIN)/python benchmarks/transfer.py
	$(BIN)/python benchmarks/policies.py
	$(BIN)/python benchmarks/learners.py
	$(BIN)/python benchmarks/meta_gradients.py
	$(BIN)/pytest -m long
