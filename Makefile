# make demo        compile a model's gradient, show its kernels and run it
# make test        run the Rust tests, with a sample of the file tests
# make test-all    run those, the other file tests, and the Python package's on its wheel
# make wheel       build the Python package into target/wheels
# make bench       install the peers and print the tables of docs/performance.md; ONLY="ops CTC" picks some
# make fuzz        fuzz the readers of text, ONNX, Paddle, programs and tuning files
# make snapshots   write the snapshots under tests/snapshots again
# make gpu-bundle  pack target/gradfuse-gpu.tar.xz, which checks and times a GPU that has no Rust
# make build       build target/release/gradfuse

PROFILE ?= release
PYTHON ?= python3

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
apt_install = $(SUDO) apt-get update -qq; \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(1)
PACKAGES ?= --package gradfuse
CARGO_FLAGS := --locked --profile $(PROFILE) $(PACKAGES)
BUILT := target/$(PROFILE:dev=debug)
GRADFUSE := $(BUILT)/gradfuse

# PTX must assemble with the oldest ptxas that we support and with a recent one.
PTXAS := nvidia/cuda_nvcc/bin/ptxas
PTXAS_PACKAGE_cu11 := nvidia-cuda-nvcc-cu11==11.7.99
PTXAS_PACKAGE_cu12 := nvidia-cuda-nvcc-cu12==12.9.86

VENV := target/tools/venv
# PyTorch takes gigabytes, which uv installs several times as fast as pip.
INSTALL := $(VENV)/bin/uv pip install --quiet --python $(VENV)
WHEELS ?= target/wheels

FUZZ_SECONDS ?= 600
FUZZ_SEEDS_text := examples tests/files tests/control
FUZZ_SEEDS_pir := target/fuzz-seeds/paddle3
FUZZ_SEEDS_pdmodel := target/fuzz-seeds/paddle2
FUZZ_SEEDS_program := crates/runtime/tests/saved
FUZZ_SEEDS_tuning := fuzz/seeds/tuning

BUNDLE := target/gradfuse-gpu
MOST_BUNDLE_MIB := 40

.PHONY: build demo test test-all rest-test python-test wheel bench fuzz snapshots gpu-cases gpu-bundle llvm static-llvm

build: llvm
	cargo build $(CARGO_FLAGS) --bins --examples

demo: build
	@mkdir -p target/demo
	$(GRADFUSE) grad examples/norm_slice_ctc.gf --wrt '*' -o target/demo/grad.gf
	$(GRADFUSE) compile target/demo/grad.gf --emit kernels -o target/demo/kernels.txt
	@grep -A 8 ': kernel(' target/demo/kernels.txt | cut -c 1-100
	@echo 'These are the first lines of each kernel. The rest is in target/demo/kernels.txt.'
	$(BUILT)/examples/demo target/demo/inputs.safetensors
	$(GRADFUSE) bench target/demo/grad.gf --inputs target/demo/inputs.safetensors
	$(GRADFUSE) check target/demo/grad.gf --inputs target/demo/inputs.safetensors
	$(GRADFUSE) run target/demo/grad.gf --inputs target/demo/inputs.safetensors

TEST_TOOLS := llvm target/tools/cu11/$(PTXAS) target/tools/cu12/$(PTXAS)
CARGO_TEST := PTXAS_OLD="$(CURDIR)/target/tools/cu11/$(PTXAS)" \
	PTXAS_NEW="$(CURDIR)/target/tools/cu12/$(PTXAS)" cargo test --locked --workspace

test: $(TEST_TOOLS)
	GRADFUSE_MATRIX=sample $(CARGO_TEST)

test-all: test rest-test python-test

rest-test: $(TEST_TOOLS)
	GRADFUSE_MATRIX=rest $(CARGO_TEST) --test files --test assembly

# They run on the installed wheel, and the CUDA ones on the stand-in driver that the Rust tests build.
python-test: test $(VENV)/has-test-tools
	$(MAKE) wheel PROFILE=dev WHEELS=target/test-wheels
	$(INSTALL) --reinstall --no-deps target/test-wheels/*.whl
	$(VENV)/bin/python -B -m pytest --quiet --numprocesses 2 --dist loadfile

wheel: static-llvm $(VENV)/has-maturin
	rm -f $(WHEELS)/gradfuse-*.whl
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" maturin build --profile $(PROFILE) --out $(WHEELS) $(WHEEL_FLAGS)

$(VENV)/has-maturin:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(call apt_install,python3-venv); }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check uv 'maturin[patchelf]'
	touch $@

$(VENV)/has-test-tools: $(VENV)/has-maturin python/tests/requirements.txt
	$(INSTALL) --requirements python/tests/requirements.txt
	touch $@

bench: wheel $(VENV)/has-peers
	$(INSTALL) --reinstall --no-deps $(WHEELS)/*.whl
	$(VENV)/bin/python -B benches/run.py $(ONLY)

# OpenVINO goes without its telemetry, and of RapidOCR only the PP-OCR files are needed.
$(VENV)/has-peers: $(VENV)/has-maturin benches/requirements.txt
	$(INSTALL) --requirements benches/requirements.txt
	$(INSTALL) --no-deps openvino rapidocr==3.10.0 rapidocr-onnxruntime==1.4.4
	touch $@

fuzz: fuzz-text fuzz-onnx fuzz-pir fuzz-pdmodel fuzz-program fuzz-tuning

# The readers are safe Rust, so they need no sanitizer, and hence no nightly compiler.
fuzz-%: target/tools/bin/cargo-fuzz
	$< fuzz build --sanitizer none $*
	mkdir -p fuzz/corpus/$* fuzz/artifacts
	ulimit -v 2000000; fuzz/target/*/release/$* fuzz/corpus/$* $(FUZZ_SEEDS_$*) \
		-artifact_prefix=fuzz/artifacts/$*- -max_total_time=$(FUZZ_SECONDS) -timeout=10 -max_len=65536

