import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from recordings import saved
from servers import serving, wav
from support import IN_CI

import earsmith

pytestmark = pytest.mark.slow
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


def test_the_page_shows_the_words_of_a_microphone_and_of_a_dropped_file(
    streaming, spoken, tmp_path
):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if IN_CI else pytest.skip)("needs chromium")
    audio = np.concatenate([np.pad(clip, (16_000, 32_000)) for clip in spoken[:2]])
    (microphone := tmp_path / "microphone.wav").write_bytes(saved(audio, 16_000, format="WAV"))
    flags = [f"--use-fake-{part}-for-media-stream" for part in ("ui", "device")]
    flags += [f"--use-file-for-fake-audio-capture={microphone}", "--no-proxy-server"]
    expected, faults = earsmith.load(streaming).transcribe(spoken[0])["text"], []
    expect.set_options(timeout=60_000)
    with serving(streaming, key="secret") as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=flags).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(server.url)
        status, lines = page.get_by_role("status"), page.locator("#lines p")
        expect(status).to_have_text("This server needs an API key.")
        page.get_by_label("API key").fill("secret")
        page.get_by_label("API key").blur()
        expect(page.locator("h1")).to_contain_text(streaming.name)

        page.evaluate(DROP, ["<b>one</b>.wav", list(wav(spoken[0]))])
        expect(lines).to_have_text([f"0:00{expected}"])
        expect(status).to_contain_text("<b>one</b>.wav")
        page.locator("#file").set_input_files({"name": "a.txt", "mimeType": "", "buffer": b"no"})
        expect(status).to_contain_text("not in a known audio format")

        page.get_by_role("button", name="Speak").click()
        expect(page.locator("#partial")).not_to_be_empty()
        expect(lines.nth(1)).to_be_visible()
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/page.png")
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("button", name="Speak")).to_be_enabled()
        expect(status).to_be_empty()
        assert set(expected.split()) & set(lines.first.inner_text().split())
    assert not faults
