"""One GPU: its results against the CPU's, its waits, and its pace beside Transformers.

python benchmarks/gpu.py [--compile] [--rehearse]

It needs no network: the speech is synthetic and the weights are random. The GPU is held to 24 GB.
`--rehearse` runs the same steps on the CPU with small models, to test this script.
"""

import argparse
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from harness import WORK, Row, pace_of, print_table
from peers.hf_loop import pace as peer_pace

import earsmith
from earsmith.runs.metrics import read_metrics
from earsmith.store.reader import Store
from earsmith.synthesis.corpus import synthesise_corpus
from earsmith.text.vocabulary import characters_of
from earsmith.training.step import Stepper

MEMORY_BYTES, TOLERANCE = 24e9, 2e-3
LAYER_NORMS = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
SMALL = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128}
SMALL |= {"num_hidden_layers": 2, "conv_dim": [32] * 7}
LARGE = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
CONFIGS = {"wav2vec2-base": {}, "XLS-R 300M": LARGE | LAYER_NORMS | {"num_hidden_layers": 24}}
QUIET = {"evaluation.every_steps": 10**9, "evaluation.report": False, "evaluation.average": 1}


def random_model(folder, config):
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**config)).save_pretrained(folder)
    return str(folder)


def random_whisper(folder):
    """The tests' small Whisper, which needs no network."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from small_whisper import small_whisper

    small_whisper(folder)
    return str(folder)


def long_clips(short, folder, count):
    """Two to five sentences each, so that lengths are like Common Voice's and LibriSpeech's."""
    clips, chance, lines = Store(short).split("train"), np.random.default_rng(0), ["path,text"]
    folder.mkdir()
    for number in range(count):
        rows = chance.choice(len(clips), chance.integers(2, 6)).tolist()
        audio = np.concatenate([clips.audio(row) for row in rows])
        soundfile.write(folder / f"{number}.flac", audio, 16_000)
        lines.append(f"{number}.flac,{' '.join(clips.cell('text', row) for row in rows)}")
    (folder / "clips.csv").write_text("\n".join(lines))
    earsmith.prepare(folder, folder / "store", language="en")
    return folder / "store"


def steps_of(store, model, device, count, **settings):
    with tempfile.TemporaryDirectory(dir=WORK) as run:
        given = {"model": model, "device": device, "procs": 1, "max_steps": count}
        earsmith.train(store, run, **given, settings=QUIET | settings)
        return [line for line in read_metrics(Path(run, "metrics.jsonl")) if "loss" in line]


def agrees(store, model, device):
    """Three steps in fp32 without dropout: the same losses, and gradients of the same length."""
    exact = {"model.dropout": 0.0, "execution.precision": "fp32", "batch.seconds": 20}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours, cpu = (steps_of(store, model, place, 3, **exact) for place in (device, "cpu"))
    pairs = zip(ours, cpu, strict=True)
    gap = max(abs(a[key] / b[key] - 1) for a, b in pairs for key in ("loss", "gradient_norm"))
    print(f"{Path(model).name}: {gap:.0e} from the CPU's losses and gradients.")
    return gap < TOLERANCE


@contextmanager
def counted_waits(device):
    """Yields a list that gets, for each step, the lines that made the host wait for the GPU."""
    steps, update = [], Stepper.update

    def counted(*given):
        outcome = update(*given)
        waits = [one for one in caught if "synchroniz" in str(one.message)]
        steps.append([f"{Path(one.filename).name}:{one.lineno}" for one in waits])
        caught.clear()
        return outcome

    watch = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Stepper.update = counted
        watch("warn")
        try:
            yield steps
        finally:
            Stepper.update = update
            watch("default")


def own_pace(name, store, model, options, **settings):
    settings |= {"execution.compile": options.compile}
    if options.device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with counted_waits(options.device) as waits:
        steps = steps_of(store, model, options.device, options.steps, **settings)
    steps = steps[len(steps) // 3 :]
    peak = torch.cuda.max_memory_reserved() if options.device == "cuda" else 0
    idle = sum(step["wait_seconds"] for step in steps) / sum(step["seconds"] for step in steps)
    print(
        f"{name}: {pace_of(steps):,.0f} audio s/s, {idle:.1%} waiting for audio, peak "
        f"{peak / 1e9:.1f} GB. The last step waited for the GPU at: {', '.join(waits[-1]) or '-'}"
    )
    return pace_of(steps)


def compare(store, scratch, options):
    clips, rows, batch = Store(store).split("train"), [], 30 if options.rehearse else 200
    letters = characters_of(clips.column("text"))
    pairs = [(clips.audio(at), letters.encode(clips.cell("text", at))) for at in range(len(clips))]
    for name, config in CONFIGS.items():
        model = random_model(scratch / name, config | (SMALL if options.rehearse else {}))
        ours = own_pace(name, store, model, options, **{"batch.seconds": batch})
        theirs = peer_pace(model, pairs, len(letters), batch, options.steps, options.device)
        rows.append(Row(f"{name}, audio seconds a second", ours, theirs, "higher", ",.0f"))
    print_table("Transformers", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    options.device, options.steps = ("cpu", 6) if options.rehearse else ("cuda", 60)
    if not options.rehearse:
        if not torch.cuda.is_available():
            sys.exit("error: PyTorch sees no GPU. `earsmith doctor` says why.")
        gpu = torch.cuda.get_device_properties(0)
        torch.cuda.set_per_process_memory_fraction(min(MEMORY_BYTES / gpu.total_memory, 1.0))
        print(f"{gpu.name}, PyTorch {torch.__version__}")
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        scratch, short = Path(name), Path(name, "short")
        (scratch / "speech").mkdir()
        earsmith.prepare(synthesise_corpus(scratch / "speech", train=100, dev=5, test=5), short)
        models = ["conformer-tiny", "jasper-tiny", "quartznet-tiny", "deepspeech-tiny"]
        models += [random_model(scratch / "group-norm", SMALL)]
        models += [random_model(scratch / "layer-norm", SMALL | LAYER_NORMS)]
        models += [random_whisper(scratch / "whisper")]
        wrong = [model for model in models if not agrees(short, model, options.device)]
        store = long_clips(short, scratch / "long", 40 if options.rehearse else 1_500)
        for size in ["tiny"] if options.rehearse else ["small", "large"]:
            batch = {"batch.seconds": 30 if options.rehearse else 600}
            own_pace(f"conformer-{size}", store, f"conformer-{size}", options, **batch)
        compare(store, scratch, options)
    if wrong:
        sys.exit(f"error: the GPU's results differ from the CPU's for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
