"""The program that `train --procs` starts for each rank."""

from earsmith.errors import message_for_user
from earsmith.launch.local import RankExit, join_launcher
from earsmith.launch.stops import stop_requests


def main() -> None:
    request, place, leave = join_launcher()
    with stop_requests() as stops:
        from earsmith.parallel.process_group import PeerLostError
        from earsmith.training.finishing import finish
        from earsmith.training.job import crash_report, run_job
        from earsmith.training.opening import Request

        try:
            result = run_job(
                Request(**request),
                place,
                stops,
                lambda why: leave(RankExit("crashed", why)),
                finish,
            )
            leave(RankExit("done", result=result))
        except PeerLostError as error:
            leave(RankExit("abandoned", str(error)))
        except Exception as error:
            message = message_for_user(error)
            leave(
                RankExit("refused", message)
                if message
                else RankExit("crashed", crash_report(place, error))
            )


if __name__ == "__main__":
    main()
