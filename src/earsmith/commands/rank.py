"""The program that `train --procs` starts for each rank."""

from earsmith.errors import message_for_user
from earsmith.launch.local import Ending, join_launcher
from earsmith.launch.stops import stop_requests


def main() -> None:
    request, place, leave = join_launcher()
    with stop_requests() as stops:
        from earsmith.commands.finishing import finish
        from earsmith.training.group import PeerLostError
        from earsmith.training.job import crash_report, run_job
        from earsmith.training.opening import Request

        try:
            result = run_job(
                Request(**request), place, stops, lambda why: leave(Ending("crashed", why)), finish
            )
            leave(Ending("done", result=result))
        except PeerLostError as error:
            leave(Ending("abandoned", str(error)))
        except Exception as error:
            message = message_for_user(error)
            leave(
                Ending("refused", message)
                if message
                else Ending("crashed", crash_report(place, error))
            )


if __name__ == "__main__":
    main()
