# Needs make, Java 17+ and any `python3`, which only installs uv. uv finds or downloads the interpreter that
# .python-version names. Environments are created inside this directory.
PYTHON_VERSION := $(shell cat .python-version)
LOWEST_PYTHON_VERSION := 3.11
UV := .tools/bin/uv
BIN := .venv/bin
AIRFLOW_PORT ?= 8080

# Each stamp file names its interpreter, so an environment that another version created is replaced.
MAIN_ENVIRONMENT := .venv/.installed-$(PYTHON_VERSION)
AIRFLOW_ENVIRONMENT := .venv-airflow/.installed-$(PYTHON_VERSION)
LOWEST_ENVIRONMENT := .venv-lowest/.installed-$(LOWEST_PYTHON_VERSION)

.PHONY: install install-lowest demo airflow airflow-lock test test-lowest test-slow lint executor environment peers java

install: $(MAIN_ENVIRONMENT)

install-lowest: $(LOWEST_ENVIRONMENT)

demo: java install
	$(BIN)/hierlib demo

# The tests run in three parallel parts. Airflow's mostly wait for its scheduler.
# The targets in THEN start as those parts end.
# Idle BLAS threads would busy-wait, and take CPU time from the other parts.
JOB_TESTS := tests/engine tests/operations tests/registry tests/review tests/stored
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -p no:cacheprovider

test: java install $(AIRFLOW_ENVIRONMENT)
	$(MAKE) --no-print-directory -j3 test-rest test-dags test-jobs $(THEN)

.PHONY: test-dags test-jobs test-rest
test-dags:
	$(PYTEST) tests/airflow

test-jobs:
	$(PYTEST) $(JOB_TESTS)

test-rest:
	$(PYTEST) $(addprefix --ignore=,tests/airflow $(JOB_TESTS))

# Scoring on Python 3.11, Spark 3.5 and pandas 2.3: the lowest versions that pyproject.toml allows. The main environment
# trains the model. Only modules with the marker are collected, since others import packages that this environment lacks.
test-lowest: MARKERS ?= not slow
test-lowest: java install install-lowest
	TRAINING_PYTHON=$(CURDIR)/$(BIN)/python NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/numba \
		.venv-lowest/bin/pytest -q -p no:cacheprovider -m 'lowest and $(MARKERS)' \
		$$(grep -rl --include='*.py' mark.lowest tests | sort)

# The DAGs on the demo data, with an input for each date from a week ago to a week ahead.
airflow: $(AIRFLOW_ENVIRONMENT) .hierlib/demo/scored-fast/_manifest.json | java install
	@mkdir -p .hierlib/demo/incoming
	@for date in $$($(BIN)/python -c 'from datetime import *; print(*(date.today() + timedelta(n) for n in range(-7, 8)))'); do \
		file=.hierlib/demo/incoming/$$date.csv; test -e $$file || cp .hierlib/demo/answers.csv $$file; done
	@.venv-airflow/bin/python airflow_dags/run_local.py --port $(AIRFLOW_PORT)

.hierlib/demo/scored-fast/_manifest.json: | java install
	HIERLIB_HOME=.hierlib $(BIN)/hierlib demo

airflow-lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version $(LOWEST_PYTHON_VERSION) --no-annotate \
		--custom-compile-command "make airflow-lock" airflow_dags/requirements.in -o airflow_dags/requirements.txt

# The tests that start many processes or Spark jobs.
test-slow: java install install-lowest $(AIRFLOW_ENVIRONMENT)
	$(PYTEST) -m slow
	$(MAKE) --no-print-directory test-lowest MARKERS=slow

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Archives for a cluster's nodes, with the interpreter that PYTHON names by version or path. `executor` has what Spark's
# executors need to score with all but the text networks, and `environment` has everything. WITH adds dependency groups.
executor environment: PYTHON ?= $(PYTHON_VERSION)
executor environment: EXECUTOR ?= build/$@
executor: GROUP_FLAGS = $(addprefix --only-group ,executor $(WITH))
environment: GROUP_FLAGS = --no-dev $(addprefix --group ,$(WITH))
executor environment: | $(UV)
	rm -rf build/lib  # setuptools would pack the modules that an earlier build left there.
	$(UV) venv --quiet --clear --python $(PYTHON) $(EXECUTOR)
	$(UV) export --quiet --frozen --no-emit-project --no-hashes --python $(PYTHON) $(GROUP_FLAGS) -o $(EXECUTOR)/requirements.txt
	$(UV) pip install --quiet --python $(EXECUTOR) --target $(EXECUTOR)/archive/packages --no-deps \
		--reinstall-package hierlib --requirement $(EXECUTOR)/requirements.txt .
	$(EXECUTOR)/bin/python tools/pack_environment.py $(EXECUTOR)/archive $(EXECUTOR).tar.gz

# fastText, for the benchmarks. It needs a C++ compiler.
peers: install
	$(UV) sync --frozen --inexact --group peers

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { echo "Spark needs Java 17 or newer: install it (apt install openjdk-17-jre-headless, or brew install openjdk@17)." >&2; exit 2; }

# Inside this directory, pyenv would refuse to start `python3` unless it has the version in .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv

$(MAIN_ENVIRONMENT): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --inexact --compile-bytecode --python $(PYTHON_VERSION)
	touch $@

# It leaves out what only training and sentence encoders need.
$(LOWEST_ENVIRONMENT): pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(LOWEST_PYTHON_VERSION) .venv-lowest
	printf '%s\n' tensorflow keras keras-hub openvino h5py huggingface-hub > .venv-lowest/excluded.txt
	$(UV) pip install --quiet --python .venv-lowest --resolution lowest-direct --excludes .venv-lowest/excluded.txt \
		--requirement pyproject.toml --editable .
	$(UV) pip install --quiet --python .venv-lowest hypothesis psutil pytest
	touch $@

$(AIRFLOW_ENVIRONMENT): airflow_dags/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv-airflow
	$(UV) pip sync --quiet --compile-bytecode --python .venv-airflow/bin/python $<
	touch $@
