"""Train NeMo's Conformer-CTC for a fixed time, then print its figures as one JSON object.

Runs in the peer's environment. The clock starts at the first batch and stops while dev is scored,
so only steps cost NeMo time. The weights that are scored on test are those that did best on dev.
Under torchrun, it trains with DDP.
"""

import argparse
import copy
import json
import math
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import lightning.pytorch as lightning
import sentencepiece
import torch
from nemo.collections.asr.metrics.wer import word_error_rate
from nemo.collections.asr.models import EncDecCTCModelBPE
from nemo.collections.asr.parts.mixins import TranscribeConfig
from nemo.utils import logging
from omegaconf import OmegaConf

MODULES = "nemo.collections.asr.modules"
SAMPLE_RATE = 16_000
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WARM_UP_SHARE = 0.08
# Shares of the time at which dev is scored, by what `--score` asks for.
DEV_AT = {"nothing": (), "dev": (1.0,), "test": (0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 1.0)}


def read_split(corpus, split):
    lines = (corpus / f"{split}.jsonl").read_text(encoding="utf-8").splitlines()
    return [
        {
            "audio_filepath": str((corpus / clip["audio_filepath"]).resolve()),
            "duration": clip["duration"],
            "text": clip["text"].lower(),
        }
        for clip in map(json.loads, lines)
    ]


def write_tokeniser(clips, folder, pieces):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(clip["text"] for clip in clips),
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=pieces,
        hard_vocab_limit=False,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    (folder / "vocab.txt").write_text((folder / "tokenizer.vocab").read_text())


def build(options, width):
    config = {
        "sample_rate": SAMPLE_RATE,
        "log_prediction": False,
        "ctc_reduction": "mean_batch",
        "tokenizer": {"dir": str(options.work), "type": "bpe"},
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
            "sample_rate": SAMPLE_RATE,
            "normalize": "per_feature",
            "window_size": 0.025,
            "features": 80,
            "n_fft": 512,
            "dither": 0.0,
            "pad_to": 0,
        },
        "spec_augment": {
            "_target_": f"{MODULES}.SpectrogramAugmentation",
            "freq_masks": options.masks // 2,
            "freq_width": 15,
            "time_masks": options.masks,
            "time_width": 0.05,
        },
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder",
            "feat_in": 80,
            "d_model": width,
            "n_layers": options.layers,
            "n_heads": options.heads,
            "conv_kernel_size": options.kernel,
            "self_attention_model": options.positions,
            "subsampling": options.subsampling,
            "subsampling_factor": 4,
            # The default, as many channels as the model is wide, takes much of a CPU's step.
            "subsampling_conv_channels": 32,
            "dropout": options.dropout,
            "dropout_pre_encoder": options.dropout,
            "dropout_emb": 0.0,
            "dropout_att": 0.0,
        },
        "decoder": {
            "_target_": f"{MODULES}.ConvASRDecoder",
            "feat_in": width,
            "num_classes": -1,
            "vocabulary": [],
        },
        "decoding": {"strategy": "greedy_batch"},
        # `transcribe` expects this section.
        "validation_ds": {"manifest_filepath": None, "shuffle": False},
    }
    return EncDecCTCModelBPE(OmegaConf.create(config))


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def nearest_width(options):
    """The width at which NeMo's model has about as many parameters as asked for."""
    unit = math.lcm(options.heads, 8)
    width = 16 * unit
    for _ in range(3):  # The count is close to quadratic in the width, so this settles at once.
        scale = math.sqrt(options.parameters / count_parameters(build(options, width)))
        width = unit * max(1, round(width * scale / unit))
    return width


def score(model, clips):
    clips = sorted(clips, key=lambda clip: clip["duration"])
    paths = [clip["audio_filepath"] for clip in clips]
    # Lhotse would give each rank only a part of the clips.
    how = TranscribeConfig(use_lhotse=False, batch_size=16, num_workers=0, verbose=False)
    heard = model.transcribe(paths, override_config=how)
    texts = [guess.text for guess in heard], [clip["text"] for clip in clips]
    return {"wer": word_error_rate(*texts), "cer": word_error_rate(*texts, use_cer=True)}


