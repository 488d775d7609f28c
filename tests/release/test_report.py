import json
import os
import re
import shutil
import subprocess

import pytest
from support import (
    IN_CI,
    SMALL,
    WITHOUT_TORCH,
    as_flags,
    run_cli,
    start_cli,
    steps_of,
    wait_until,
    write_files,
)

import earsmith
from earsmith.checksums import checked_record, with_checksum
from earsmith.families.classifier.accuracy import Accuracy
from earsmith.release.report import worst_first
from earsmith.runs.folder import Run
from earsmith.scoring.error_rates import ErrorRates

PROBE = """<script>
addEventListener("load", () => Promise.all([...document.querySelectorAll("audio")].map(
  audio => new Promise(done => {
    audio.onloadedmetadata = audio.onerror = () => done(audio.duration);
    audio.load();
  })
)).then(seconds => console.log("PROBE" + JSON.stringify({
  seconds, title: document.title, text: document.body.innerText, scripts: document.scripts.length,
  charts: [...document.querySelectorAll("svg")].map(svg => svg.getBoundingClientRect().height),
  fetched: performance.getEntriesByType("resource").filter(r => !r.name.startsWith("data:")).length,
}))));
</script>"""


def in_chromium(page, folder):
    """What a browser finds in a copy that has lost its policy, so that a script in it would run."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if IN_CI else pytest.skip)("needs chromium")
    copy = folder / "copy.html"
    copy.write_text(re.sub("<meta http-equiv.*", "", page.read_text()) + PROBE)
    flags = ["--headless", "--enable-logging=stderr", "--disable-background-networking"]
    flags += [f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # It has none for root.
    flags += ["--timeout=4000", "--virtual-time-budget=4000", "--dump-dom"]
    done = subprocess.run(
        [browser, *flags, copy.as_uri()], capture_output=True, text=True, timeout=90
    )
    return json.loads(re.search(r"PROBE(\{.*\})", done.stderr)[1])


def test_in_a_browser_the_report_plays_its_clips_and_markup_is_text(marked_up, tmp_path):
    found = in_chromium(marked_up / "report.html", tmp_path)
    assert (found["title"], found["scripts"], found["fetched"]) == ("run: earsmith report", 1, 0)
    assert "<script>document.title = 'ran'</script>" in found["text"]
    assert "restart" in found["text"]
    assert "1 missing" in found["text"]
    assert len(found["charts"]) == 5
    assert min(found["charts"]) > 100
    assert len(found["seconds"]) == 7
    assert min(found["seconds"]) > 0.5


def test_a_run_in_progress_is_reported_without_pytorch(store, tmp_path):
    flags = as_flags(SMALL | {"evaluation.every_steps": 5})
    with start_cli("train", store, "-o", tmp_path, "--budget", "5m", *flags) as job:
        try:
            wait_until(lambda: len(steps_of(tmp_path)) > 10, job)
            run_cli("report", tmp_path, launcher=WITHOUT_TORCH)
        finally:
            job.kill()
    page = (tmp_path / "report.html").read_text()
    assert "running at step" in page
    assert "<del>" in page.partition("<audio")[2]
    assert "interrupted at step" in earsmith.report(tmp_path).read_text()


def test_a_classifier_gets_a_confusion_matrix(tmp_path):
    names = [f"{label}/{at}.wav" for label in ("<b>", "up") for at in range(20)]
    earsmith.train(write_files(tmp_path / "c", dict.fromkeys(names)), tmp_path / "run", max_steps=2)
    matrix = (tmp_path / "run/report.html").read_text().partition('<table class="matrix">')[2]
    counts = re.findall(r">(\d+)</td>", matrix.partition("</table>")[0])
    assert (
        sum(map(int, counts)) == earsmith.inspect(tmp_path / "run/data")["splits"]["dev"]["clips"]
    )
    assert "<th>&lt;b&gt;</th>" in matrix
    earsmith.publish(tmp_path / "run", tmp_path / "published")
    for page in ("run/report.html", "published/README.md"):
        assert "language model" not in (tmp_path / page).read_text()


def test_without_its_store_a_run_is_reported_without_audio(marked_up, tmp_path):
    shutil.copytree(marked_up, tmp_path / "run", ignore=shutil.ignore_patterns("data"))
    Run(tmp_path / "run").record("finished", "", store_places=[])
    assert "the store has moved" in earsmith.report(tmp_path / "run").read_text()
    with pytest.raises(earsmith.UserError, match="is not a run"):
        earsmith.report(tmp_path)


def test_neither_the_shortest_nor_the_longest_clip_is_the_worst_for_its_length():
    clips = [
        ("yes", "no"),
        ("a " * 40, "a " * 34),
        ("a b c d e f", "x x x x x f"),
        *[("a b c d e", "a b c d e")] * 9,
    ]
    assert worst_first(ErrorRates(*zip(*clips, strict=True), "en")) == [2, 0, 1]


def test_a_classifiers_worst_clips_show_each_confusion_before_any_is_repeated():
    metric = Accuracy(["up", "no", "no", "go"], ["off", "go", "go", "go"], "en")
    assert worst_first(metric) == [1, 0, 2]


def test_a_job_that_has_just_replaced_its_model_still_shows_its_worst_clips(own_run):
    saved = checked_record(json.loads((path := own_run / "dev-heard.json").read_text()))
    saved["entries"]["clips"][0]["heard"] = "misheard"
    path.write_text(json.dumps(with_checksum(saved | {"steps": [7], "model": "the one before"})))
    earsmith.report(own_run)
    assert "misheard" not in (own_run / "report.html").read_text()
    Run(own_run).record("running", "training")
    earsmith.report(own_run)
    page = (own_run / "report.html").read_text()
    assert "misheard" in page and "by the weights of step 7," in page
