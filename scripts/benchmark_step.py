"""Times a whole fp32 training step of the `medium` model, from waveforms to AdamW, with each loss.

The peer is the same model with a plain joiner and torchaudio's loss.
"""

from collections.abc import Callable
from functools import partial

import torch
import torchaudio
from benchmarking import Benchmark, librispeech_batch, require_close
from hydra import compose, initialize_config_module
from torch import Tensor

from asr_app.batching.batch import Batch
from asr_app.cli.settings import parse
from asr_app.hardware.memory import reuse_cpu_memory
from asr_app.model.transducer import Transducer
from asr_app.training.optim.optimizer import MasterOptimizer
from asr_app.training.recipe import Recipe
from asr_app.training.step.objective import training_costs

VOCABULARY = 500
Costs = Callable[[Transducer, Tensor, Tensor, Batch], Tensor]


def recipe_for(loss: str) -> Recipe:
    with initialize_config_module("asr_app.conf", version_base="1.3"):
        return parse(
            compose(
                "train",
                [
                    "model=medium",
                    "model.joiner.width=512",
                    f"loss={loss}",
                    "loss.ctc_weight=0",
                    "loss.prune_range=5",
                    "augmentation.speeds=[1]",
                ],
            ),
            Recipe,
        )


def torchaudio_costs(model: Transducer, encoded: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
    encoder_out = model.joiner.encoder_projection(encoded)[:, : int(lengths.max())]
    logits = model.joiner(
        encoder_out[:, :, None], model.joiner.predictor_projection(model.predictor(batch.targets))[:, None]
    )
    indices = (tensor.to(logits.device, torch.int32) for tensor in (batch.targets, lengths, batch.target_lengths))
    # It takes no bf16, and its fp16 cost is too coarse to train on.
    return torchaudio.functional.rnnt_loss(logits.float(), *indices, blank=0, reduction="none")


def main() -> None:
    benchmark = Benchmark(__doc__)
    reuse_cpu_memory()  # As training does; the peer has it too.
    recipe, (frames, tokens) = recipe_for("pruned"), librispeech_batch(benchmark.device)
    model = Transducer(recipe.model.architecture(), VOCABULARY, recipe.loss.heads()).to(benchmark.device)
    optimizer = MasterOptimizer(model, dict(model.named_parameters()), recipe.optimizer)
    samples = frames.long() * round(model.encoder.sample_rate / model.frame_rate)
    waveforms = torch.nn.utils.rnn.pad_sequence([0.1 * torch.randn(int(n)) for n in samples], batch_first=True)
    targets = torch.randint(1, VOCABULARY, (len(tokens), int(tokens.max())))
    batch = Batch(waveforms, samples, targets, tokens.long(), (), ()).to(benchmark.device)
    losses: dict[str, Costs] = {"torchaudio": torchaudio_costs}
    losses |= {
        name: partial(training_costs, config=recipe_for(name).loss, updates=0) for name in ("full", "fused", "pruned")
    }

    with torch.no_grad():
        encoded, lengths = model.eval().encode(batch.waveforms, batch.waveform_lengths)
        truth = torchaudio_costs(model, encoded, lengths, batch)
        for name in ("full", "fused"):
            require_close(name, [losses[name](model, encoded, lengths, batch)], [truth], 1e-4)
    model.train()
    for group in optimizer.param_groups:
        group["lr"] = 0.0  # Every loss then meets the same weights.

    def step(costs: Costs) -> None:
        costs(
            model, *model.encode(batch.waveforms, batch.waveform_lengths, recipe.augmentation), batch
        ).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()

    step(losses["pruned"])
    workload = f"step, {sum(parameter.numel() for parameter in model.parameters()) / 1e6:.0f}M parameters"
    peer = benchmark.measure(workload, "torchaudio", partial(step, losses.pop("torchaudio")))
    for name, costs in losses.items():
        benchmark.measure(workload, name, partial(step, costs), [peer])


if __name__ == "__main__":
    main()
