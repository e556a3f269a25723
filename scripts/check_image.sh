#!/usr/bin/env bash
# What `scripts/image.sh test [STAGE...]` runs inside the image, with AN4 in /data and a Hugging Face cache in /models.
#
#   contents    the user, the mounts, the extras and the doctor
#   demo        the built-in corpus
#   resume      a stop by SIGTERM and an exact resume, with loader workers in too little shared memory
#   scratch     trains on AN4, then evaluates, transcribes, aligns and exports
#   pretrained  adapts MODEL to AN4, then evaluates
#   given       evaluates CHECKPOINT, if there is one
set -euo pipefail

all=(contents demo resume scratch pretrained given)
an4=(data.corpus=an4 data.root=/data)
# With these, a tiny model learns something of AN4 within a minute.
quick=(data=an4 data.root=/data trainer.accelerator=cpu model=tiny optimizer=muon optimizer.warmup_steps=50
  batch.max_seconds=16 'augmentation.speeds=[1]' augmentation.frequency_masks=0 augmentation.time_masks_per_second=0)
die() { echo "check_image: $*" >&2; exit 1; }

# Two untrained models would agree on 100%, which shows nothing.
require_learnt() { awk '/^%WER/ { print; learnt = $2 < 90 } END { exit !learnt }' "$1" || die "$1 has no WER below 90%"; }

evaluate() {
  python -m asr_app.evaluate "checkpoint=$1" "${an4[@]}" device=cpu >"$1.wer"
  require_learnt "$1.wer"
}

contents() {
  ! getent passwd "$(id -u)" || die "the image knows this user"
  [ ! -w /data ] && [ ! -w /models ] || die "the data or the models can be written"
  [ "$(df --output=size /dev/shm | tail -n 1)" -le 1024 ] || die "/dev/shm is larger than was asked for"
  python -m asr_app.doctor | tee runs/doctor.txt
  grep -q '^CUDA kernels: CUDA' runs/doctor.txt || die "the image has no CUDA kernels"
  python - <<'PYTHON'
from importlib.metadata import distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

installed = {canonicalize_name(package.name) for package in distributions()}
needed = {canonicalize_name(Requirement(line).name) for line in requires("asr_app") if '"dev"' not in line}
assert not needed - installed, f"the image lacks {needed - installed}"
tools = installed & {"pytest", "hypothesis", "ruff", "mypy", "import-linter", "clang-format"}
assert not tools, f"the image has {tools}"
PYTHON
}

demo() {
  python -m asr_app.train run_dir=runs/demo >runs/demo.txt
  require_learnt runs/demo.txt
}

resume() {
  local train=(python -m asr_app.train "${quick[@]}" trainer.max_steps=60 trainer.limit_val_batches=1 decoding=greedy) status=0
  "${train[@]}" run_dir=runs/unbroken logger=mlflow
  train+=(run_dir=runs/stopped logger=csv trainer.log_every_n_steps=1 data.workers=2)
  "${train[@]}" &
  until [ -s runs/stopped/metrics.csv ]; do
    kill -0 $! || die "the run ended before its first step"
    sleep 0.05
  done
  kill -TERM $!
  wait $! || status=$?
  [ $status -eq 143 ] || die "SIGTERM gave the status $status, not 143"
  "${train[@]}"
  grep Resuming runs/stopped/train.log || die "the second leg did not resume"
  grep -q -e --shm-size runs/stopped/train.log || die "nothing was said of the small /dev/shm"
  python - <<'PYTHON'
import torch

unbroken, stopped = (torch.load(f"runs/{name}/checkpoints/last.ckpt")["weights"] for name in ("unbroken", "stopped"))
torch.testing.assert_close(stopped, unbroken, rtol=0, atol=0)
PYTHON
}

scratch() {
  python -m asr_app.train "${quick[@]}" trainer.max_epochs=3 run_dir=runs/scratch
  evaluate runs/scratch
  local audio
  audio=$(find /data -name 'cen8-fcaw-b.*' -print -quit)
  echo "eleven twenty seven fifty seven" >runs/said.txt
  python -m asr_app.transcribe checkpoint=runs/scratch "audio=$audio" | grep '[a-z]'
  python -m asr_app.align checkpoint=runs/scratch "audio=$audio" text=runs/said.txt | grep fifty
  python -m asr_app.export checkpoint=runs/scratch out=runs/onnx quantize=int8
  [ -s runs/onnx/encoder.onnx ] || die "export wrote no encoder"
}

pretrained() {
  python -m asr_app.train "init_from=hf://$MODEL" "${quick[@]}" trainer.max_epochs=2 run_dir=runs/pretrained
  evaluate runs/pretrained
}

given() { [ ! -e runs/given.ckpt ] || evaluate runs/given.ckpt; }

[ $# -gt 0 ] || set -- "${all[@]}"
for stage; do
  [[ " ${all[*]} " == *" $stage "* ]] || die "there is no stage '$stage'; choose among: ${all[*]}"
done
# The caller is another user, who must be able to read and delete these files.
trap 'find runs -mindepth 1 -user "$(id -u)" -exec chmod a+rwX {} +' EXIT
for stage; do
  echo "== $stage"
  began=$SECONDS
  "$stage"
  echo "== $stage: passed, $((SECONDS - began)) s"
done
