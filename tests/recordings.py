"""Recordings in any container, written with PyAV, and what is heard in them."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile

LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1", 16: "hexadecagonal"}


def saved(samples, rate, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, **options)
    return file.getvalue()


def with_pauses(clips, seconds=2.0):
    return np.concatenate([np.pad(clip, (0, round(seconds * 16_000))) for clip in clips])


def pcm(audio):
    return (audio.clip(-1, 1) * 32767).round().astype("<i2")


def encoded(
    container, codec, *tracks, rate=48_000, default=None, video_seconds=0, shift=None, options=None
):
    """A file's bytes. Each track is (samples,) or (channels, samples).

    `shift` is given a sound packet's time, and returns the seconds that are added to it.
    """
    file = io.BytesIO()
    with av.open(file, "w", container, options=options or {}) as output:
        tracks, packets = [np.atleast_2d(track) for track in tracks], []
        streams = [output.add_stream(codec, rate, layout=LAYOUTS[len(t)]) for t in tracks]
        for number, stream in enumerate(streams):
            stream.bit_rate = stream.bit_rate or 64_000
            if number == default:
                stream.disposition = av.stream.Disposition.default.value
        if video_seconds:
            packets += _video_packets(output, video_seconds)
        for stream, track in zip(streams, tracks, strict=True):
            for packet in _sound_packets(stream, track, rate):
                if shift:
                    packet.pts += round(shift(packet.pts * packet.time_base) / packet.time_base)
                    packet.dts = packet.pts
                packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def _sound_packets(stream, track, rate):
    for start in range(0, track.shape[1], 1024):
        interleaved = track[:, start : start + 1024].T.reshape(1, -1).copy()
        frame = av.AudioFrame.from_ndarray(interleaved, "flt", LAYOUTS[len(track)])
        frame.rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _video_packets(output, seconds):
    codec = {"flv": "flv", "mpeg": "mpeg2video"}.get(output.format.name, "mpeg4")
    stream = output.add_stream(codec, 25, width=64, height=64)
    for number in range(round(seconds * 25)):
        noise = np.random.default_rng(number).integers(0, 255, (64, 64, 3), np.uint8)
        frame = av.VideoFrame.from_ndarray(noise, "rgb24")
        frame.pts = number
        yield from stream.encode(frame)
    yield from stream.encode(None)


def index_first(folder, samples, rate=48_000):
    """An m4a whose index comes before its sound, as a download's does, so that a part plays."""
    with (
        av.open(io.BytesIO(encoded("ipod", "aac", samples, rate=rate))) as source,
        av.open(folder / "whole.m4a", "w", options={"movflags": "faststart"}) as output,
    ):
        stream = output.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    data = (folder / "whole.m4a").read_bytes()
    (folder / "whole.m4a").unlink()
    return data


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def pitches(samples, *seconds):
    """The pitch, to 10 Hz, of the fifth of a second after each of these times. 0 for silence."""
    parts = [samples[round(at * 16_000) :][:3_200] for at in seconds]
    return [round(pitch(part), -1) if np.abs(part).max() > 0.01 else 0 for part in parts]
