"""Fine-tune with Transformers' `Trainer` and length grouping, and print its pace as JSON.

    python hf_trainer.py MODEL CLIPS.npz BATCH_CLIPS STEPS fp32|bf16

The audio is decoded and normalised beforehand. The first third of the steps is not timed.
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

# As earsmith's defaults. Four masks of up to 6% hide about 12% of a clip.
REGULARISATION = {
    **dict.fromkeys(("attention_dropout", "activation_dropout"), 0.0),
    **dict.fromkeys(("feat_proj_dropout", "final_dropout"), 0.0),
    "hidden_dropout": 0.05,
    "layerdrop": 0.05,
    "mask_time_prob": 0.12,
}


def collate(clips):
    return {
        "input_values": pad_sequence([clip["input_values"] for clip in clips], True),
        "labels": pad_sequence([clip["labels"] for clip in clips], True, -100),
        "samples": torch.tensor([len(clip["input_values"]) for clip in clips]),
    }


class Timed(transformers.Trainer):
    marks = ()

    def training_step(self, model, inputs, *more):
        self.marks = [*self.marks, (time.perf_counter(), int(inputs.pop("samples").sum()) / 16_000)]
        return super().training_step(model, inputs, *more)


def pace(name, path, batch, steps, precision):
    torch.set_flush_denormal(True)
    arrays = [torch.from_numpy(array) for array in np.load(path).values()]
    clips = [
        {"input_values": (audio - audio.mean()) / audio.std(), "labels": labels}
        for audio, labels in zip(arrays[::2], arrays[1::2], strict=True)
    ]
    outputs = 1 + max(int(labels.max()) for labels in arrays[1::2])
    model = transformers.AutoModelForCTC.from_pretrained(
        name, vocab_size=outputs, ignore_mismatched_sizes=True, **REGULARISATION
    )
    torch.nn.init.uniform_(model.wav2vec2.masked_spec_embed)  # The checkpoint lacks it.
    model.freeze_feature_encoder()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=int(batch),
            max_steps=int(steps) + 1,
            train_sampling_strategy="group_by_length",
            learning_rate=1e-5,
            optim="adamw_torch_fused",
            bf16=precision == "bf16",
            use_cpu=True,
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        trainer = Timed(model, arguments, collate, clips, processing_class=extractor)
        trainer.train()
    marks = trainer.marks[int(steps) // 3 :]
    return sum(seconds for _, seconds in marks[:-1]) / (marks[-1][0] - marks[0][0])


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = pace(*sys.argv[1:])
    print(json.dumps({"audio_seconds_a_second": found}))
