"""What `--noise` is worth on AN4 in noise that training did not hear, and what it costs in speed.

python benchmarks/noise.py ../shared/data/an4 --heard DIR --unheard DIR... [--babble SPEECH...]

Two models train with default settings for the same steps, one of them with `--noise HEARD`. Each
is scored on the clean split, and with each unheard noise mixed in, unchanged, at 10 dB. The speeds
come from short runs that alternate. The work is kept in `--work`, and the same command continues.
"""

import argparse
import json
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
from harness import EARSMITH, WORK, hardware, measure, pace_of, trained_steps

import earsmith
from earsmith.audio.decode import SAMPLE_RATE, read_audio
from earsmith.corpora.trees import is_audio
from earsmith.store.reader import Store

STAGES = ("plain", "noisy", "score", "speed")
# Each clip is scored with this many stretches of each noise.
MIXES = 3
BABBLE_VOICES = 6
SPEED_STEPS = 150


def recordings_in(place):
    files = sorted(path for path in [place, *place.rglob("*")] if is_audio(path.name))
    if not files:
        raise SystemExit(f"error: {place} holds no audio files")
    return files


def stretch_of(audio, samples, random):
    return np.resize(np.roll(audio, -random.integers(len(audio))), samples)


def noise_from(files, voices, samples, random):
    """The sum of a stretch of each of `voices` files, all equally loud."""
    chosen = (files[at] for at in random.choice(len(files), voices, replace=len(files) < voices))
    stretches = [stretch_of(read_audio(file), samples, random) for file in chosen]
    return sum(stretch / (stretch.std() + 1e-9) for stretch in stretches)


def mixed_corpus(clips, files, voices, snr_db, folder):
    """A manifest of the clips in noise. The ratio is of the powers over the whole clip."""
    if (manifest := folder / "test.jsonl").exists():
        return manifest
    folder.mkdir(parents=True, exist_ok=True)
    random, rows = np.random.default_rng(0), []
    for row, text in enumerate(clips.column("raw_text").to_pylist()):
        speech = clips.audio(row)
        for mix in range(MIXES):
            noise = noise_from(files, voices, len(speech), random)
            audio = speech + noise * speech.std() / noise.std() / 10 ** (snr_db / 20)
            name = f"{row}-{mix}.flac"
            soundfile.write(folder / name, audio / max(1, np.abs(audio).max()), SAMPLE_RATE)
            rows.append({"audio_filepath": name, "text": text})
    manifest.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return manifest


def train(options, store, name, *flags):
    length = ["--max-steps", options.max_steps, "--seed", options.seed]
    one_core = ["--set", "execution.threads=1"]
    measure([*EARSMITH, "train", store, "-o", options.work / name, *length, *one_core, *flags])


def score(options, store):
    clips = Store(store).split(options.split)
    kinds = [(place, place.stem, 1) for place in options.unheard]
    kinds += [(place, f"babble of {place.stem}", BABBLE_VOICES) for place in options.babble]
    runs = options.work / "plain", options.work / "noisy"
    rows = {"clean": [earsmith.evaluate(run, store, split=options.split)["wer"] for run in runs]}
    for number, (place, name, voices) in enumerate(kinds):
        folder = options.work / f"{options.split}-{options.snr:g}dB-{number}-{name}"
        manifest = mixed_corpus(clips, recordings_in(place), voices, options.snr, folder)
        rows[f"{number + 1}. {name}"] = [earsmith.evaluate(run, manifest)["wer"] for run in runs]
    rows[f"mean at {options.snr:g} dB"] = np.mean(list(rows.values())[1:], 0)
    print(f"| {options.split} WER | without | with `--noise` | change in errors |")
    print("| --- | ---: | ---: | ---: |")
    for name, (plain, noisy) in rows.items():
        print(f"| {name} | {plain:.1%} | {noisy:.1%} | {noisy / max(plain, 1e-9) - 1:+.0%} |")


def speed(options, store):
    """A machine's pace drifts, so each ratio is of two neighbouring runs, in alternating order."""
    variants = {"without": [], "with `--noise`": ["--noise", options.heard]}
    if options.rooms_too:
        variants["with `augment.rooms=0.3`"] = ["--set", "augment.rooms=0.3"]
        variants["with `augment.telephone=0.3`"] = ["--set", "augment.telephone=0.3"]
    paces = {name: [] for name in variants}
    for turn in range(options.rounds):
        for name in list(variants)[:: -1 if turn % 2 else 1]:
            flags = ["--max-steps", SPEED_STEPS, *variants[name]]
            paces[name].append(pace_of(trained_steps(store, *flags, **{"execution.threads": 1})[1]))
    print("\n| on one thread | audio seconds a second | median ratio | its range |")
    print("| --- | ---: | ---: | --- |")
    for name, own in paces.items():
        ratios = np.divide(own, paces["without"])
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"| {name} | {median(own):,.0f} | {median(ratios):.3f} | {spread} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--heard", type=Path, required=True, help="the noise to train with")
    parser.add_argument("--unheard", type=Path, nargs="+", required=True, help="folders or files")
    parser.add_argument("--babble", type=Path, nargs="*", default=[], help="folders of speech")
    parser.add_argument("--work", type=Path, default=WORK / "noise")
    parser.add_argument("--stage", choices=STAGES, help="run only this one")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--snr", type=float, default=10)
    parser.add_argument("--max-steps", type=int, default=5_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=6, help="of short runs for the speed")
    parser.add_argument("--rooms-too", action="store_true", help="also time rooms and telephone")
    options = parser.parse_args()
    heard = {path.resolve() for path in recordings_in(options.heard)}
    for place in (*options.unheard, *options.babble):
        if heard & {path.resolve() for path in recordings_in(place)}:
            parser.error(f"{place} shares files with --heard")

    store, stages = options.work / "store", [options.stage] if options.stage else STAGES
    earsmith.prepare(options.corpus, store, language="en")
    if "plain" in stages:
        train(options, store, "plain")
    if "noisy" in stages:
        train(options, store, "noisy", "--noise", options.heard)
    if "score" in stages:
        score(options, store)
    if "speed" in stages:
        speed(options, store)
    print(f"\nHardware: {hardware()}.")


if __name__ == "__main__":
    main()
