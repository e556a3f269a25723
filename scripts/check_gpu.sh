#!/usr/bin/env bash
# Usage: scripts/check_gpu.sh [STAGE...]     With no stage, all of them.
#
#   build                          the kernels for this machine's card, and the doctor
#   kernels, models, training      the tests that need a GPU
#   memcheck, racecheck, synccheck compute-sanitizer, on our kernels
#   job-bf16, job-fp16             train, stop, resume, evaluate with wer=gpu, and transcribe
#   compile                        the tests of trainer.compile
#   loss, joiner, tdt, step, search, parakeet    the benchmarks, on the workloads in docs/results.md
#
# Each stage runs alone, and fails if it takes over eight minutes. It works offline, on a copy in build/check_gpu, and
# installs nothing. It needs Python with asr_app's dependencies, pybind11, cmake, g++ and a CUDA toolkit. The tests
# and benchmarks also need the `dev` extra.
#
#   PYTHON        the interpreter
#   ASR_APP_CUDA  the toolkit, if not that of the nvcc on the PATH
#   AN4           a clone of AN4, for the jobs to train on in place of the demo's corpus
#   DEVICE=cpu    a rehearsal, at tiny sizes, of the stages that can run without a card
set -euo pipefail

card_only=(kernels models training memcheck racecheck synccheck)
anywhere=(job-bf16 job-fp16 compile loss joiner tdt step search parakeet)
all=(build "${card_only[@]}" "${anywhere[@]}")
python=$(command -v "${PYTHON:-python3}" | xargs -d '\n' realpath --no-symlinks)
device=${DEVICE:-cuda}
source=$(cd "$(dirname "$0")/.." && pwd)
work=$source/build/check_gpu
die() { echo "check_gpu: $*" >&2; exit 1; }

needs_card() { [ "$device" = cuda ] || die "this stage needs a GPU"; }

# A test that is skipped has shown nothing, so it fails the stage. pytest's report says so, wherever its output ends.
tests() {
  local report=$work/tests.xml
  rm -f "$report"
  "$@" -q -rs --junitxml "$report"
  grep -q '<testsuite [^>]*skipped="0"' "$report" || die "some tests were skipped"
}

kernel_tests=(tests/loss tests/metrics tests/compat tests/native)

# Without torch's caching allocator each tensor is an allocation of its own, so memcheck sees its bounds. Only our
# kernels are instrumented, and only on tests that between them reach each one's branches. torch probes the driver with
# calls that may fail, which are no fault.
sanitize() {
  local chosen='options_combine or any_shape or memory_layout or only_the_device or plain_joiner or plain_algorithms'
  local tdt='test_tdt and (matches_the_oracle or any_set or any_layout or no_path)'
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 tests compute-sanitizer --tool "$@" --error-exitcode 1 --kernel-name kns=3asr4cuda \
    "$python" -m pytest -m 'gpu and not slow' -k "$chosen or in_the_band or test_ctc or $tdt" "${kernel_tests[@]}"
}

job() {
  local run=$work/runs/$1 data=(experiment=demo) options=("precision=$1" wer=gpu) epochs=(4 9)
  [ -z "${AN4:-}" ] || { data=(experiment=an4 "data.root=$AN4"); epochs=(10 20); }
  if [ "$device" = cpu ]; then
    options[1]=wer=cpu
    epochs=(1 2)
    # An untrained model never stops writing, which makes a beam slow.
    data+=(trainer.limit_train_batches=2 trainer.limit_val_batches=1 decoding=greedy decoding.max_symbols_per_frame=1)
  fi
  rm -rf "$run"
  for length in "${epochs[@]}"; do
    "$python" -m asr_app.train "${data[@]}" "${options[@]}" "trainer.accelerator=$device" "trainer.max_epochs=$length" \
      "run_dir=$run"
  done
  grep -q Resuming "$run/train.log" || die "the second leg did not resume"
  "$python" -m asr_app.evaluate "checkpoint=$run" "${options[@]}" "device=$device" | tee "$run/scores.txt"
  "$python" -m asr_app.transcribe "checkpoint=$run" "${options[0]}" "device=$device" audio=tests/stored_runs/v1/speech.flac
  # A rehearsal's four steps learn nothing.
  [ "$device" = cpu ] || awk '/^%WER/ { learnt = $2 < 50 } END { exit !learnt }' "$run/scores.txt" ||
    die "the model has not learnt: its WER is 50% or more"
}

# Usage: benchmark NAME OPTIONS_ON_A_CARD OPTIONS_IN_A_REHEARSAL
benchmark() {
  local options
  if [ "$device" = cuda ]; then read -ra options <<<"$2"; else read -ra options <<<"$3"; fi
  "$python" "scripts/benchmarks/$1.py" --device "$device" "${options[@]}"
}

