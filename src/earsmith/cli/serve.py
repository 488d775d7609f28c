"""The command that serves a model."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

import earsmith
from earsmith.cli import options
from earsmith.settings.serving import Limits

if TYPE_CHECKING:
    from earsmith.serving.server import ServerAddresses


def serve(
    model: options.Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines connect.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes any that is free.")] = 8000,
    wyoming_port: Annotated[
        int | None, Option(metavar="N", help="Also serve Home Assistant, usually on 10300.")
    ] = None,
    api_key: Annotated[
        str | None,
        Option(metavar="KEY", help="Default: $EARSMITH_API_KEY, which other users cannot see."),
    ] = None,
    max_upload_mb: Annotated[
        float, Option(metavar="N", help="The largest file.")
    ] = Limits.max_upload_mb,
    max_seconds: Annotated[
        float, Option(metavar="N", help="The longest recording. A stream may last any time.")
    ] = Limits.max_seconds,
    max_queue: Annotated[
        int, Option(metavar="N", help="Requests that may wait or be in work.")
    ] = Limits.max_queue,
    max_streams: Annotated[
        int, Option(metavar="N", help="Streams that may be open.")
    ] = Limits.max_streams,
    latency: options.Latency = None,
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    hotwords: options.Hotwords = None,
    hotword_bonus: options.HotwordBonus = None,
    beam_width: options.BeamWidth = None,
    language: options.SpokenLanguage = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Serve a model to OpenAI's clients, live streams and Home Assistant."""

    def announce(addresses: "ServerAddresses") -> None:
        wyoming = f", and Wyoming on {addresses['wyoming']}" * bool(addresses["wyoming"])
        line = json.dumps(addresses) if as_json else f"Listening on {addresses['url']}{wyoming}"
        print(line, flush=True)

    earsmith.serve(
        model,
        host=host,
        port=port,
        wyoming_port=wyoming_port,
        api_key=api_key,
        max_upload_mb=max_upload_mb,
        max_seconds=max_seconds,
        max_queue=max_queue,
        max_streams=max_streams,
        latency=latency,
        lm=lm,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        hotwords=hotwords or (),
        hotword_bonus=hotword_bonus,
        beam_width=beam_width,
        language=language,
        device=device,
        network=network,
        on_ready=announce,
    )


COMMANDS = (serve,)
