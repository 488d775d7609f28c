import json
import os
import select
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import SMALL, PauseAt, metrics_of, steps_of

import earsmith
from earsmith.launch.trackers import tracker_environment
from earsmith.settings.run import ExecutionSettings
from earsmith.training.callbacks import tensorboard_writer, trackers

BOARD = SMALL | {"execution.tensorboard": True}
TOKEN = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MLFLOW_", "WANDB_")):
            monkeypatch.delenv(name)
    variables = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "NETRC": tmp_path / "netrc",
        **{f"WANDB_{kind}_DIR": tmp_path / "wandb-home" for kind in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    # A client's start must not count as a hang on a busy machine.
    monkeypatch.setattr(trackers, "PAUSE_WAIT_SECONDS", 120)
    monkeypatch.setattr(trackers, "FINISH_WAIT_SECONDS", 120)


def warnings_of(capture, *names):
    printed = capture.readouterr()
    assert not printed.out
    assert TOKEN not in printed.err and "Traceback" not in printed.err
    starts = tuple(f"warning: {name}" for name in names)
    return [line for line in printed.err.splitlines() if line.startswith(starts)]


def train_with_repeated_steps(store, run, settings):
    """Three jobs. The second one's checkpoint is lost, as after a kill, so steps 4 to 6 repeat."""
    settings = settings | {"evaluation.every_steps": 4, "schedule.decay": 0}
    earsmith.train(store, run, max_steps=8, settings=settings, callbacks=[PauseAt(3)])
    earsmith.train(store, run, max_steps=8, settings=settings, callbacks=[PauseAt(6)])
    (run / "checkpoints/step-000000006.safetensors").unlink()
    result = earsmith.train(store, run, max_steps=9, settings=settings)
    losses = [(line["step"], pytest.approx(line["loss"])) for line in steps_of(run)]
    evaluations = [line for line in metrics_of(run) if "dev_loss" in line]
    dev = [(one["step"], one["dev_loss"]) for one in evaluations if "averaged_steps" not in one]
    assert (len(losses), len(dev)) == (9, 3)
    return result, losses, [(step, pytest.approx(loss)) for step, loss in dev]


def wandb_records(path):
    """The file is a LevelDB log. One this short has a 7-byte header before each whole record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at = path.read_bytes(), 7
    while at < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        assert kind == 1
        yield Record.FromString(data[at + 7 : at + 7 + length])
        at += 7 + length


def wandb_values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_a_continued_run_is_one_run_in_each_tracker_with_each_step_once(store, tmp_path, capfd):
    from mlflow import MlflowClient

    run = tmp_path / "my-run"
    settings = SMALL | {"execution.mlflow": True, "execution.wandb": True}
    result, losses, dev_losses = train_with_repeated_steps(store, run, settings)
    assert not warnings_of(capfd, "MLflow", "Weights")

    client = MlflowClient()
    [tracked] = client.search_runs(["0"])
    for name, expected in (("train/loss", losses), ("dev/loss", dev_losses)):
        history = client.get_metric_history(tracked.info.run_id, name)
        assert sorted((one.step, one.value) for one in history) == expected
    assert (tracked.info.run_name, tracked.info.status) == ("my-run", "FINISHED")
    assert tracked.data.params["model.width"] == "32"
    assert tracked.data.tags["length.max_steps"] == "9"
    assert tracked.data.metrics["model/loss"] == result["dev_loss"]

    files = sorted(run.glob("logs/wandb/*/*.wandb"), key=lambda path: path.stat().st_mtime)
    records = [record for path in files for record in wandb_records(path)]
    starts = [record.run for record in records if record.HasField("run")]
    assert len({(start.run_id, start.display_name) for start in starts}) == 1
    assert wandb_values(starts[0].config.update)["model"]["width"] == 32
    rows = [wandb_values(record.history.item) for record in records if record.HasField("history")]
    for name, expected in (("train/loss", losses), ("dev/loss", dev_losses)):
        assert [(row["_step"], row[name]) for row in rows if name in row] == expected
    summary = wandb_values(item for record in records for item in record.summary.update)
    assert summary["model/loss"] == result["dev_loss"]


class QuotesTheRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401, explain=str(self.headers))

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_refusal_is_one_warning_without_the_token_and_the_next_job_catches_up(
    store, tmp_path, capfd, monkeypatch
):
    from mlflow import MlflowClient

    run, settings = tmp_path / "run", SMALL | {"execution.mlflow": True}
    with HTTPServer(("127.0.0.1", 0), QuotesTheRequest) as server, monkeypatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:{TOKEN}@127.0.0.1:{server.server_port}")
        patch.setenv("MLFLOW_TRACKING_TOKEN", TOKEN)
        result = earsmith.train(store, run, max_steps=110, settings=settings)
        server.shutdown()
    assert (result["state"], len(warnings_of(capfd, "MLflow"))) == ("finished", 1)
    assert TOKEN not in (run / "logs/train.log").read_text()

    earsmith.train(store, run, max_steps=111, settings=settings)
    [tracked] = MlflowClient().search_runs(["0"])
    assert len(MlflowClient().get_metric_history(tracked.info.run_id, "train/loss")) == 111


class PauseOnceCalled(earsmith.Callback):
    """Pauses the run when a client has connected, and leaves that client waiting."""

    def __init__(self, server):
        self.server = server

    def on_step(self, event):
        return bool(select.select([self.server], [], [], 120)[0])


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_server_that_never_answers_does_not_hold_up_a_pause(
    name, store, tmp_path, capfd, monkeypatch
):
    monkeypatch.setattr(trackers, "PAUSE_WAIT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for variable in ("MLFLOW_TRACKING_URI", "WANDB_BASE_URL"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_API_KEY", TOKEN)
        settings = SMALL | {f"execution.{name}": True}
        callbacks = [PauseOnceCalled(server)]
        result = earsmith.train(store, tmp_path / "run", settings=settings, callbacks=callbacks)
    [warning] = warnings_of(capfd, trackers.TRACKERS[name])
    assert (result["state"], "no answer in time" in warning) == ("paused", True)


def test_only_variables_without_credentials_may_go_into_a_job(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", TOKEN)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", TOKEN)
    both = ExecutionSettings(mlflow=True, wandb=True)
    assert tracker_environment(both).keys() == {"MLFLOW_TRACKING_URI", "WANDB_MODE"}
    assert not tracker_environment(ExecutionSettings())
    for address in (f"postgresql://me:{TOKEN}@localhost/db", f"http://localhost/?key={TOKEN}"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert tracker_environment(both) == {"WANDB_MODE": "offline"}


def test_tensorboard_shows_each_step_of_a_continued_run_once(store, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setattr(tensorboard_writer, "CLOSE_WAIT_SECONDS", 120)
    _, losses, dev_losses = train_with_repeated_steps(store, tmp_path, BOARD)
    events = EventAccumulator(str(tmp_path / "logs/tensorboard")).Reload()
    for name, expected in (("train/loss", losses), ("dev/loss", dev_losses)):
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected
    assert not list(tmp_path.glob("logs/*.json"))


def test_a_place_that_tensorboard_cannot_write_to_is_one_warning(store, tmp_path, capfd):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/tensorboard").touch()
    assert earsmith.train(store, tmp_path, max_steps=3, settings=BOARD)["state"] == "finished"
    assert len(warnings_of(capfd, "TensorBoard")) == 1


def test_a_disk_that_hangs_under_tensorboard_is_one_warning(store, tmp_path, capfd, monkeypatch):
    from tensorboard.summary.writer.record_writer import RecordWriter

    is_back = threading.Event()
    monkeypatch.setattr(RecordWriter, "write", lambda *_: is_back.wait())
    monkeypatch.setattr(tensorboard_writer, "CLOSE_WAIT_SECONDS", 0.01)
    assert earsmith.train(store, tmp_path, max_steps=20, settings=BOARD)["state"] == "finished"
    is_back.set()
    assert len(warnings_of(capfd, "TensorBoard")) == 1
