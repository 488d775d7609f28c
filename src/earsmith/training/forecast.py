"""How long a run will take, from the throughput of its first steps."""

import math
from statistics import mean

from earsmith.console import duration, note, size
from earsmith.launch.request import Forecast
from earsmith.models.conformer_recipe import SIZES
from earsmith.models.registry import PRETRAINED, saved_name
from earsmith.settings.run import Settings
from earsmith.training.callbacks.base import StepEvent, TrainerCallback
from earsmith.training.loader import Loader
from earsmith.training.memory import peak_bytes
from earsmith.training.mixture import covering_epochs
from earsmith.training.plan_run import RunPlan
from earsmith.training.schedule import Schedule
from earsmith.training.step import Stepper
from earsmith.training.stop_policy import StopPolicy
from earsmith.training.teacher import Teacher

# A forecast waits for this many steps, or if they are slow, for this long and at least a few.
ENOUGH_STEPS, ENOUGH_SECONDS, LEAST_STEPS = 20, 30.0, 3
# The first step fills caches and compiles kernels, and the second still takes up new memory.
WARM_UP_STEPS = 2
# A CPU's long steps vary little, so a trial needs only this much of them after the warm-up.
LONG_STEP_SECONDS, TRIAL_LONG_SECONDS = 1.0, 4.0
HOPELESS_SECONDS, HOPELESS_JOBS = 21 * 86_400, 30
# The factor that evaluations and checkpoints add to the time of the steps.
OVERHEAD = 1.04


