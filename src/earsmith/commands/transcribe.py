"""`transcribe`: the words of audio files."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from earsmith.commands.load import load
from earsmith.console import note
from earsmith.corpora.trees import Folder, is_audio
from earsmith.errors import UserError
from earsmith.files import write_text
from earsmith.inference.subtitles import subtitles

Result = dict[str, Any]
SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}


def transcribe(
    model: str | Path,
    files: str | Path | Sequence[str | Path],
    *,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    output: str | Path | None = None,
    format: str = "text",
    on_result: Callable[[Result], None] | None = None,
    device: str | None = None,
    network: str | None = None,
) -> list[Result]:
    """`path`, `text`, `confidence`, `seconds` and `words` of each file, or each file of a folder.

    A file that cannot be read has `path` and `error`; if none can be, that is a `UserError`. With
    `output`, a folder, each result is also written there as text, json, srt or vtt. `on_result` is
    given each result as soon as it is known.
    """
    if format not in SUFFIXES:
        raise UserError(f"There is no format named {format}. Choose text, json, srt or vtt.")
    found = _audio_files([files] if isinstance(files, str | Path) else files)
    if format in ("srt", "vtt") and len(found) > 1 and not output:
        raise UserError("Each recording needs a subtitle file of its own. Add -o FOLDER.")
    targets = _targets(found, Path(output), SUFFIXES[format]) if output else {}
    recogniser = load(
        model,
        lm=lm,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        hotwords=hotwords,
        hotword_bonus=hotword_bonus,
        beam_width=beam_width,
        device=device,
        network=network,
    )
    results: list[Result] = []
    for path, _ in found:
        try:
            result = {"path": path, **recogniser.transcribe(path)}
        except UserError as error:
            if len(found) == 1:
                raise
            note(f"error: {error}")
            result = {"path": path, "error": str(error)}
        if targets and "text" in result:
            targets[path].parent.mkdir(parents=True, exist_ok=True)
            write_text(targets[path], formatted(result, format))
        results.append(result)
        if on_result:
            on_result(result)
    if results and all("error" in result for result in results):
        raise UserError(f"None of the {len(results)} files can be transcribed. See above.")
    return results


def formatted(result: Result, format: str) -> str:
    if format == "json":
        line = json.dumps(result, ensure_ascii=False)
        return line.encode(errors="backslashreplace").decode() + "\n"  # A name that is not UTF-8.
    if format == "text":
        return f"{result['text']}\n"
    label = [{"word": result["text"], "start": 0.0, "end": result["seconds"]}]
    return subtitles(result.get("words", label), result["seconds"], format)


def _audio_files(paths: Sequence[str | Path]) -> list[tuple[str, Path]]:
    """Each file as the user would name it, and its name below the folder that it was found in."""
    found: list[tuple[str, Path]] = []
    for path in paths:
        if not Path(path).is_dir():
            found.append((str(path), Path(Path(path).name)))
            continue
        root = os.path.abspath(path)  # noqa: PTH100
        inside = [
            Path(folder, name).relative_to(root)
            for folder, names in Folder(Path(path)).walk(root)
            for name in filter(is_audio, names)
        ]
        if not inside:
            raise UserError(f"{path} holds no audio files. Name a recording, or a folder of them.")
        found += [(str(Path(path) / name), name) for name in inside]
    return found


def _targets(found: list[tuple[str, Path]], folder: Path, suffix: str) -> dict[str, Path]:
    """talk.mp3 gives talk.srt; beside talk.wav, it gives talk.mp3.srt."""
    names = dict(found)
    stems = Counter(name.with_suffix("") for name in names.values())
    targets = {
        path: folder
        / f"{name if stems[name.with_suffix('')] > 1 else name.with_suffix('')}{suffix}"
        for path, name in names.items()
    }
    for target, count in Counter(targets.values()).items():
        if count > 1:
            raise UserError(f"Two files would both give {target}. Name the folder that holds both.")
        if target.exists():
            raise UserError(f"{target} exists, and is left as it is. Delete it, or change -o.")
    return targets
