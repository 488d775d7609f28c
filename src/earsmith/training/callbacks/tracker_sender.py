"""The program that follows a run's `metrics.jsonl`, and sends each line to one tracker, once.

`logs/<tracker>.json` holds the tracker's id for the run, and the last line that was sent. The steps
that a killed run takes again are before that line, so the tracker keeps their first figures.
"""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from earsmith.checksums import with_checksum
from earsmith.files import write_json
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, ModelHeader
from earsmith.runs.records import decode_line, read_record
from earsmith.training.callbacks.tracker_clients import CLIENTS, Point, curves_of

# SIGALRM ends this process if one exchange with the tracker takes longer.
ANSWER_SECONDS = 60
_POLL_SECONDS = 2.0
_BATCH_POINTS = 500
_NOTHING_SENT = (-1, True)


def send_run(name: str, run: Run) -> None:
    """Returns once standard input has closed and all is sent."""
    record = run.logs / f"{name}.json"
    run_id, sent = _read_record(record)
    signal.alarm(ANSWER_SECONDS)
    client = CLIENTS[name](run, run_id)
    if client.next_step is not None:
        last = client.next_step - 1
        sent = min(max(sent, (last, False)), (last, True))

    with run.metrics_file.open("rb") as file:
        follower, is_last_round = _Follower(file), False

        def save_record() -> None:
            if not os.path.samestat(os.fstat(file.fileno()), run.metrics_file.stat()):
                raise FileNotFoundError("Another run has taken the folder.")
            write_json(record, with_checksum({"id": client.run_id, "sent": sent}))

        save_record()
        while not is_last_round:
            is_last_round = bool(select.select([sys.stdin], [], [], _POLL_SECONDS)[0])
            signal.alarm(ANSWER_SECONDS)
            points = follower.points_after(sent)
            while batch := list(islice(points, _BATCH_POINTS)):
                client.log(batch)
                sent = batch[-1].position
                save_record()
                signal.alarm(ANSWER_SECONDS)

    state = run.state()["state"]
    has_model = state == "finished" and (run.model / HEADER).exists()
    figures = ModelHeader.read(run.model).dev_figures if has_model else {}
    client.finish(state, Point(sent[0], True, follower.seconds, curves_of(figures, "model")))


class _Follower:
    """Reads the lines that a growing file has gained."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seconds = 0.0

    def points_after(self, sent: tuple[int, bool]) -> Iterator[Point]:
        while (text := self._file.readline()).endswith(b"\n"):
            with suppress(ValueError, TypeError, KeyError):
                line = decode_line(text)
                self.seconds = float(line.get("elapsed_seconds", self.seconds))
                is_evaluation = "loss" not in line
                curves = curves_of(line, "dev" if is_evaluation else "train")
                point = Point(int(line["step"]), is_evaluation, self.seconds, curves)
                # The mean of the best weights is no point of the curve. It may become the model.
                if point.position > sent and "averaged_steps" not in line:
                    yield point
        self._file.seek(-len(text), os.SEEK_CUR)


def _read_record(path: Path) -> tuple[str | None, tuple[int, bool]]:
    """Without a whole record, the run is sent from its start, as a new one."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = read_record(path)
        step, is_evaluation = record["sent"]
        return record["id"], (step, is_evaluation)
    return None, _NOTHING_SENT


def _kind_of(error: BaseException) -> str:
    """Only the kind, since a message may quote an address or an answer that holds a token."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return type(error).__name__


def main() -> None:
    # Only the kind of a failure goes to the trainer. What a client prints is dropped.
    to_trainer = os.dup(1)
    os.dup2(2, 1)
    try:
        send_run(sys.argv[1], Run(Path(sys.argv[2])))
    except Exception as error:
        with suppress(OSError):
            os.write(to_trainer, _kind_of(error).encode())
        os._exit(1)  # The clients' exit handlers would wait for the server again.
    os._exit(0)


if __name__ == "__main__":
    main()
