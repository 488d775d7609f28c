"""What follows from a new run's length: its warm-up, and how much and how often it evaluates."""

import math
from typing import NamedTuple

from earsmith.families.model import SpeechModel
from earsmith.launch.request import TrainRequest
from earsmith.machine.probe import cpu_has_bf16
from earsmith.machine.speed import GPU_FLOPS
from earsmith.models.registry import PRETRAINED, saved_name
from earsmith.models.scaling import TUNING_STEPS
from earsmith.planning.windows import Window
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.run import Settings
from earsmith.store.reader import Clips
from earsmith.training.defaults import Recipe

LENGTHS = ("epochs", "max_steps", "budget")
# Without a length, a run goes on until dev stops improving, or for this many steps or epochs.
OPEN_STEPS, OPEN_EPOCHS, OPEN_PATIENCE = 30_000, (100, 1000), 20
# A run is at least this many times as long as its warm-up.
WARMUPS_PER_RUN = 5
# Noise fades in over this many warm-ups, but over no more of a run than one warm-up may take.
NOISE_FADE_WARMUPS = 3
# On a CPU, evaluating a second of audio can cost as much as training on it. So this many seconds
# are trained on for each that is evaluated.
TRAINED_PER_EVALUATED = 20
LEAST_DEV_SECONDS, MOST_DEV_SECONDS = 300, 7_200
MOST_STEPS_APART = 2_000

# A dev clip has a window to itself, and is decoded in fp32. That costs at most about this many
# training windows, when those are in fp32 too and when they are in half precision.
DEV_CLIP_COST_FP32, DEV_CLIP_COST_HALF = 0.45, 1.0
# One evaluation may take this share of a run. Between two, this many times as much is trained.
EVALUATION_SHARE, TRAINED_BETWEEN = 0.08, 25
LEAST_DEV_CLIPS, USUAL_DEV_CLIPS = 4, 100
# Fewer clips than this tell a tuned model from its start only by chance. So a budget has at least
# one clip for each of these many seconds, up to that number.
TELLING_DEV_CLIPS, BUDGET_SECONDS_PER_CLIP = 24, 75
# A low estimate of a core's arithmetic per second, to guess how many windows a budget allows.
CORE_FLOPS = 5e10


class _Evaluation(NamedTuple):
    dev_seconds: float
    least_steps_apart: int


