from types import SimpleNamespace

from earsmith import console


def test_a_slow_first_piece_does_not_count_towards_the_time_left(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    monkeypatch.setattr(console, "PLAIN_LINE_SECONDS", 0)
    with console.ProgressBar("Tuning", 10, "settings") as progress:
        for seconds in (600, 2):
            clock.now += seconds
            progress.advance()
    assert capsys.readouterr().err.splitlines() == [
        "Tuning: 1 of 10 settings",
        "Tuning: 2 of 10 settings, 16 s left",
    ]
