"""The Conformer's size and training settings for a corpus, a machine and a budget.

From `small` up, the widths, heads and masks are those of NeMo's Fast Conformer-CTC. The kernel, the
batch and the schedule are not, and have not been trained to convergence. `tiny` and `mini` are for
corpora and machines that are too small for those sizes.
"""

from dataclasses import dataclass

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.decoding.frames import frames_needed
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.conformer import Conformer, ConformerOptions
from earsmith.models.workload import BUDGET_STEPS
from earsmith.settings.loading import Tables, merged
from earsmith.text.vocabulary import Tokenizer, Vocabulary, characters_of, spread_rows

# A larger model pays only if it gets this many epochs. Without a budget, a week is assumed.
WORTHWHILE_EPOCHS, DEFAULT_BUDGET_SECONDS = 30, 7 * 86_400
ALIGNED_SHARE = 0.995
# The most that one GPU takes in a step.
GPU_SECONDS = 1_200
# Muon learns more from a step than AdamW does, and a step costs it more.
MUON_BUDGET_STEPS = 3_000
# A corpus of commands has at most so many distinct words in a sample of so many clips.
COMMAND_WORDS, WORDS_SAMPLE_CLIPS = 250, 5_000
# Besides the letters, there are this many subwords for each square root of an hour, and no fewer
# than at five hours.
SUBWORDS_PER_ROOT_HOUR, LEAST_SUBWORDS = 16, 36
# Attention and a second CTC loss cost as the square of a clip's length. From this mean length, a
# CPU's time is better spent on more steps.
LONG_CLIP_SECONDS = 8
# Augmentation is at its least for a run of so few epochs, and at its full strength from so many.
FEW_EPOCHS, MANY_EPOCHS, LEAST_STRENGTH = 6, 100, 0.1
# A teacher's targets regularise too, so its student needs the full strength only from so many.
MANY_TAUGHT_EPOCHS = 5_000
# These imitate other voices and microphones, which pays even in a short run. So they fall only
# half as far as the masks do.
VOICES = {
    "speed": 0.15,
    "frequency_warp": 0.12,
    "frequency_sway": 0.03,
    "colour_db": 4.0,
    "level_db": 8.0,
    "time_warp": 0.2,
}
MASKS = {"frequency_mask": 0.2, "time_mask": 0.06}


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    heads: int
    expansion: int
    kernel: int
    channels: int
    least_hours: float
    batch_seconds: float
    learning_rate: float
    warmup_steps: int
    subwords: int
    macaron: bool = True

    @property
    def parameters(self) -> int:
        """Roughly. A block without the first feed-forward module mostly lacks attention too."""
        per_block = 7 + 4 * self.expansion if self.macaron else 3 + 2 * self.expansion
        return (per_block * self.layers + 10) * self.width**2


SIZES = {
    "tiny": Size(128, 6, 4, 2, 15, 0, 0, 120, 6e-3, 200, 256, macaron=False),
    "mini": Size(144, 8, 4, 4, 15, 0, 8, 150, 4e-3, 1_000, 256),
    "small": Size(176, 16, 4, 4, 31, 176, 50, 600, 1.5e-3, 5_000, 1_024),
    "medium": Size(256, 18, 4, 4, 31, 256, 300, 1_200, 1.2e-3, 10_000, 1_024),
    "large": Size(512, 19, 8, 4, 31, 256, 800, 2_400, 1e-3, 10_000, 1_024),
}


def largest_that_fits(workload: Workload, seconds: float) -> str:
    def fits(size: Size) -> bool:
        epochs = seconds * workload.throughput(size.parameters) / (workload.hours * 3600)
        return workload.hours >= size.least_hours and epochs >= WORTHWHILE_EPOCHS

    return next((name for name in reversed(SIZES) if fits(SIZES[name])), "tiny")


def _defaults(workload: Workload) -> Tables:
    name = workload.name.partition("-")[2] or largest_that_fits(
        workload, workload.budget_seconds or DEFAULT_BUDGET_SECONDS
    )
    size = SIZES[name]
    most = min(size.batch_seconds, GPU_SECONDS) if workload.gpus else size.batch_seconds
    clips, steps = (8, BUDGET_STEPS) if size.channels else (6, MUON_BUDGET_STEPS)
    batch = workload.batch_seconds(most, clips, size.parameters, steps)
    # A script with thousands of characters, such as Chinese, gains nothing from subwords.
    letters = len(characters_of(workload.targets))
    rate = size.learning_rate * min(2 * batch / size.batch_seconds, 1) ** 0.5
    if not size.channels and workload.overrides.get("optimizer", {}).get("name", "muon") != "muon":
        rate /= 2  # Other optimisers are less stable at Muon's rate.
    common: Tables = {
        "model": {
            key: getattr(size, key)
            for key in ("width", "layers", "heads", "expansion", "kernel", "macaron")
        },
        "text": {"vocabulary": "characters" if letters > 0.75 * size.subwords else "subwords"},
        "batch": {"seconds": batch},
        "optimizer": {"learning_rate": round(rate, 5)},
        "schedule": {"warmup_steps": size.warmup_steps, "decay": 0.5},
    }
    if size.channels:
        recipe = merged(common, _published(workload, name))
    else:
        recipe = merged(common, _for_few_hours(workload, name, batch, letters))
    return merged(recipe, _for_streaming(recipe)) if _streams(workload) else recipe