fuzz-pir: $(FUZZ_SEEDS_pir)
fuzz-pdmodel: $(FUZZ_SEEDS_pdmodel)

# Each joins a program and its weights, as fuzz/targets/paddle.rs parts them.
target/fuzz-seeds/%: crates/paddle/tests/models/%
	mkdir -p $@
	for model in $</*; do \
		{ find $$model -name '*.json' -o -name '*.pdmodel' | xargs cat; printf '\nweights\n'; \
			find $$model -name '*.pdiparams' -exec cat {} +; } >$@/$${model##*/}; \
	done

target/tools/bin/cargo-fuzz:
	cargo install --locked --debug --root target/tools cargo-fuzz

snapshots: llvm
	rm -f tests/snapshots/*
	INSTA_UPDATE=always cargo test --locked --workspace --test examples stages::

$(VENV)/has-onnx: $(VENV)/has-maturin
	$(INSTALL) onnx
	touch $@

gpu-cases: llvm $(VENV)/has-onnx
	rm -rf $(BUNDLE) $(BUNDLE).tar.xz
	cargo build --locked --workspace --example export_cases
	target/debug/examples/export_cases $(BUNDLE)
	$(VENV)/bin/python -B tests/bundle/make_model.py $(BUNDLE)/model
	cp LICENSE $(filter-out %/make_model.py,$(wildcard tests/bundle/*.py)) $(BUNDLE)
	cp docs/gpu-bundle.md $(BUNDLE)/README.md

# The wheel has the command line too, so LLVM travels once.
gpu-bundle: gpu-cases
	$(MAKE) wheel WHEELS=target/bundle-wheel \
		WHEEL_FLAGS='-- -C link-arg="$(CURDIR)/tests/bundle/arc4random.c"'
	$(PYTHON) -m zipfile --extract target/bundle-wheel/*.whl $(BUNDLE)
	XZ_OPT=-T0 tar --create --xz --sort=name --owner=0 --group=0 --file $(BUNDLE).tar.xz \
		--directory $(dir $(BUNDLE)) $(notdir $(BUNDLE))
	@du -h $(BUNDLE).tar.xz
	@test $$(wc -c <$(BUNDLE).tar.xz) -lt $$(($(MOST_BUNDLE_MIB) << 20)) \
		|| { echo 'The archive is past its limit of $(MOST_BUNDLE_MIB) MiB.' >&2; exit 1; }

target/tools/%/$(PTXAS):
	@$(PYTHON) -m pip --version >/dev/null || { $(call apt_install,python3-pip); }
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target target/tools/$* $(PTXAS_PACKAGE_$*)

llvm:
	@for config in llvm-config-22 llvm-config "$$LLVM_SYS_221_PREFIX/bin/llvm-config"; do \
		"$$config" --version 2>/dev/null | grep -q '^22\.' \
			&& test -d "$$("$$config" --includedir)/llvm-c" && exit 0; \
	done; \
	echo 'Installing llvm-22-dev'; \
	command -v apt-get >/dev/null && { $(call apt_install,llvm-22-dev); } && exit 0; \
	echo 'gradfuse needs LLVM 22 with its headers and shared library. Install llvm-22-dev (from' >&2; \
	echo 'apt.llvm.org if your release lacks it) or your system'"'"'s equivalent. Then put its' >&2; \
	echo 'llvm-config on PATH, or set LLVM_SYS_221_PREFIX to the folder that holds its bin/.' >&2; \
	exit 1

STATIC_PACKAGES := libpolly-22-dev libzstd-dev zlib1g-dev xz-utils

static-llvm: llvm
	@if ! command -v dpkg >/dev/null; then \
		echo 'Assuming that this system has its equivalents of $(STATIC_PACKAGES)'; \
	elif ! dpkg --status $(STATIC_PACKAGES) >/dev/null 2>&1; then \
		echo 'Installing $(STATIC_PACKAGES)'; \
		$(call apt_install,$(STATIC_PACKAGES)); \
	fi
