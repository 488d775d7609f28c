"""The open models that `--model auto` chooses from. docs/models.md compares them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Candidate:
    name: str
    gigabytes: float
    """Of its download."""
    licence: str
    memory_gigabytes: float
    """The least in which one rank can tune it."""
    least_flops: float = 0.0
    """On CPUs, a budget that allows less arithmetic than this is better spent on another model."""
    languages: frozenset[str] = frozenset()
    """Those that it transcribes as published."""
    trial_clips: int = 0
    """How many clips it is tried on, if the corpus names no language."""


# From the model's card.
_PARAKEET = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
PARAKEET_SCRIPTS = ("LATIN", "CYRILLIC", "GREEK")
# Of Whisper's hundred, those in which OpenAI reports a WER under 50% for its largest model.
_WHISPER = (
    "af ar az be bg bs ca cs cy da de el en es et fa fi fil fr gl he hi hr hu hy id is it ja kk kn "
    "ko lt lv mi mk mr ms ne nl no pl pt ro ru sk sl sr sv sw ta th tl tr uk ur vi zh"
)

PARAKEET_TDT = Candidate(
    name="nvidia/parakeet-tdt-0.6b-v3",
    gigabytes=2.5,
    licence="CC BY 4.0",
    memory_gigabytes=12,
    languages=frozenset(_PARAKEET.split()),
    trial_clips=12,
)
PARAKEET_CTC = Candidate(
    name="nvidia/parakeet-ctc-0.6b",
    gigabytes=2.4,
    licence="CC BY 4.0",
    memory_gigabytes=12,
    languages=frozenset({"en"}),
    trial_clips=12,
)
PARAKEETS = (PARAKEET_TDT, PARAKEET_CTC)
W2V_BERT = Candidate(
    name="facebook/w2v-bert-2.0",
    gigabytes=2.3,
    licence="MIT",
    memory_gigabytes=8,
    least_flops=5e13,  # Ten minutes of audio then go through its frozen layers in time.
)
# Each needs time for some fifty windows. The largest is given a thousand, since its evaluations
# are slow, and two hundred teach it little.
WHISPERS = tuple(
    Candidate(
        name=f"openai/whisper-{size}",
        gigabytes=gigabytes,
        licence=licence,
        memory_gigabytes=memory,
        least_flops=flops,
        languages=frozenset(_WHISPER.split()),
        trial_clips=4,
    )
    for size, gigabytes, licence, memory, flops in (
        ("large-v3-turbo", 1.6, "MIT", 16, 5e15),
        ("small", 0.97, "Apache 2.0", 8, 6e13),
        ("base", 0.29, "Apache 2.0", 4, 4e13),
        ("tiny", 0.15, "Apache 2.0", 0, 0),
    )
)
