import io

import av
import numpy as np
import pytest
import soundfile
from support import shared, tone

from earsmith.audio.decode import AudioError, decode, read_audio


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def saved(samples, rate, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, **options)
    return file.getvalue()


@pytest.mark.parametrize("rate", [8_000, 32_000, 44_100, 48_000])
@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3", "OGG", "NIST"])
def test_440_hz_stays_440_hz_in_stereo_at_any_rate(kind, rate):
    samples = decode(saved(np.stack([tone(2, rate=rate)] * 2, 1), rate, format=kind))
    assert len(samples) == pytest.approx(32_000, abs=50)
    assert pitch(samples) == pytest.approx(440, abs=1)


@pytest.mark.parametrize(
    ("container", "codec"), [("ipod", "aac"), ("webm", "libopus"), ("ogg", "libopus")]
)
def test_phone_and_browser_formats_are_recognised_by_content(container, codec, tmp_path):
    with av.open(tmp_path / "clip.wav", "w", container) as file:
        stream = file.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(2, rate=48_000)[None], "flt", "mono")
        frame.rate = 48_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert pitch(read_audio(tmp_path / "clip.wav")) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("stated", [0, 2_000, 0xFFFFFFFF])
def test_the_length_comes_from_decoding_and_not_from_the_header(stated):
    data = saved(tone(), 16_000, format="WAV")
    assert len(decode(data[:40] + stated.to_bytes(4, "little") + data[44:])) == 16_000


def test_a_flac_header_that_states_too_few_samples_is_not_believed():
    data = saved(tone(), 16_000, format="FLAC")
    assert len(decode(data[:22] + (2_000).to_bytes(4) + data[26:])) == 16_000


def test_channels_are_averaged():
    left, right = tone(hertz=440), tone(hertz=700)
    samples = decode(saved(np.stack([left, right], 1), 16_000, format="WAV"))
    np.testing.assert_allclose(samples, (left + right) / 2, atol=1e-4)


def test_real_format_variants_decode_the_same_from_bytes_and_from_a_file():
    paths = [p for p in shared("audio-formats").glob("*/*") if p.suffix not in (".txt", ".toml")]
    assert len(paths) > 20
    for path in paths:
        np.testing.assert_allclose(
            decode(path.read_bytes()), read_audio(path), atol=1e-3, err_msg=path.name
        )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "web page"),
        (b"#EXTM3U\n#EXTINF:1,\nother.wav\n", "not in a known"),
        (saved(np.full(100, np.nan), 16_000, format="WAV", subtype="FLOAT"), "not finite"),
    ],
    ids=range(4),
)
def test_what_is_not_audio_is_named(data, cause):
    with pytest.raises(AudioError, match=cause):
        decode(data)
