#!/usr/bin/env bash
# Usage: scripts/image.sh build [OPTION...]   The options go to the engine, as in --build-arg ASR_APP_CUDA_ARCHS=90.
#        scripts/image.sh test [STAGE...]     Runs check_image.sh's stages in the image. With no stage, all of them.
#
# The test runs on the CPU, as a user whom the image does not know, with read-only data and 1 MB of shared memory.
# Then it scores the same checkpoints outside the image. It leaves its runs in build/check_image.
#
#   ENGINE      docker, podman or buildah. By default, the first that works.
#   IMAGE       the image's name, by default asr_app
#   AN4         for the test: a clone of github.com/cmusphinx/an4
#   MODEL       the pretrained start, by default openai/whisper-tiny. It is downloaded outside the image.
#   CHECKPOINT  a further AN4 model, to score in and outside the image
#   PYTHON      the interpreter outside the image, which has asr_app and its `pretrained` extra
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
image=${IMAGE:-asr_app}
runs=$source/build/check_image
die() { echo "image: $*" >&2; exit 1; }

# A client may be installed where no engine answers it.
find_engine() {
  local candidates=${ENGINE:-docker podman buildah}
  for engine in $candidates; do
    if "$engine" info >/dev/null 2>&1; then return; fi
  done
  die "no engine works (tried: $candidates). Install or start docker, podman or buildah"
}

build() {
  case $engine in
    buildah) buildah bud --layers --tag "$image" "$@" "$source" ;;
    *) "$engine" build --tag "$image" "$@" "$source" ;;
  esac
}

# Prints the Hugging Face cache that holds the model.
download() {
  "$python" - "$1" <<'PYTHON'
import sys
import huggingface_hub as hub

hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.safetensors"])
print(hub.constants.HF_HUB_CACHE)
PYTHON
}

run_inside() {
  local model=${MODEL:-openai/whisper-tiny} cache
  cache=$(download "$model")
  local options=(--user 4242:4242 --env "MODEL=$model" --env HF_HUB_CACHE=/models --env HF_HUB_OFFLINE=1)
  options+=(--volume "$(realpath "$AN4"):/data:ro" --volume "$cache:/models:ro" --volume "$runs:/workspace/runs")
  options+=(--volume "$source/scripts/check_image.sh:/check_image.sh:ro")
  [ -z "${OMP_NUM_THREADS:-}" ] || options+=(--env "OMP_NUM_THREADS=$OMP_NUM_THREADS")
  if [ "$engine" = buildah ]; then
    container=$(buildah from --pull=false --shm-size 1m "$image")
    trap 'buildah rm "$container" >/dev/null' EXIT
    local run=(buildah run "${options[@]}" "$container" bash /check_image.sh "$@")
    # Under chroot isolation, a container sees its caller's /dev/shm. So the caller gets a small one of its own.
    [ "${BUILDAH_ISOLATION:-}" != chroot ] ||
      run=(unshare --mount sh -c 'mount -t tmpfs -o size=1m shm /dev/shm && exec "$@"' sh "${run[@]}")
    "${run[@]}"
  else
    "$engine" run --rm --shm-size 1m "${options[@]}" --entrypoint bash "$image" /check_image.sh "$@"
  fi
}

# Each NAME.wer is what `evaluate` printed in the image for the run or checkpoint NAME.
compare_outside() {
  local scores inside outside
  for scores in "$runs"/*.wer; do
    [ -e "$scores" ] || continue
    inside=$(grep '^%WER' "$scores")
    outside=$("$python" -m asr_app.evaluate "checkpoint=${scores%.wer}" data.corpus=an4 "data.root=$AN4" device=cpu \
      2>"$scores.log" | grep '^%WER') || die "evaluate failed outside the image; see $scores.log"
    printf '%s\n  in the image: %s\n  outside it:   %s\n' "$(basename "$scores" .wer)" "$inside" "$outside"
    [ "$inside" = "$outside" ] || die "the scores differ"
  done
}

check() {
  [ -d "${AN4:-}" ] || die "the test needs AN4: git clone https://github.com/cmusphinx/an4, and set AN4=an4"
  python=${PYTHON:-python3}
  find_engine
  rm -rf "$runs"
  install -d -m 777 "$runs"
  [ -z "${CHECKPOINT:-}" ] || install -m 644 "$CHECKPOINT" "$runs/given.ckpt"
  run_inside "$@"
  compare_outside
  echo "The image passed under $engine, on the CPU: ${*:-every stage}."
}

case ${1:-} in
  build) find_engine; build "${@:2}" ;;
  test) check "${@:2}" ;;
  *) die "usage: scripts/image.sh build [OPTION...], or scripts/image.sh test [STAGE...]" ;;
esac
