PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SPEECH ?= ../shared/speech
PEERS ?= $(HOME)/.cache/harken/peers

.PHONY: install demo test test-install bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[demo,dev,export,parquet,serve,transformers]"
	touch $@

.venv/kenlm: .venv/installed tests/install_kenlm.sh
	sh tests/install_kenlm.sh $(BIN)/python
	touch $@

demo: install
	$(BIN)/harken demo

test: .venv/kenlm
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-install:
	PYTHON=$(PYTHON) sh tests/installing.sh

$(PEERS)/installed: benchmarks/peers/install.sh
	sh benchmarks/peers/install.sh "$(PEERS)"
	touch $@

BENCHMARKS ?= training_epoch joint_search transducer_loss transducer_search prefix_search lm_search features \
	start_up scaling pretrained

bench: install $(PEERS)/installed
	set -e; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python benchmarks/$$name.py "$(SPEECH)" "$(PEERS)"; \
	done

# It installs nothing, so that it can run where there is no network. A failed test does not stop the timings.
bench-gpu: GPU_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
bench-gpu: export PYTHONPATH = src
bench-gpu:
	@$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA GPU here.')"
	$(GPU_PYTHON) -m pytest tests/kernels/test_gpu.py tests/kernels/test_transducer_loss.py; tests=$$?; \
		$(GPU_PYTHON) benchmarks/gpu.py --peers "$(PEERS)" && exit $$tests
