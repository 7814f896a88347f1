PYTHON ?= python3
# Chainer needs NumPy 1, and does not install on a later Python.
CHAINER_PYTHON ?= python3.11
BIN := .venv/bin
OUT ?= runs/hop-$(shell date +%Y%m%d-%H%M%S)
OUT := $(OUT)

.PHONY: install run test lint test-slow test-docs test-oldest test-newest test-suites \
	test-chainer test-cluster bench docs soak reproduce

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

test-slow: install
	$(BIN)/python -m compileall -q epg
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

test-docs: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m docs

# The two ends of the ranges in pyproject.toml. Python compiles only the modules that it imports.
ENDS_INSTALL := -m pip install --quiet --no-compile hypothesis psutil pytest pytest-timeout
PHYSICS_TESTS := $(addprefix tests/tasks/test_,families.py compiled_envs.py declared_physics.py \
	robots.py spaces.py)
# A loss on mixed actions traces what it does on either kind, and a note is the same in any version.
NOT_AT_THE_ENDS := not (at_its_default_size and not mixed) and not gets_one_note_a_run
test-oldest test-newest test-suites: export PYTHONDONTWRITEBYTECODE :=

# Meta-World pins the oldest MuJoCo.
.venv-oldest/installed: pyproject.toml
	python=$$(.ci/python 3.11) && "$$python" -m venv --clear $(@D)
	pins=$$($(@D)/bin/python .ci/oldest gymnasium jax llvmlite mujoco multiprocess numba) && \
		$(@D)/bin/python $(ENDS_INSTALL) --editable '.[mpich,metaworld]' $$pins
	@touch $@

.venv-newest/installed: pyproject.toml
	python=$$(.ci/python 3.13) && "$$python" -m venv --clear $(@D)
	$(@D)/bin/python $(ENDS_INSTALL) --editable '.[mpich]'
	@touch $@

# The newest MuJoCo that Fetch runs on.
.venv-suites/installed: pyproject.toml
	python=$$(.ci/python 3.11) && "$$python" -m venv --clear $(@D)
	$(@D)/bin/python $(ENDS_INSTALL) --editable '.[mpich,gymnax,robotics,sb3]' minigrid \
		'shimmy[dm-control]' alembic mlflow-skinny torch==2.13.0 wandb
	@touch $@

test-suites: .venv-suites/installed
	.venv-suites/bin/pytest -p no:cacheprovider $(wildcard tests/suites/test_other_*.py)

# The main venv has the newest MuJoCo and Gymnasium already, so its tests cover their physics.
test-oldest: MORE_TESTS := $(PHYSICS_TESTS) tests/suites/test_metaworld.py
test-oldest test-newest: test-%: .venv-%/installed
	.venv-$*/bin/pytest -p no:cacheprovider -k '$(NOT_AT_THE_ENDS)' tests/jit $(MORE_TESTS)
	rm -rf .venv-$*/run
	.venv-$*/bin/epg train --env PointGoal --epochs 2 --population 4 --updates 8 --workers 2 \
		--out .venv-$*/run
	! grep XLA .venv-$*/run/log.txt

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

bench: .venv-bench/installed .venv-newest/installed
	.venv-bench/bin/python -m compileall -q epg
	.venv-bench/bin/python -m benchmarks.speed $(PARTS)

docs: install
	$(BIN)/python docs/settings.py >docs/settings.md

soak: install
	$(BIN)/python benchmarks/soak.py

reproduce: install .venv-oldest/installed .venv-suites/installed
	$(BIN)/python benchmarks/reproduce.py
	$(BIN)/python benchmarks/published.py pearl sparse outside
	.venv-oldest/bin/python benchmarks/published.py ml10
	$(BIN)/python benchmarks/ppo_steps.py
	$(BIN)/python benchmarks/portable.py
	$(BIN)/python benchmarks/paper_search.py
	$(BIN)/python benchmarks/paper_experiments.py
	.venv-oldest/bin/python benchmarks/suites.py meta_world
	.venv-suites/bin/python benchmarks/suites.py fetch by_id
	$(BIN)/python benchmarks/policies.py
	$(BIN)/python benchmarks/learners.py
	$(BIN)/python benchmarks/meta_gradients.py
	$(BIN)/python benchmarks/rl2.py
	$(BIN)/python benchmarks/comparison.py
	$(BIN)/python benchmarks/several_agents.py
	$(BIN)/python benchmarks/long_runs.py
	$(BIN)/pytest -m long
