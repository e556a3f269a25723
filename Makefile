PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find cmake csrc -type f)
CXX_FILES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: install demo test test-slow test-asan lint format image image-test

install: .venv/installed

# Python files are used where they lie; the kernels are compiled again when their sources change.
.venv/installed: $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m asr_app.train

test: install
	$(BIN)/python -m pytest -n auto --dist worksteal

# The real Parakeet takes gigabytes, so each file that loads it has a process of its own, with nothing beside it.
test-slow: install
	$(BIN)/python -m pytest -n auto --dist worksteal -m slow --ignore-glob '*/test_real_parakeet.py'
	for file in $$(find tests -name test_real_parakeet.py | sort); do $(BIN)/python -m pytest -m slow $$file || exit; done

# The CUDA source, emulated, under AddressSanitizer. libstdc++ is preloaded too, so that exceptions still work.
test-asan: install
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 \
	$(BIN)/python -m pytest --capture=sys -k 'emulated-shuffled or test_emulator' tests/loss tests/metrics tests/compat tests/native

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# -S leaves out the editable install, whose mapping of conf/ would make tests/ look like part of the package.
	PYTHONPATH="$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" $(BIN)/python -S $(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

# With docker, podman or buildah. scripts/image.sh lists the variables, such as AN4.
image:
	scripts/image.sh build $(BUILD_OPTIONS)

image-test: install
	PYTHON=$(BIN)/python scripts/image.sh test $(STAGES)