class Forecaster(TrainerCallback):
    """As a callback, it shows one forecast early in each job."""

    def __init__(
        self,
        *,
        plan: RunPlan,
        stepper: Stepper,
        loader: Loader,
        schedule: Schedule,
        stop_policy: StopPolicy,
        teacher: Teacher | None,
    ) -> None:
        self._plan, self._stepper, self._loader, self._teacher = plan, stepper, loader, teacher
        self._schedule, self._stop_policy = schedule, stop_policy
        self._steps: list[StepEvent] = []
        self._saved_seconds = [self._seconds_saved()]  # Before the first step, and after each.
        self._is_shown = False

    def on_step(self, event: StepEvent) -> None:
        if self._is_shown:
            return
        self.add(event)
        if self.has_enough(0) or self._schedule.is_over or self._stop_policy.reason:
            self._is_shown = True
            forecast = self.forecast(1 - self._schedule.fraction)
            note(describe_forecast(forecast, self._plan.settings.execution.time_limit))

    def add(self, step: StepEvent) -> None:
        self._steps.append(step)
        self._saved_seconds.append(self._seconds_saved())

    def _seconds_saved(self) -> float:
        if self._stepper.cache:
            return self._stepper.cache.seconds_saved
        # A teacher's pass is not part of a step, and the decoding goes on beside it.
        return 0.0 if self._teacher and self._teacher.pass_seconds else self._loader.seconds_saved

    def has_enough(self, least_seconds: float) -> bool:
        """`least_seconds` is a trial's. A run passes 0, since it takes its steps anyway."""
        seconds = sum(step.seconds for step in self._steps)
        later = [step.seconds for step in self._steps[WARM_UP_STEPS:]]
        is_long = bool(later) and mean(later) >= LONG_STEP_SECONDS
        if least_seconds and is_long and self._stepper.model.device.type == "cpu":
            return sum(later) >= TRIAL_LONG_SECONDS
        if seconds >= ENOUGH_SECONDS:
            return len(self._steps) >= LEAST_STEPS
        return len(self._steps) >= ENOUGH_STEPS and seconds >= least_seconds

    def forecast(self, fraction_left: float) -> Forecast:
        plan, model, count = self._plan, self._stepper.model, len(self._steps)
        first = max(count // 3, min(count // 2, WARM_UP_STEPS))
        settled = self._steps[first:]
        seconds = sum(step.seconds for step in settled)
        saved_share = (self._saved_seconds[-1] - self._saved_seconds[first]) / seconds
        unheard = max(1 - self._schedule.progress.epochs_done, 0) if fraction_left < 1 else 1
        forecast = forecast_run(
            plan.settings,
            throughput=sum(s.audio_seconds for s in settled) / seconds,
            epoch_audio_seconds=plan.corpus_scale * plan.train.seconds,
            step_audio_seconds=sum(s.audio_seconds for s in self._steps) / len(self._steps),
            parameters=model.parameter_count,
            fraction_left=fraction_left,
            later_share=max(1 - saved_share, 0.01),
            first_epochs=covering_epochs(plan.train, plan.settings.data.weights, plan.scales),
            teacher_seconds=unheard * self._teacher.pass_seconds if self._teacher else 0.0,
        )
        states = self._stepper.optimizer.state.values()
        saved = [
            *model.trained_module.parameters(),
            *(value for state in states for value in state.values()),
        ]
        forecast["checkpoint_bytes"] = sum(tensor.nbytes for tensor in saved if tensor is not None)
        forecast["peak_memory_bytes"] = peak_bytes(model.device) + self._stepper.unprobed_bytes
        return forecast


def forecast_run(
    settings: Settings,
    *,
    throughput: float,
    epoch_audio_seconds: float,
    step_audio_seconds: float,
    parameters: int,
    fraction_left: float = 1.0,
    later_share: float = 1.0,
    first_epochs: float = 1.0,
    teacher_seconds: float = 0.0,
) -> Forecast:
    """`throughput` is in audio seconds per second, and holds for the `first_epochs`.

    A later epoch takes `later_share` of their time each, which is less if it reads a cache.
    """
    length, limit = settings.length, settings.execution.time_limit
    epoch_seconds = OVERHEAD * epoch_audio_seconds / throughput
    epochs: float = length.epochs or 0
    if length.max_steps:
        epochs = length.max_steps * step_audio_seconds / epoch_audio_seconds
    if length.budget:
        epochs = _stretched_after_first(
            length.budget / epoch_seconds, 1 / later_share, first_epochs
        )
        left = length.budget * fraction_left
    else:
        whole, done = (
            _stretched_after_first(epochs * share, later_share, first_epochs)
            for share in (1, 1 - fraction_left)
        )
        left = epoch_seconds * (whole - done)
    allowed = min(HOPELESS_SECONDS, HOPELESS_JOBS * (limit or math.inf))
    # Above 1, the run is hopeless, and needs a model that is this many times as fast.
    slowness = left / max(allowed, 3600)
    if length.budget:
        # From random weights, a budget is hopeless if it does not allow one epoch.
        is_pretrained = saved_name(settings.model.name or "") == PRETRAINED
        slowness = 0 if is_pretrained else epoch_seconds / length.budget
    elif limit and later_share * epoch_seconds > max(limit, 3600) and epochs * fraction_left > 1:
        slowness = max(slowness, later_share * epoch_seconds / limit)
    smaller = [name for name, one in SIZES.items() if one.parameters * slowness <= parameters]
    left += teacher_seconds
    forecast: Forecast = {
        "audio_seconds_a_second": throughput,
        "hours_an_epoch": epoch_seconds / 3600,
        "epochs": epochs,
        "hours": left / 3600,
        "jobs": math.ceil(left / (0.98 * limit)) if limit else 1,
        "hopeless": slowness > 1,
        "preset_that_fits": f"conformer-{smaller[-1]}" if slowness > 1 and smaller else None,
    }
    if teacher_seconds:
        forecast["teacher_hours"] = teacher_seconds / 3600
    return forecast


def _stretched_after_first(epochs: float, factor: float, first: float) -> float:
    return min(epochs, first) + max(epochs - first, 0) * factor


def describe_forecast(forecast: Forecast, time_limit: float | None) -> str:
    hours = forecast["hours_an_epoch"]
    text = (
        f"Forecast: {hours:.3g} hours an epoch ({duration(hours * 3600)}) at "
        f"{forecast['audio_seconds_a_second']:,.1f} audio s/s; {forecast['epochs']:,.1f} epochs, "
        f"{duration(forecast['hours'] * 3600)} to go"
    )
    if "teacher_hours" in forecast:
        text += f", of which {duration(forecast['teacher_hours'] * 3600)} is the teacher's"
    if time_limit:
        text += f", in {forecast['jobs']:,} job(s) of {duration(time_limit)}"
    text += (
        f". Peak memory {size(forecast['peak_memory_bytes'])} a process; "
        f"a checkpoint takes {size(forecast['checkpoint_bytes'])}."
    )
    if preset := forecast["preset_that_fits"]:
        text += f"\nThat is hopeless on this hardware. --model {preset} should fit."
    elif forecast["hopeless"]:
        text += (
            "\nThat is hopeless on this hardware, even for --model conformer-tiny. "
            "Use a GPU or more nodes, or a part of the corpus with --limit."
        )
    return text
