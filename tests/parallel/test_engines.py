"""The flat buffer, DDP and FSDP2 take the same steps, and continue each other's runs."""

import shutil

import pytest
import torch
from networks import tiny_pretrained
from ranks import job, run_ranks
from safetensors.torch import load_file
from small_encoders import BUILDERS
from small_whisper import small_whisper
from support import SMALL, PauseAt, metrics_of, state_of, steps_of

import earsmith
from earsmith.runs.tensor_files import check_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("engines")]

QUIET = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
QUIET |= {"schedule.warmup_steps": 2, "evaluation.every_steps": 3, "execution.hang_after": 60}
SHARDED = {"execution.sharded": True}
# On one machine a small model takes the flat buffer, and between nodes DDP.
ENGINES = {"flat": ({}, None), "ddp": ({}, 1), "sharded": (SHARDED, None)}
THAWING = {"model.layerdrop": 0.4, "model.head_only_steps": 2, "model.tune": "full"}
# Each case has its model, its steps, and its settings.
CASES = {
    "conformer": (None, 20, SMALL | {"model.dropout": 0.1, "model.layerdrop": 0.2}),
    "recomputed": (None, 4, SMALL | {"execution.recompute": True}),
    "one-clip-a-step": (None, 4, SMALL | {"batch.seconds": 1, "augment.join": 0}),
    "uneven-passes": (None, 4, SMALL | {"execution.micro_batch_seconds": 2.5}),
    "batch-norm": ("quartznet-tiny", 4, {"execution.micro_batch_seconds": 2.5}),
    "wavlm": ("wavlm", 6, THAWING | {"execution.recompute": True}),
    "tdt": ("tdt", 4, THAWING),
    "lora": ("ctc", 6, {"model.tune": "lora"}),
    "whisper": ("whisper", 4, {"batch.seconds": 90, "model.frozen_layers": 1}),
}


def figures_of(run):
    return [line.get("loss") or line.get("dev_loss") for line in metrics_of(run)]


def assert_alike(run, other):
    assert figures_of(run) == pytest.approx(figures_of(other), rel=1e-3)
    ours, theirs = (load_file(one / "model/model.safetensors") for one in (run, other))
    assert ours.keys() == theirs.keys()
    ours, theirs = (torch.cat([one[name].flatten() for name in ours]) for one in (ours, theirs))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def shards_by_job(run):
    return [job["shards"] for job in state_of(run)["hardware"].values()]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """What `earsmith.train` is given for each case."""
    bases = tmp_path_factory.mktemp("bases")
    tiny_pretrained(bases / "wavlm", "wavlm")
    small_whisper(bases / "whisper")
    for name in ("tdt", "ctc"):
        BUILDERS[name](bases / name)
    return {
        case: {
            "model": str(bases / model) if model and (bases / model).exists() else model,
            "max_steps": steps,
            "settings": QUIET | settings,
        }
        for case, (model, steps, settings) in CASES.items()
    }


def on_engine(store, run, given, engine, **changes):
    settings, per_node = ENGINES[engine]
    given = given | {"settings": given["settings"] | settings}
    return job(store, run, per_node=per_node, **given, **changes)


@pytest.fixture(scope="module")
def runs(options, store, tmp_path_factory):
    """Each case on each engine, on two ranks."""
    folder = tmp_path_factory.mktemp("runs")
    jobs = [
        on_engine(store, folder / case / engine, given, engine)
        for case, given in options.items()
        for engine in ENGINES
    ]
    assert "UserWarning" not in run_ranks(2, jobs)
    return folder


@pytest.mark.parametrize("engine", ["ddp", "sharded"])
@pytest.mark.parametrize("case", CASES)
def test_every_engine_gives_the_same_losses_and_model(runs, case, engine):
    assert_alike(runs / case / engine, runs / case / "flat")
    ours, theirs = (
        [step["gradient_norm"] for step in steps_of(runs / case / one)] for one in (engine, "flat")
    )
    assert ours == pytest.approx(theirs, rel=1e-2)
    assert engine == "sharded" or ours == theirs
    assert shards_by_job(runs / case / engine) == [2 if engine == "sharded" else 1]


def test_the_cases_leave_a_rank_without_a_clip_and_average_weights(runs):
    assert {step["clips"] for step in steps_of(runs / "one-clip-a-step/sharded")} == {1}
    assert len(metrics_of(runs / "conformer/sharded")[-1]["averaged_steps"]) == 5