def _streams(workload: Workload) -> bool:
    return bool((workload.inherited | workload.asked).get("streaming"))


def _for_streaming(recipe: Tables) -> Tables:
    """Several subsampling convolutions, and a clip's own statistics, would need later audio."""
    model: Tables = {"channels": 0, "by_bin": False}
    model |= {"patch_channels": 32} if recipe["model"]["channels"] else {}
    return {"model": model, "augment": {"pauses": 0.2}}


def _published(workload: Workload, name: str) -> Tables:
    masks = {"frequency_mask": 0.34, "time_masks": 5 if name == "small" else 10}
    return {
        "model": {
            # On a CPU, these subsampling convolutions would take half of each step.
            "channels": SIZES[name].channels if workload.gpus else 0,
            "stride": 8,
            "by_bin": True,
            "bins": 80,
            "dropout": 0.1,
        },
        "text": {"subwords": SIZES[name].subwords},
        "optimizer": {"weight_decay": 0.01},
        "augment": {**masks, "time_warp": 0.0, "frequency_warp": 0.0},
    }


def _for_few_hours(workload: Workload, name: str, batch_seconds: float, letters: int) -> Tables:
    size, asked = SIZES[name], workload.asked
    sample = workload.targets.take(spread_rows(len(workload.targets), WORDS_SAMPLE_CLIPS))
    words = {word for text in sample.to_pylist() for word in text.split()}
    subwords = max(round(SUBWORDS_PER_ROOT_HOUR * workload.hours**0.5), LEAST_SUBWORDS)
    many_epochs = MANY_TAUGHT_EPOCHS if asked.get("teacher") else MANY_EPOCHS
    strength = _strength(workload.expected_epochs(size.parameters, batch_seconds), many_epochs)
    is_costly = not workload.gpus and np.mean(workload.samples) >= LONG_CLIP_SECONDS * SAMPLE_RATE
    keeps_level = "level_db" in workload.overrides.get("augment", {})
    layers = int(asked.get("layers", size.layers))
    # A stream has less to go on, and gains more from attention.
    low_layers = (1 if _streams(workload) else 2) * layers // 3
    convolution_only = layers if is_costly and "heads" not in asked else low_layers
    return {
        "model": {
            "convolution_only": convolution_only if name == "tiny" else 0,
            "patch_channels": 0 if asked.get("channels") else 32,
            "channels": 0,
            "intermediate_loss": 0.0 if is_costly else 0.3,
            "stride": 4,
            # Standardising each bin removes the microphone, but also what tells commands apart.
            "by_bin": len(words) > COMMAND_WORDS and not keeps_level,
            "bins": 64,
            # On top of its augmentation, dropout holds the smallest model back.
            "dropout": 0.0 if name == "tiny" else round(0.1 * strength, 2),
        },
        "text": {"subwords": min(letters + subwords, size.subwords)},
        "optimizer": {"name": "muon", "weight_decay": 0.1},
        "augment": {
            **{key: round(most * (1 + strength) / 2, 3) for key, most in VOICES.items()},
            **{key: round(most * strength, 3) for key, most in MASKS.items()},
            "time_masks": 4,
            # Without joining, the model learns where in a sentence each word stands,
            # and fails on long recordings.
            "join": 1.0,
        },
    }


def _strength(epochs: float, many_epochs: float) -> float:
    """Of the regularisation, from LEAST_STRENGTH to 1, evenly in the logarithm of the epochs."""
    known = np.log([FEW_EPOCHS, many_epochs])
    return float(np.interp(np.log(epochs), known, [LEAST_STRENGTH, 1]))


def _fit(workload: Workload, options: ConformerOptions, tokenizer: Tokenizer) -> Tables:
    """Raise the frame rate until nearly every clip has some frames to spare."""
    assert isinstance(tokenizer, Vocabulary)
    rows = spread_rows(len(workload.samples), 20_000)
    needed = frames_needed(tokenizer, workload.targets.take(rows))
    strides = range(options.stride, 0, -2)
    spare = {stride: workload.samples[rows] / (160 * stride) >= 1.25 * needed for stride in strides}
    # Clips that no frame rate suits have wrong transcripts, and must not decide it.
    enough = (s for s, fit in spare.items() if fit.sum() >= ALIGNED_SHARE * spare[2].sum() - 1)
    return {"stride": next(enough)}


ARCHITECTURE = Architecture(
    ConformerOptions,
    _defaults,
    Conformer,
    family="ctc",
    fit=_fit,
    takes_teacher=True,
    added_options=("convolution_only", "macaron", "patch_channels", "streaming"),
)
