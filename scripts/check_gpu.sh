#!/usr/bin/env bash
# Builds the kernels for this machine's GPU, tests them, runs compute-sanitizer, and prints the benchmarks.
#
# It works offline on a copy, and installs nothing. It needs Python with torch, pytest and pybind11, and cmake, g++
# and a CUDA toolkit: $ASR_APP_CUDA, or that of the nvcc on the PATH. torchaudio is compared with if it is there.
set -euo pipefail

python=${PYTHON:-python3}
source=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
die() { echo "check_gpu: $*" >&2; exit 1; }

if [ -z "${ASR_APP_CUDA_ARCHS:-}" ]; then
  ASR_APP_CUDA_ARCHS=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null) ||
    die "torch sees no GPU"
fi
if [ -z "${ASR_APP_CUDA:-}" ]; then
  command -v nvcc >/dev/null || die "there is no nvcc on the PATH; set ASR_APP_CUDA to a toolkit's folder"
  # nvcc may be a link or a wrapper, so it is asked where it lives.
  ASR_APP_CUDA=$(nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ _HERE_=\(.*\)\/bin$/\1/p')
fi
export ASR_APP_CUDA ASR_APP_CUDA_ARCHS
export PATH=$PATH:$ASR_APP_CUDA/bin  # For compute-sanitizer.

cp -r "$source"/{asr_app,csrc,scripts,tests,pyproject.toml} "$work"
cp -r "$source/conf" "$work/asr_app"
cmake -S "$source" -B "$work/build" -DCMAKE_BUILD_TYPE=Release \
  -DPython_EXECUTABLE="$("$python" -c 'import sys; print(sys.executable)')" \
  -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)"
cmake --build "$work/build" --parallel "$(nproc)"
cmake --install "$work/build" --prefix "$work"
cd "$work"
export PYTHONPATH=$work
# An editable install of asr_app would otherwise answer in the place of this build.
echo 'import sys; sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in type(f).__name__]' >sitecustomize.py
"$python" -c 'import sys, torch, asr_app.native._cuda_kernels as m; sys.exit(not m.__file__.startswith(sys.argv[1]))' \
  "$work" || die "another installation of asr_app hides this build"

"$python" -m asr_app.doctor
"$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || die "the kernels built, but torch sees no GPU"

# A stage that fails does not keep the later ones from running.
failed=()
stage() { echo; echo "== $1"; "${@:2}" || failed+=("$1"); }

kernel_tests=(tests/loss tests/metrics tests/compat tests/native)
stage "kernel tests" "$python" -m pytest -q -m gpu "${kernel_tests[@]}"
if "$python" -c 'import asr_app.train, kaldi_native_fbank' 2>/dev/null; then
  stage "model and training tests" "$python" -m pytest -q -m gpu tests/model tests/decoding tests/inference tests/training
else
  echo "The model and training tests are left out: they need the project's dependencies and its dev extra."
fi

# Without torch's caching allocator each tensor is an allocation of its own, so memcheck sees its bounds. Only our
# kernels are instrumented, and only on tests that between them reach each one's branches.
chosen='options_combine or any_shape or memory_layout or only_the_device or plain_joiner or plain_algorithms or in_the_band'
for tool in memcheck racecheck synccheck; do
  stage "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
    --kernel-name kns=3asr4cuda "$python" -m pytest -q -m 'gpu and not slow' -k "$chosen" "${kernel_tests[@]}"
done

stage "loss benchmark" "$python" scripts/benchmark_loss.py --device cuda
stage "joiner benchmark" "$python" scripts/benchmark_joiner.py --device cuda --dtypes fp32 bf16 fp16
stage "WER benchmark" "$python" scripts/benchmark_wer.py --device cuda
[ ${#failed[@]} -eq 0 ] || die "failed: $(IFS=,; echo "${failed[*]}")"
echo "Every stage passed."
