"""A stream's results as the JSON messages of `transcribe --stream` and of the WebSocket."""

from collections.abc import Iterator
from typing import Any

from earsmith.families.stream import StreamResult


class StreamEvents:
    def __init__(self) -> None:
        self._partial = ""

    def of(self, result: StreamResult, *, is_last: bool = False) -> Iterator[dict[str, Any]]:
        """A partial result is told only when it has changed. An utterance replaces it."""
        for utterance in result["utterances"]:
            self._partial = ""
            yield {"type": "utterance", **utterance}
        if result["partial"] != self._partial:
            self._partial = result["partial"]
            yield {"type": "partial", "text": self._partial, "seconds": result["seconds"]}
        if is_last:
            yield {"type": "done", "text": result["text"], "seconds": result["seconds"]}