def choose_lengths(
    request: TrainRequest, recipe: Recipe, model: SpeechModel, dev: Clips
) -> tuple[Settings, float]:
    """Returns the completed settings, and how many seconds of dev to evaluate on."""
    settings, length = recipe.settings, recipe.settings.length
    epoch_steps = math.ceil(recipe.workload.hours * 3600 / settings.batch.seconds)
    chosen: Tables = {}
    if length.budget:
        steps = length.budget * _throughput(recipe, model) / settings.batch.seconds
    elif length.max_steps or length.epochs:
        steps = length.max_steps or (length.epochs or 0) * epoch_steps
    else:
        epochs = open_epochs(recipe, epoch_steps)
        chosen["length"] = {"epochs": epochs, "patience": OPEN_PATIENCE}
        steps = epochs * epoch_steps
    if model.window:
        evaluation = _evaluation_in_windows(recipe, model.window, dev, steps, epoch_steps)
    else:
        evaluation = _evaluation_in_seconds(recipe, dev, steps)
    every_steps = max(evaluation.least_steps_apart, min(epoch_steps, MOST_STEPS_APART))
    warmup = min(settings.schedule.warmup_steps, math.ceil(steps / WARMUPS_PER_RUN))
    if recipe.growth > 1:  # Epochs may be so short that patience would run out in the warm-up.
        every_steps = max(every_steps, warmup // OPEN_PATIENCE)
    chosen["evaluation"] = {"every_steps": every_steps}
    if not length.budget:  # Under a budget the schedule shortens the warm-up by the clock.
        chosen["schedule"] = {"warmup_steps": warmup}
    if _fades_noise_in(request, settings):
        fade = min(NOISE_FADE_WARMUPS * warmup, int(steps / WARMUPS_PER_RUN))
        chosen["augment"] = {"noise_fade_steps": fade}
    chosen = merged(chosen, {table: request.overrides.get(table, {}) for table in chosen})
    return validated(Settings, merged(settings.model_dump(), chosen)), evaluation.dev_seconds


def _fades_noise_in(request: TrainRequest, settings: Settings) -> bool:
    """Loud noise delays a new model's first words. Ratios that the user sets hold from step 1."""
    is_new = not settings.model.init and saved_name(settings.model.name or "") != PRETRAINED
    asks_ratios = "noise_snr" in request.overrides.get("augment", {})
    return bool(settings.augment.noise_folder) and is_new and not asks_ratios


def open_epochs(recipe: Recipe, epoch_steps: int) -> int:
    """The most epochs of a run that is given no length.

    A batch that has grown with the GPUs learns less from an epoch. So such a run may take more of
    them, if its steps would be few, or too few for its warm-up.
    """
    for_warmup = WARMUPS_PER_RUN * recipe.settings.schedule.warmup_steps * (recipe.growth > 1)
    if recipe.epochs:
        wanted = math.ceil(max(TUNING_STEPS, for_warmup) / epoch_steps)
        return max(recipe.epochs, min(wanted, round(recipe.epochs * recipe.growth**0.5)))
    wanted = max(OPEN_STEPS // epoch_steps, math.ceil(for_warmup / epoch_steps))
    return min(max(OPEN_EPOCHS[0], wanted), OPEN_EPOCHS[1])


def _throughput(recipe: Recipe, model: SpeechModel) -> float:
    """Roughly the audio seconds per second."""
    workload = recipe.workload
    if not model.window:
        return workload.throughput(model.parameter_count)
    flops = GPU_FLOPS * workload.gpus or CORE_FLOPS * float(workload.cores**0.9)
    return model.window.seconds * flops / model.window_flops


def _evaluation_in_seconds(recipe: Recipe, dev: Clips, steps: float) -> _Evaluation:
    batch_seconds = recipe.settings.batch.seconds
    trained = min(recipe.workload.hours * 3600, steps * batch_seconds / 4)
    affordable = max(LEAST_DEV_SECONDS, trained / TRAINED_PER_EVALUATED)
    seconds = min(dev.seconds, affordable, MOST_DEV_SECONDS)
    return _Evaluation(seconds, math.ceil(TRAINED_PER_EVALUATED * seconds / batch_seconds))


def _evaluation_in_windows(
    recipe: Recipe, window: Window, dev: Clips, steps: float, epoch_steps: int
) -> _Evaluation:
    """A short run evaluates only at its end, on as many clips as its share allows."""
    settings, gpus = recipe.settings, recipe.workload.gpus
    is_half = gpus or (cpu_has_bf16() and settings.execution.precision != "fp32")
    cost = DEV_CLIP_COST_HALF if is_half else DEV_CLIP_COST_FP32
    clips_per_step = window.per_step(settings.batch.seconds) / cost
    often = min(epoch_steps, steps / 4) * clips_per_step / TRAINED_BETWEEN
    # A CPU's budget is turned into steps at the pace of fp32, whatever it trains in.
    is_paced_in_fp32 = settings.length.budget and not gpus
    at_end = EVALUATION_SHARE * steps * clips_per_step
    at_end *= cost / DEV_CLIP_COST_FP32 if is_paced_in_fp32 else 1
    telling = min((settings.length.budget or 0) / BUDGET_SECONDS_PER_CLIP, TELLING_DEV_CLIPS)
    clips = min(max(min(at_end, max(often, USUAL_DEV_CLIPS)), telling, LEAST_DEV_CLIPS), len(dev))
    seconds = min(dev.seconds * (clips / max(len(dev), 1)), MOST_DEV_SECONDS)
    apart = TRAINED_BETWEEN * len(dev.sampled(seconds)) / clips_per_step
    return _Evaluation(seconds, math.ceil(apart))