run_stage() {
  case $1 in
    build) "$python" -m asr_app.doctor ;;
    kernels) needs_card; tests "$python" -m pytest -m gpu "${kernel_tests[@]}" ;;
    models) needs_card; tests "$python" -m pytest -m 'gpu and not slow' "${kernel_tests[@]/#/--ignore=}" --ignore=tests/training ;;
    training) needs_card; tests "$python" -m pytest -m 'gpu and not slow' tests/training ;;
    memcheck) needs_card; sanitize memcheck --report-api-errors no ;;
    racecheck | synccheck) needs_card; sanitize "$1" ;;
    job-bf16) job bf16-mixed ;;
    job-fp16) job 16-mixed ;;
    compile) tests "$python" -m pytest -m slow -k "test_compile and $device" tests/training ;;
    loss) benchmark loss '' '--workloads tiny' ;;
    joiner) benchmark joiner '--dtypes fp32 bf16 fp16' '--dtypes fp32 --utterances 1' ;;
    tdt)
      benchmark loss --tdt '--tdt --workloads tiny'
      benchmark joiner --tdt '--tdt --dtypes fp32 --utterances 1' ;;
    step) benchmark step precision=bf16-mixed '--steps 1 model=tiny batch.max_seconds=20 trainer.accumulate_grad_batches=1' ;;
    search) benchmark decoding '' '--utterances 2' ;;
    parakeet) benchmark parakeet_step '' '--layers 1 --utterances 2 --seconds 2 --steps 1' ;;
  esac
}

prepare() {
  if [ "$device" = cpu ]; then
    export ASR_APP_CUDA=${ASR_APP_CUDA:-off}
  else
    local card
    card=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null) ||
      die "torch sees no GPU; DEVICE=cpu rehearses what it can without one"
    if [ -z "${ASR_APP_CUDA:-}" ]; then
      command -v nvcc >/dev/null || die "there is no nvcc on the PATH; set ASR_APP_CUDA to a toolkit's folder"
      # nvcc may be a link or a wrapper, so it is asked where it lives.
      ASR_APP_CUDA=$(nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ _HERE_=\(.*\)\/bin$/\1/p')
    fi
    export ASR_APP_CUDA ASR_APP_CUDA_ARCHS=${ASR_APP_CUDA_ARCHS:-$card}
    export PATH=$PATH:$ASR_APP_CUDA/bin  # For compute-sanitizer.
  fi
  rm -rf "$work/tree"
  mkdir -p "$work/tree"
  cp -r "$source"/{asr_app,csrc,docs,scripts,tests,pyproject.toml} "$work/tree"
  cp -r "$source/conf" "$work/tree/asr_app"
  # Only what has changed is compiled again.
  cmake -S "$source" -B "$work/cmake" -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$python" \
    -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)" >/dev/null
  cmake --build "$work/cmake" --parallel "$(nproc)" >&2
  cmake --install "$work/cmake" --prefix "$work/tree" >/dev/null
  # Carried packages stay within reach, by absolute paths.
  PYTHONPATH=$("$python" -c 'import os, sys; print(":".join(map(os.path.abspath, filter(None, sys.argv[1].split(":")))))' \
    "$work/tree:${PYTHONPATH:-}")
  export PYTHONPATH PYTHON=$python AN4=${AN4:+$(realpath "$AN4")}
  # An editable install of asr_app would otherwise answer in the place of this build.
  echo 'import sys; sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in type(f).__name__]' \
    >"$work/tree/sitecustomize.py"
  (cd "$work/tree" && "$python" -c 'import sys, asr_app.native._kernels as m; sys.exit(not m.__file__.startswith(sys.argv[1]))' \
    "$work") || die "another installation of asr_app hides this build"
}

# A stage has a shell of its own, in which any failed command ends it.
if [ "${1:-}" = --inside ]; then
  cd "$work/tree"
  run_stage "$2"
  exit
fi

[[ $device =~ ^(cuda|cpu)$ ]] || die "DEVICE must be cuda or cpu"
stages=("$@")
if [ $# -eq 0 ]; then
  if [ "$device" = cuda ]; then stages=("${all[@]}"); else stages=(build "${anywhere[@]}"); fi
fi
for stage in "${stages[@]}"; do
  [[ " ${all[*]} " == *" $stage "* ]] || die "there is no stage '$stage'; choose among: ${all[*]}"
done
prepare

passed=() failed=() left_out=()
for stage in "${all[@]}"; do
  if [[ " ${stages[*]} " != *" $stage "* ]]; then
    left_out+=("$stage")
    continue
  fi
  echo "== $stage"
  began=$SECONDS status=0
  timeout --kill-after 20 480 bash "$source/scripts/check_gpu.sh" --inside "$stage" </dev/null || status=$?
  [ $status -ne 124 ] || echo "check_gpu: $stage took over eight minutes" >&2
  if [ $status -eq 0 ]; then passed+=("$stage"); else failed+=("$stage"); fi
  echo "== $stage: status $status, $((SECONDS - began)) s"
done
[ "$device" = cuda ] || echo "This was a rehearsal on the CPU. No GPU was checked."
echo "Passed: ${passed[*]:-none}"
echo "Not run: ${left_out[*]:-none}"
[ ${#failed[@]} -eq 0 ] || die "failed: ${failed[*]}"
