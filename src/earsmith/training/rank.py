"""The program that runs in each child process of `launch.local`."""

from earsmith.errors import message_for_user
from earsmith.fence import LockLostError
from earsmith.launch.local import Launcher, RankExit, crash_report
from earsmith.launch.pausing import paused_result
from earsmith.launch.request import TrainRequest
from earsmith.launch.stops import stop_requests
from earsmith.machine.collector import spare_full_collections


def main() -> None:
    spare_full_collections()
    launcher = Launcher()
    request = TrainRequest(**launcher.request)
    with stop_requests() as stops:
        # PyTorch takes seconds to import, and a signal in that time must already mean a pause.
        from earsmith.parallel.process_group import PeerLostError
        from earsmith.training.run_job import run_job

        try:
            result = run_job(
                request,
                launcher.rank,
                stops,
                on_hang=lambda message: launcher.exit(RankExit("crashed", message)),
                on_event=launcher.on_event,
                on_forced_pause=lambda reason, cause: launcher.exit(
                    RankExit("paused", cause, paused_result(request.run, reason))
                ),
            )
            launcher.exit(RankExit("done", result=result))
        except LockLostError:
            launcher.exit(RankExit("displaced"))
        except PeerLostError as error:
            launcher.exit(RankExit("abandoned", str(error)))
        except Exception as error:
            if message := message_for_user(error):
                launcher.exit(RankExit("refused", message))
            launcher.exit(RankExit("crashed", crash_report(launcher.rank.rank, error)))


if __name__ == "__main__":
    main()