class AgainstTheClock(lightning.Callback):
    """Warm-up, a steady rate and a linear decay to zero, placed by time to fit any machine."""

    def __init__(self, options, dev):
        self.options, self.dev, self.dev_at = options, dev, list(DEV_AT[options.score])
        self.started = None
        self.audio_seconds = self.elapsed_seconds = 0.0
        self.best_cer, self.best_weights, self.curve = math.inf, None, []
        self.warm = 0.0, 0.0  # Audio and time, once the first third is over.

    def on_train_batch_start(self, trainer, model, batch, index):
        self.started = self.started or time.perf_counter()
        share = min(self.elapsed_seconds / self.options.seconds, 1.0)
        rate = self.options.rate * min(share / WARM_UP_SHARE, 1.0, (1 - share) / self.options.decay)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate

    def on_before_optimizer_step(self, trainer, model, optimiser):
        # Lightning's own clipping refuses a fused optimiser under mixed precision.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        self.audio_seconds += RANKS * int(batch[1].sum()) / SAMPLE_RATE
        self.elapsed_seconds = trainer.strategy.broadcast(time.perf_counter() - self.started)
        share = self.elapsed_seconds / self.options.seconds
        if share < 1 / 3:
            self.warm = self.audio_seconds, self.elapsed_seconds
        trainer.should_stop = share >= 1
        if not self.dev_at or share < self.dev_at[0]:
            return
        self.dev_at = [later for later in self.dev_at if later > share]
        cer = score(model, self.dev)["cer"]
        self.curve.append((self.elapsed_seconds, cer))
        if cer <= self.best_cer:
            self.best_cer, self.best_weights = cer, copy.deepcopy(model.state_dict())
        self.started = time.perf_counter() - self.elapsed_seconds
        print(
            f"NeMo: {self.elapsed_seconds:.0f} s, step {trainer.global_step}, "
            f"loss {float(outputs['loss']):.2f}, dev CER {cer:.1%}",
            file=sys.stderr,
        )


def run(options):
    logging.set_verbosity(logging.ERROR)
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    train, dev, test = (read_split(options.corpus, split) for split in ("train", "dev", "test"))
    options.work /= f"rank-{RANK}"
    options.work.mkdir(parents=True)
    manifest = options.work / "train.jsonl"
    manifest.write_text("".join(json.dumps(clip) + "\n" for clip in train))
    write_tokeniser(train, options.work, options.pieces)

    width = options.width or nearest_width(options)
    lightning.seed_everything(options.seed, verbose=False)
    model = build(options, width)
    clock = AgainstTheClock(options, dev)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        precision=options.precision,
        max_epochs=-1,
        callbacks=[clock],
        logger=False,
        log_every_n_steps=10**9,  # NeMo decodes the training batch on every step that it logs.
        limit_val_batches=0,
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    model.set_trainer(trainer)
    batches = {
        "manifest_filepath": str(manifest),
        "sample_rate": SAMPLE_RATE,
        "use_lhotse": True,
        "use_bucketing": True,
        "num_buckets": 15,
        "batch_duration": options.batch,
        "batch_size": None,
        "shuffle": True,
        "seed": options.seed,
        "num_workers": 0,  # Every core already has a thread of the model.
    }
    model.setup_training_data(OmegaConf.create(batches))
    optimiser = {"name": "adamw", "lr": options.rate, "betas": [0.9, 0.98], "weight_decay": 0.01}
    model.setup_optimization(OmegaConf.create({**optimiser, "fused": True}))
    trainer.fit(model)

    pace = (clock.audio_seconds - clock.warm[0]) / (clock.elapsed_seconds - clock.warm[1])
    figures = {"parameters": count_parameters(model), "audio_seconds_a_second": pace}
    if options.score != "nothing":
        figures |= {"dev_cer": clock.best_cer, "curve": clock.curve}
    if options.score == "test":
        model.load_state_dict(clock.best_weights)
        figures |= score(model, test)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds train.jsonl, dev.jsonl and test.jsonl")
    parser.add_argument("work", type=Path, help="a folder for the manifest and the tokeniser")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--threads", type=int, required=True)
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument("--width", type=int)
    size.add_argument("--parameters", type=int, help="the width is the one that comes nearest")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--kernel", type=int, default=15)
    parser.add_argument("--subsampling", choices=["dw_striding", "striding"], default="dw_striding")
    parser.add_argument("--positions", choices=["rel_pos", "abs_pos"], default="rel_pos")
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--masks", type=int, default=4, help="in time; half as many in frequency")
    parser.add_argument("--rate", type=float, default=2e-3, help="the peak learning rate")
    parser.add_argument("--decay", type=float, default=0.5, help="the share of the time it takes")
    parser.add_argument("--pieces", type=int, default=128, help="size of the subword vocabulary")
    parser.add_argument("--batch", type=float, default=24, help="audio seconds of a rank's step")
    parser.add_argument("--score", choices=DEV_AT, default="test")
    parser.add_argument("--precision", choices=["32", "bf16-mixed"], default="32")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with redirect_stdout(sys.stderr):
        figures = run(options)
    if RANK == 0:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
