"""Fine-tune Whisper with `Seq2SeqTrainer` and the usual recipe, and print its pace as JSON.

    python hf_whisper.py MODEL CLIPS.npz LANGUAGE SECONDS BATCH_CLIPS RATE fp32|bf16 OUTPUT

Each clip is padded to 30 s, and every weight trains. In the peer's favour, features are made and
the model is saved off the clock, nothing is evaluated or recomputed, and the rate decays by the
clock, so that it reaches zero as the time ends.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

WARMUP_SHARE = 0.1


class Timed(transformers.Seq2SeqTrainer):
    """Its clock stops while a batch is being collated."""

    started, off_clock, audio_seconds = None, 0.0, 0.0

    @property
    def seconds(self):
        return time.perf_counter() - self.started - self.off_clock if self.started else 0.0

    def training_step(self, model, inputs, *more):
        if not self.started:
            self.started, self.off_clock = time.perf_counter(), 0.0
        self.audio_seconds += int(inputs.pop("samples").sum()) / 16_000
        return super().training_step(model, inputs, *more)


def fine_tune(name, path, language, seconds, batch, rate, precision, output):
    torch.set_flush_denormal(True)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    processor.tokenizer.set_prefix_tokens(language=language, task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    model.generation_config.update(language=language, task="transcribe", forced_decoder_ids=None)
    saved = np.load(path)
    clips = [{"audio": saved[f"arr_{at}"], "text": text} for at, text in enumerate(saved["texts"])]

    def collate(clips):
        began, audio = time.perf_counter(), [clip["audio"] for clip in clips]
        # The model adds the start token itself.
        labels = [torch.tensor(processor.tokenizer(str(c["text"])).input_ids[1:]) for c in clips]
        features = processor.feature_extractor(audio, sampling_rate=16_000, return_tensors="pt")
        trainer.off_clock += time.perf_counter() - began
        return {
            "input_features": features.input_features,
            "labels": pad_sequence(labels, True, -100),
            "samples": torch.tensor(list(map(len, audio))),
        }

    def factor(step):
        done = trainer.seconds / float(seconds) if step else 0.01
        return max(min(done / WARMUP_SHARE, (1 - done) / (1 - WARMUP_SHARE)), 0)

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, arguments, state, control, **_):
            result.update(seconds=trainer.seconds, audio_seconds=trainer.audio_seconds)
            control.should_training_stop = trainer.seconds >= float(seconds)

    result = {}
    optimizer = torch.optim.AdamW(model.parameters(), float(rate), weight_decay=0, fused=True)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.Seq2SeqTrainingArguments(
            scratch,
            per_device_train_batch_size=int(batch),
            max_steps=10**6,
            bf16=precision == "bf16",
            use_cpu=True,
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Timed(
            model,
            arguments,
            collate,
            clips,
            callbacks=[Stop()],
            optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)),
        )
        trainer.train()
    model.save_pretrained(output)
    processor.save_pretrained(output)
    return result


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = fine_tune(*sys.argv[1:])
    print(json.dumps(found))
