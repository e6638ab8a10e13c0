PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
LANES ?= 4 8 16
VULKAN_TESTS ?= tests/passes/test_portable_collectives.py tests/ops/test_portable_library.py

.PHONY: demo test frameworks test-proofs test-frameworks test-headers test-vulkan lint clean

demo: $(VENV)/.installed
	$(BIN)/reducegen prove examples/warp_sum.rk --arch sm_80 --expect redux
	$(BIN)/reducegen prove examples/warp_sum.rk --arch sm_75 --expect shuffle
	mkdir -p build
	$(BIN)/python -c "import numpy; numpy.save('build/x.npy', numpy.arange(128, dtype='u4'))"
	$(BIN)/reducegen run examples/warp_sum.rk x=build/x.npy

test: $(VENV)/.installed
	$(PYTEST) --ignore tests/proof --ignore tests/frameworks --ignore tests/export

test-proofs: $(VENV)/.installed
	$(PYTEST) tests/proof

# torch's and JAX's compilers and transforms.
test-frameworks: frameworks
	$(PYTEST) tests/frameworks

# The CUDA C++ headers, under nvcc and NVRTC, and on a GPU that g++ simulates.
test-headers: $(VENV)/.installed
	$(BIN)/pip install --quiet --requirement .ci/headers.txt
	$(PYTEST) tests/export

# With these, `make test` also runs the tests on torch, JAX and Arrow arrays.
frameworks: $(VENV)/.installed
	$(BIN)/pip install --quiet --requirement .ci/frameworks.txt
	$(BIN)/python -c "import torch; assert not torch.version.cuda, 'pip found no CPU build of torch'"

# Again at each subgroup size. Lavapipe has a lane for each 32 bits of its vector width.
test-vulkan: $(VENV)/.installed
	for lanes in $(LANES); do \
	    LP_NATIVE_VECTOR_WIDTH=$$((32 * lanes)) REDUCEGEN_VULKAN_DEVICE=llvmpipe EXPECTED_VULKAN_ARCH=vulkan-$$lanes \
	    $(BIN)/pytest -q -m vulkan $(VULKAN_TESTS) || exit; \
	done

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
