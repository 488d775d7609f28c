"""The program that runs in each worker's process.

It inherits the stop signals blocked. Its launcher kills it for a pause, which a journal survives.
"""

import os
from contextlib import redirect_stderr
from pathlib import Path

from earsmith.errors import message_for_user
from earsmith.fence import Fence, LockLostError, fenced
from earsmith.launch.local import Launcher, RankExit, crash_report
from earsmith.lock import LOCK_FILE
from earsmith.machine.collector import spare_full_collections


def main() -> None:
    spare_full_collections()
    launcher = Launcher()
    task, rank = launcher.request, launcher.rank
    # The libraries read these variables when they are imported.
    os.environ.update(task["environments"][rank.local_rank])
    try:
        from earsmith.labelling.progress import note_work, worker_log
        from earsmith.labelling.request import LabelRequest
        from earsmith.labelling.transcribing import transcribe_share

        request = LabelRequest(**task["request"])
        log = worker_log(Path(task["logs"]), rank.rank)
        with (
            fenced(Fence(request.folder / LOCK_FILE, task["token"])),
            log.open("a", encoding="utf-8", errors="backslashreplace") as notes,
            redirect_stderr(notes),
        ):
            transcribe_share(
                request, rank.rank, rank.size, task["device"], lambda: False, note_work
            )
        launcher.exit(RankExit("done"))
    except LockLostError:
        launcher.exit(RankExit("displaced"))
    except Exception as error:
        if message := message_for_user(error):
            launcher.exit(RankExit("refused", message))
        launcher.exit(RankExit("crashed", crash_report(rank.rank, error)))


if __name__ == "__main__":
    main()
