"""Building a rank's trainer from the plan: the model, its weights, and all that surrounds it."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import duration, note, size, warn
from earsmith.families.building import header_of
from earsmith.families.model import SpeechModel
from earsmith.families.recogniser import ModelInfo
from earsmith.launch.local import EventHandler
from earsmith.machine.cores import processor_name
from earsmith.models.registry import saved_name
from earsmith.parallel.process_group import ProcessGroup
from earsmith.runs.folder import JobHardware
from earsmith.runs.model import ModelHeader
from earsmith.training.callbacks.base import CallbackList, TrainerCallback
from earsmith.training.callbacks.best import BestCheckpoints
from earsmith.training.callbacks.evaluation import Evaluator
from earsmith.training.callbacks.reporting import Display, MetricsWriter, Warnings
from earsmith.training.callbacks.tensorboard_writer import tensorboard_for
from earsmith.training.callbacks.trackers import Trackers
from earsmith.training.callbacks.user import UserCallbacks
from earsmith.training.checkpoints import Checkpointer
from earsmith.training.forecast import Forecaster
from earsmith.training.frozen_cache import FrozenCaches, open_caches
from earsmith.training.hardware import PRECISIONS, Hardware, choose_precision
from earsmith.training.job import Job
from earsmith.training.loader import Loader
from earsmith.training.loop import Trainer
from earsmith.training.memory import fit_micro_batch
from earsmith.training.mixture import introduce_corpora
from earsmith.training.pace import PaceMeter
from earsmith.training.placement import PlacedModel, load_weights, place_model
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.schedule import Schedule
from earsmith.training.step import Stepper
from earsmith.training.stop_policy import StopPolicy
from earsmith.training.teacher import Teacher
from earsmith.training.weight_files import WeightFiles


def build_trainer(
    plan: RunPlan, job: Job, hardware: Hardware, on_event: EventHandler | None
) -> Trainer:
    settings, group = plan.settings, job.group
    placed = place_model(plan, group, hardware)
    model, header, choice = placed.model, _header(placed, plan), job.run.state().get("choice")
    takes_requests = group.gather(on_event is not None)[0]
    stop_policy = StopPolicy(job, settings, _trained_count(model), takes_requests=takes_requests)
    precision = choose_precision(settings.execution, group.device, model.parameter_count)
    caches = None
    if model.layered_encoder and settings.model.tune == "head":
        caches = open_caches(plan, model.layered_encoder, PRECISIONS[precision], job.cleanup)
    stepper = Stepper(
        model=model,
        engine=placed.engine,
        plan=plan,
        group=group,
        precision=PRECISIONS[precision],
        cache=caches.train if caches else None,
    )

    restored = load_weights(placed, stepper.optimizer, plan, group)
    progress = restored or Progress(elapsed_seconds=choice["seconds"] if choice else 0.0)
    schedule = Schedule(settings, progress)
    schedule.adapt_to_length()
    loader = Loader(
        plan,
        model,
        group,
        epoch=progress.epoch,
        step=progress.step_in_epoch,
        steps_done=progress.step,
    )
    job.cleanup.enter_context(closing(loader))
    fit_micro_batch(stepper, plan, group, progress, job.request.trial)

    callbacks = CallbackList()
    teacher = None
    if settings.model.teacher:
        teacher = Teacher(plan, job, stop_policy, PRECISIONS[precision])
    forecaster = Forecaster(
        plan=plan,
        stepper=stepper,
        loader=loader,
        schedule=schedule,
        stop_policy=stop_policy,
        teacher=teacher,
    )
    evaluator = Evaluator(
        plan=plan,
        model=model,
        engine=placed.engine,
        recogniser=model.recogniser(ModelInfo.of(plan.family, header)),
        micro_batch_seconds=lambda: stepper.micro_batch_seconds,
        schedule=schedule,
        group=group,
        stop_policy=stop_policy,
        callbacks=callbacks,
        cache=caches.dev if caches else None,
    )
    callbacks.add(evaluator)
    if group.is_first:
        _introduce(plan, stepper, group, precision, progress)
        if plan.is_fine_tuning:
            _introduce_tuning(plan, model, caches)
        if teacher:
            note(
                f"Teacher: {settings.model.teacher}. It hears each clip once, in the first epoch, "
                f"while the run's clock stops. Its outputs take {size(teacher.cache.bytes)}."
            )
        _record_hardware(job, precision, placed.engine.shards)
        callbacks.add(*_reporters(job, schedule, stepper))
    callbacks.add(BestCheckpoints(plan, WeightFiles(model, group), header, progress))
    if group.is_first and not job.request.trial:
        callbacks.add(forecaster)
    if group.is_first and on_event:
        callbacks.add(UserCallbacks(on_event, schedule, stop_policy))
    checkpointer = Checkpointer(
        run=plan.run,
        network=model.trained_module,
        optimizer=stepper.optimizer,
        progress=progress,
        keep=settings.checkpoint.keep,
        group=group,
        stop_policy=stop_policy,
        callbacks=callbacks,
        is_resumed=restored is not None,
    )
    job.cleanup.enter_context(closing(checkpointer))

    return Trainer(
        plan=plan,
        progress=progress,
        schedule=schedule,
        loader=loader,
        stepper=stepper,
        stop_policy=stop_policy,
        forecaster=forecaster,
        callbacks=callbacks,
        checkpointer=checkpointer,
        teacher=teacher,
    )


def _header(placed: PlacedModel, plan: RunPlan) -> ModelHeader:
    name, options = saved_name(plan.settings.model.name or ""), plan.settings.model.options
    usual_seconds = round(float(np.quantile(plan.train.samples, 0.95)) / SAMPLE_RATE, 1)
    header = header_of(placed.model, name, options, plan.normaliser)
    return replace(header, parameters=placed.saved_parameters, usual_seconds=usual_seconds)


def _reporters(job: Job, schedule: Schedule, stepper: Stepper) -> list[TrainerCallback]:
    return [
        MetricsWriter(job, schedule.progress),
        *tensorboard_for(job, schedule.progress),
        Trackers(job, schedule),
        Display(schedule, PaceMeter(schedule, stepper.cache), job.cleanup),
        Warnings(schedule),
    ]


def _record_hardware(job: Job, precision: str, shards: int) -> None:
    device, state = job.group.device, job.run.state()
    used = JobHardware(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else processor_name(),
        ranks=job.group.size,
        threads=torch.get_num_threads(),
        precision=precision,
        shards=shards,
    )
    by_job = state.get("hardware", {}) | {str(state["job"]): used}
    job.run.record("running", "training", hardware=by_job)


def _trained_count(model: SpeechModel) -> int:
    return sum(parameter.numel() for parameter in model.trained_module.parameters())


def _introduce_tuning(plan: RunPlan, model: SpeechModel, caches: FrozenCaches | None) -> None:
    tune, rate = plan.settings.model.tune, plan.settings.optimizer.learning_rate
    trained = f", {_trained_count(model) / 1e6:.2f}M parameters" * model.is_restricted
    note(f"Tuning: {tune}{trained}, at a learning rate of {rate:g}")
    if caches and model.layered_encoder:
        frozen, layers = (
            model.layered_encoder.options.frozen_layers,
            len(model.layered_encoder.layers),
        )
        note(
            f"The lowest {frozen} of {layers} layers are frozen. The first epoch caches their "
            f"outputs ({size(caches.train.bytes + caches.dev.bytes)}), so later ones are faster."
        )
        if caches.train.share < 1:
            warn(
                f"The cache has room for {caches.train.share:.0%} of the clips, so the others stay "
                "slow. Raise execution.cache_gb, or free some disk."
            )


def _introduce(
    plan: RunPlan, stepper: Stepper, group: ProcessGroup, precision: str, progress: Progress
) -> None:
    settings, train, tokenizer = plan.settings, plan.train, plan.tokenizer
    note(
        f"Model: {settings.model.name}, {stepper.model.parameter_count / 1e6:.2f}M parameters, "
        f"{len(tokenizer):,} {tokenizer.kind}\n"
        f"Data: {len(train):,} clips, {duration(train.seconds)}, "
        f"in steps of {settings.batch.seconds:g} s\n"
        f"Device: {group.device.type}, {precision}, {group.size} process(es) of "
        f"{torch.get_num_threads()} thread(s), micro-batches of {stepper.micro_batch_seconds:.0f} s"
    )
    introduce_corpora(train, settings.data.weights, plan.scales)
    if (shards := stepper.engine.shards) > 1:
        note(f"The model is sharded: each {shards} processes hold one copy between them.")
    if stepper.recomputes:
        note("Activations are computed again in the backward pass, to save memory.")
    if progress.step:
        note(f"Continuing from step {progress.step:,}.")
    window = stepper.model.window
    clip_seconds = window.seconds if window else train.seconds / len(train)
    clips = min(settings.batch.seconds / clip_seconds, len(train))
    has_bucket_each = (settings.batch.buckets or 1) >= group.size
    if not has_bucket_each and clips < (1 if window else 1.5) * group.size:
        enough = math.ceil(2 * group.size * clip_seconds)
        warn(
            f"A step has about {clips:.0f} {'window' if window else 'clip'}(s), too few "
            f"to feed {group.size} ranks: some will "
            f"idle. Use fewer, or start a run with batch.seconds={enough} or more."
        )
