"""Times a training step of Parakeet beside transformers' `ParakeetForTDT` with its own loss.

The model has parakeet-tdt-0.6b-v3's config and random weights, so nothing is downloaded. No layer is dropped. In the
peer all of them learn. Ours is timed both so and with its defaults for little speech, but without their cache.
Our step starts from waveforms and also averages the weights; the peer's starts from features on the device.
Further arguments are overrides of our run.
"""

import argparse
import itertools
import json
import tempfile
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import soundfile
import tokenizers
import torch
import transformers
from harness.measuring import Benchmark
from harness.steps import PROFILED, StepTimer, time_steps

import asr_app

RATE, FRAMES_A_SECOND, TOKENS_A_SECOND, MEL_BINS = 16000, 100, 5, 128
SPECIAL = ["<unk>", "<pad>", "▁"]
BLANK = 8192
LETTERS = [chr(0x4E00 + place) for place in range(BLANK - len(SPECIAL))]  # Each is a token, and none has a case.
AUTOCAST = {"32-true": None, "bf16-mixed": torch.bfloat16}
WAYS = {"all layers": ["adaptation.method=tune", "adaptation.layers=all"], "defaults": ["adaptation.cache=false"]}


def save_model(folder: Path, layers: int) -> None:
    encoder = {
        "num_hidden_layers": layers,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 8,
        "num_mel_bins": MEL_BINS,
        "attention_bias": False,
        "convolution_bias": False,
        "scale_input": False,
        "layerdrop": 0.0,
    }
    config = transformers.ParakeetTDTConfig(
        encoder_config=encoder, vocab_size=BLANK + 1, blank_token_id=BLANK, pad_token_id=SPECIAL.index("<pad>")
    )
    transformers.ParakeetForTDT(config).save_pretrained(folder)
    vocabulary = {piece: token for token, piece in enumerate(SPECIAL + LETTERS)}
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    pieces.decoder = tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=pieces, unk_token="<unk>", pad_token="<pad>")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<blank>"]})
    tokenizer.save_pretrained(folder)
    transformers.ParakeetFeatureExtractor(feature_size=MEL_BINS).save_pretrained(folder)


def write_corpus(manifest: Path, rows: int, seconds: int, random: np.random.Generator) -> Path:
    with manifest.open("w") as file:
        for row in range(rows):
            audio = manifest.with_name(f"{manifest.stem}-{row}.wav")
            soundfile.write(audio, random.normal(0, 0.1, seconds * RATE), RATE)
            text = "".join(random.choice(LETTERS, seconds * TOKENS_A_SECOND - 1))  # The first token is the space.
            print(json.dumps({"audio_filepath": audio.name, "text": text}), file=file)
    return manifest


def train_ours(folder: Path, options: argparse.Namespace, way: list[str]) -> None:
    random = np.random.default_rng(0)
    rows = options.utterances * (2 * options.steps + PROFILED)
    module, data = asr_app.build(
        f"init_from={folder / 'model'}",
        f"data.train={write_corpus(folder / 'train.jsonl', rows, options.seconds, random)}",
        f"data.valid={write_corpus(folder / 'valid.jsonl', 1, options.seconds, random)}",
        *way,
        "adaptation.keep_style=false",
        "augmentation.speeds=[1]",
        f"batch.max_seconds={(options.utterances + 0.5) * options.seconds}",
        f"batch.max_cells={10**9}",
        *options.overrides,
    )
    lightning.Trainer(
        accelerator=options.device.type,
        devices=1,
        precision=options.precision,
        max_epochs=1,
        callbacks=[StepTimer(options.steps)],
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, data)


def train_transformers(folder: Path, options: argparse.Namespace) -> None:
    device, autocast = options.device, AUTOCAST[options.precision]
    model = transformers.ParakeetForTDT.from_pretrained(folder / "model").to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    features = torch.randn(options.utterances, options.seconds * FRAMES_A_SECOND, MEL_BINS, device=device)
    labels = torch.randint(len(SPECIAL), BLANK, (options.utterances, options.seconds * TOKENS_A_SECOND), device=device)
    batch = {
        "input_features": features,
        "attention_mask": torch.ones(features.shape[:2], dtype=torch.int64, device=device),
        "decoder_input_ids": torch.nn.functional.pad(labels, (1, 0), value=BLANK),
        "labels": labels,
    }
    timer = StepTimer(options.steps)
    for step in itertools.count(1):
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        timer.after_step(step, device)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--utterances", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--precision", choices=list(AUTOCAST), help="by default bf16-mixed on a GPU, and else 32-true")
    benchmark = Benchmark(__doc__, parser)
    options = benchmark.options
    options.precision = options.precision or ("bf16-mixed" if benchmark.device.type == "cuda" else "32-true")
    workload = f"{options.layers} layers, {options.utterances} x {options.seconds} s, {options.precision}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_model(folder / "model", options.layers)
        peer, note = time_steps(workload, "transformers", partial(train_transformers, folder, options))
        benchmark.report(peer, [], note)
        for name, way in WAYS.items():
            ours, note = time_steps(workload, f"asr_app, {name}", partial(train_ours, folder, options, way))
            benchmark.report(ours, [peer], f"{ours.mebibytes / peer.mebibytes:.2f}x its memory", note)


if __name__ == "__main__":
    main()