def test_a_sharded_checkpoint_is_published_whole(runs, tmp_path):
    run = shutil.copytree(runs / "recomputed/sharded", tmp_path / "run")
    for _ in range(2):
        earsmith.publish(run, tmp_path / "model", checkpoint=True)
    check_checkpoint(tmp_path / "model/checkpoints/step-000000004.sharded")


def test_runs_continue_on_other_engines_and_numbers_of_ranks(options, store, tmp_path):
    """Dropout follows the rank, and batch norm the micro-batch, so these cases have neither."""
    cases = {
        "conformer": options["recomputed"] | {"max_steps": 12},
        "lora": options["lora"] | {"max_steps": 12},
        "wavlm": options["wavlm"] | {"max_steps": 12},
    }
    for given in cases.values():
        given["settings"] = given["settings"] | {"model.dropout": 0.0}

    def jobs(engine, pause_at, **layout):
        return [
            on_engine(store, tmp_path / case, given, engine, pause_at=pause_at) | layout
            for case, given in cases.items()
        ]

    def alone(suffix, pause_at):
        for case, given in cases.items():
            pause = [PauseAt(pause_at)] if pause_at else []
            earsmith.train(store, tmp_path / f"{case}{suffix}", callbacks=pause, **given)

    alone("-unbroken", None)
    run_ranks(2, jobs("sharded", 1) + jobs("ddp", 3) + jobs("sharded", 4))
    alone("", 6)
    run_ranks(3, jobs("sharded", 8))
    run_ranks(4, jobs("sharded", 10, per_node=2))
    alone("", None)
    for case in cases:
        assert shards_by_job(tmp_path / case) == [2, 1, 2, 1, 3, 2, 1]
        assert_alike(tmp_path / case, tmp_path / f"{case}-unbroken")


def test_a_damaged_shard_sends_the_run_back_a_checkpoint(options, store, tmp_path):
    given = options["recomputed"] | {"settings": QUIET | SMALL | {"checkpoint.every_steps": 1}}
    run_ranks(2, [on_engine(store, tmp_path / "run", given, "sharded", pause_at=3)])
    older, newer = sorted((tmp_path / "run/checkpoints").iterdir())
    assert (older.name, newer.name) == ("step-000000002.sharded", "step-000000003.sharded")
    assert {file.suffix for file in newer.iterdir()} == {".safetensors", ""}, "no pickle"
    for name, damage in {"changed": b"x", "lost": None}.items():
        run = shutil.copytree(tmp_path / "run", tmp_path / name)
        shard = max((run / "checkpoints" / newer.name).glob("shard-*"))
        shard.write_bytes(shard.read_bytes()[:-1] + damage) if damage else shard.unlink()
        assert earsmith.train(store, run, **given)["state"] == "finished"
        assert "goes back to step 2" in (run / "logs/train.log").read_text()
        assert [step["ranks"] for step in steps_of(run)] == [2, 2, 1, 1]


def test_a_gpus_padded_passes_give_the_same_losses_on_each_engine(options, store, tmp_path):
    """Three buckets do not divide among two ranks, and are too large for one pass."""
    given = options["wavlm"] | {"max_steps": 4}
    changes = {"batch.buckets": 3, "execution.micro_batch_seconds": 3, "model.dropout": 0.0}
    given["settings"] = given["settings"] | changes
    earsmith.train(store, tmp_path / "cpu", **given)
    engines = ("ddp", "sharded")
    run_ranks(2, [on_engine(store, tmp_path / one, given, one, gpu_rules=True) for one in engines])
    for engine in engines:
        assert_alike(tmp_path / engine, tmp_path / "cpu")


def test_one_ddp_rank_recovers_alone_from_running_out_of_memory(store, tmp_path):
    """At this width the head has a bucket of its own, which is sent before the fault."""
    given = {"model": "networks:Unnormed", "max_steps": 4, "per_node": 1}
    given["settings"] = QUIET | {"model.width": 12_000, "batch.seconds": 8}
    tight = job(store, tmp_path / "tight", env={"FAULT": "tight:2:1"}, **given)
    printed = run_ranks(2, [job(store, tmp_path / "roomy", **given), tight])
    assert "find_unused_parameters" not in printed
    assert ("Rank 1 ran out of memory" in printed, "Rank 0 ran" in printed) == (True, False)
    assert figures_of(tmp_path / "tight") == pytest.approx(figures_of(tmp_path / "roomy"), rel=1e-4)
