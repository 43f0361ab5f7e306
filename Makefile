# Every target sets up what it needs in .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --editable

.PHONY: docs cookbook-check demo test lint proofs climate-check gpu-check install-check versions-check

demo: .venv/.base
	$(BIN)/reroute demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the tutorials, and builds the manual into build/site.
docs: .venv/.dev
	$(INSTALL) ".[docs]"
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

proofs:
	bash proofs/check.sh

# The cookbook's recipes that need heavy packages: ONNX Runtime, JAX, XGBoost, PEFT and NeuralFoil.
cookbook-check: .venv/.dev
	$(INSTALL) ".[cookbook]"
	COOKBOOK=1 $(BIN)/pytest -W default tests/library/test_cookbook.py -k "LoRA or ONNX or JAX or XGBoost or NeuralFoil"

# Every stage of the climate benchmark, on the real GCM, at a size whose figures mean nothing.
climate-check: .venv/.dev
	$(INSTALL) ".[gcm]"
	work=$$(mktemp -d) && $(BIN)/reroute bench climate --size tiny --work "$$work" && rm -r "$$work"

# The GPU's tests, then its rows of the speed benchmark, the most important first. A piece that has passed
# leaves a file in runs/gpu-check and is not repeated. `make runs/gpu-check/ace2-rollout` runs one alone.
GPU_PIECES := tests ace2-rollout ace2-finetune fno-32-sweep fno-32-finetune fno-128-sweep fno-128-finetune
gpu-check: $(addprefix runs/gpu-check/,$(GPU_PIECES))

runs/gpu-check/%: | .venv/.dev
	@$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU.')"
	$(if $(filter tests,$*),GPU_CHECK=1 $(BIN)/pytest tests/fast/test_gpu.py,$(BIN)/reroute bench speed gpu-$*)
	@mkdir -p $(@D) && touch $@

# Runs the demo outside the checkout, installed from a built wheel and then from a git URL.
install-check:
	PYTHON=$(PYTHON) bash .ci/install-check

# The core tests on the lowest versions that we allow, beside Anemoi and Aurora, and on the newest Python.
versions-check:
	PYTHON=$(PYTHON) bash .ci/versions-check

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	@echo "Installing ReRoute into .venv, which takes a few minutes the first time."
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	@echo "Installing ReRoute and its test tools into .venv, which takes a few minutes the first time."
	$(INSTALL) ".[dev,ace,onnx,rrtmg,examples]"
	@touch $@ .venv/.base
