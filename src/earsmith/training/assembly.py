"""Building a rank's trainer: the network, its weights from the right place, and all around it."""

import math
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import torch

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import duration, note, warn
from earsmith.errors import UserError
from earsmith.launch.stops import StopRequests
from earsmith.machine.cores import processor_name
from earsmith.models.interface import Network
from earsmith.models.registry import architecture_of, saved_name
from earsmith.models.saved import TorchBackend, build_network, read_weights
from earsmith.models.tensors import DamagedError
from earsmith.models.transfer import transfer
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.randomness import Stream, seed_of
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.training.best import Shelf
from earsmith.training.checkpoints import restore, restore_newest
from earsmith.training.loader import Loader
from earsmith.training.loop import Trainer
from earsmith.training.memory import fit_micro_batch
from earsmith.training.pacing import ASSUMED_BYTES_A_SECOND, VOTES, Pacer
from earsmith.training.progress import Progress
from earsmith.training.reporter import Reporter
from earsmith.training.schedule import Schedule
from earsmith.training.setup import Setup
from earsmith.training.step import Stepper
from earsmith.training.tuning import choose_precision

_PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


def assemble(
    run: Run,
    setup: Setup,
    group: ProcessGroup,
    stops: StopRequests,
    started: float,
    stack: ExitStack,
) -> Trainer:
    settings, vocabulary, normaliser = (
        setup.settings,
        setup.vocabulary,
        setup.normaliser,
    )
    name, is_first = settings.model.name or "", group.rank == 0
    pacer = Pacer(run, settings, stops, group.rank, started)
    torch.manual_seed(seed_of(Stream.WEIGHTS, settings.seed))
    network = build_network(name, settings.model.options, vocabulary).to(group.device)
    if settings.execution.compile and group.device.type != "cpu":
        network.compile_layers()
    parameters = sum(parameter.numel() for parameter in network.parameters())
    precision = choose_precision(settings, group.device, parameters)
    stepper = Stepper(network, setup, group, precision, VOTES)
    pacer.save_seconds = 12 * parameters / ASSUMED_BYTES_A_SECOND

    restored = _weights(run, setup, group, stepper)
    progress = restored or Progress()
    schedule = Schedule(settings, progress)
    schedule.lay_out()
    loader = Loader(
        setup, group, progress.epoch, progress.step_in_epoch, resamples=not network.perturbs_speed
    )
    stack.enter_context(closing(loader))
    fit_micro_batch(stepper, setup, group, progress)

    reporter = shelf = None
    if is_first:
        _introduce(setup, group, stepper, parameters, progress)
        _record_hardware(run, group, precision)
        reporter = Reporter(run, schedule, group.size, run.state()["job"], stack)
        described = (vocabulary.to_dict(), normaliser.to_dict(), parameters, network.frame_samples)
        usual = round(float(np.quantile(setup.train.samples, 0.95)) / SAMPLE_RATE, 1)
        header = ModelHeader(saved_name(name), settings.model.options, *described, usual)
        shelf = Shelf(run, header, setup.dev)
    backend = TorchBackend(network, vocabulary, normaliser, group.device)
    saved_step = restored.step if restored else None
    parts = (progress, schedule, loader, stepper, backend, pacer, reporter, shelf, saved_step)
    return Trainer(run, setup, group, *parts)


def _weights(run: Run, setup: Setup, group: ProcessGroup, stepper: Stepper) -> Progress | None:
    """Rank 0 decides where the weights come from. None for a run that starts from step 1."""
    network, progress = stepper.network, None
    if group.rank == 0 and not (progress := restore_newest(run, network, stepper.optimizer)):
        _initialise(network, setup)
    step = group.gather(progress and progress.step)[0]
    if step is None:
        group.copy_from_first(network.state_dict().values())
    elif group.rank:
        try:
            progress = restore(run, step, network, stepper.optimizer)
        except DamagedError as error:
            raise UserError(
                f"Rank {group.rank} cannot read the checkpoint that rank 0 can ({error}). "
                f"Put {run.path} on a file system that all nodes share."
            ) from error
    return progress


def _initialise(network: Network, setup: Setup) -> None:
    model, tokens = setup.settings.model, setup.vocabulary.tokens
    architecture = architecture_of(model.name or "")
    if model.init:
        folder = model_folder(Path(model.init))
        old_tokens = ModelHeader.read(folder).vocabulary["tokens"]
        shared = transfer(
            network, read_weights(folder), architecture.head, old_tokens, tokens, model.init
        )
        note(f"Starting from {model.init}, which knows {shared} of the {len(tokens)} outputs.")
    elif architecture.initialise:
        architecture.initialise(network, model.name or "", setup.vocabulary)


def _record_hardware(run: Run, group: ProcessGroup, precision: torch.dtype) -> None:
    on_gpu, state = group.device.type == "cuda", run.state()
    used = {
        "device": torch.cuda.get_device_name(group.device) if on_gpu else processor_name(),
        "ranks": group.size,
        "threads": torch.get_num_threads(),
        "precision": _PRECISIONS[precision],
    }
    by_job = state.get("hardware", {}) | {str(state["job"]): used}
    run.record("running", "training", hardware=by_job)


def _introduce(
    setup: Setup, group: ProcessGroup, stepper: Stepper, parameters: int, progress: Progress
) -> None:
    settings, train, vocabulary = setup.settings, setup.train, setup.vocabulary
    precision = _PRECISIONS[stepper.precision]
    note(
        f"Model: {settings.model.name}, {parameters / 1e6:.2f}M parameters, "
        f"{len(vocabulary):,} {vocabulary.kind}\n"
        f"Data: {len(train):,} clips, {duration(train.seconds)}, "
        f"in steps of {settings.batch.seconds:g} s\n"
        f"Device: {group.device.type}, {precision}, {group.size} process(es) of "
        f"{torch.get_num_threads()} thread(s), micro-batches of {stepper.micro_seconds:.0f} s"
    )
    if progress.step:
        note(f"Continuing from step {progress.step:,}.")
    clips = min(settings.batch.seconds * SAMPLE_RATE / float(np.mean(train.samples)), len(train))
    if group.size > 1 and clips < 1.5 * group.size:
        enough = math.ceil(2 * group.size * float(np.mean(train.samples)) / SAMPLE_RATE)
        warn(
            f"A step has about {clips:.0f} clip(s), too few to feed {group.size} ranks: some will "
            f"idle. Use fewer, or start a run with batch.seconds={enough} or more."
        )
