"""One call of `align`: its checks, and which faults stop it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from earsmith.aligning.aligner import RecordingAligner
from earsmith.aligning.corpus_builder import CorpusBuilder
from earsmith.aligning.options import AlignOptions
from earsmith.aligning.output_folder import OutputFolder
from earsmith.aligning.pairs import Pair, Pairing, find_pairs
from earsmith.aligning.readers import FORMAT_NAMES, TIER_SUFFIXES
from earsmith.aligning.summary import AlignSummary
from earsmith.audio.decode import AudioError
from earsmith.console import note, warn
from earsmith.errors import UserError, message_for_user
from earsmith.families.decoding_options import DecodingOptions
from earsmith.fence import LockLostError
from earsmith.inference.identity import load_with_identity
from earsmith.inference.loading import NO_LM, ModelSource
from earsmith.waiting import wait_for_lock

_NOTED_FILES = 10


def align_sources(
    find_model: Callable[[], ModelSource],
    sources: Sequence[str | Path],
    output: Path,
    options: AlignOptions,
    device: str | None,
) -> AlignSummary:
    """The model is found and loaded only once `output` and every transcript have been checked."""
    folder = OutputFolder(output.resolve())
    pairing = find_pairs(sources, folder.path, options.language)
    folder.check_free(pair.name for pair in pairing.pairs)
    _check_transcripts(pairing, options)

    recogniser, identity = load_with_identity(find_model(), DecodingOptions(lm=NO_LM), device)
    longest = {} if options.max_seconds is None else {"max_seconds": options.max_seconds}
    aligner = RecordingAligner(
        recogniser, options.language, min_confidence=options.min_confidence, **longest
    )
    with wait_for_lock(folder.state, f"aligning into {output}"):
        folder.read_journal()
        corpus = CorpusBuilder(folder, pairing, aligner, identity, options)
        for number, pair in enumerate(pairing.pairs, 1):
            with _recording_faults(pair, pairing):
                corpus.add(pair, f"{pair.recording.name} ({number} of {len(pairing.pairs)})")
        if not corpus.recordings:
            raise UserError("No recording could be aligned. See above.")
        summary = corpus.write()
    if not summary["clips"]:
        raise UserError(
            "None of the text could be placed in the speech. Check that each transcript belongs to "
            "its recording and is no translation, and that --language is right. If so, try a "
            "stronger model, or a lower --min-confidence. "
            f"{summary['left_out']} shows the text beside what the model heard."
        )
    return summary


def _check_transcripts(pairing: Pairing, options: AlignOptions) -> None:
    """Say what is unused, and drop each pair whose transcript cannot be read."""
    for path, reason in sorted(pairing.unused.items())[:_NOTED_FILES]:
        note(f"{path} is not used: {reason}.")
    if len(pairing.unused) > _NOTED_FILES:
        note(f"{len(pairing.unused) - _NOTED_FILES:,} more files are not used.")
    for message in pairing.faults.values():
        note(f"error: {message}")
    if not (pairing.pairs or pairing.faults):
        raise UserError(
            f"No recording with a transcript is found. Put a {FORMAT_NAMES} file of the same name "
            "beside each recording. For recordings without one, use earsmith label."
        )
    if options.tiers and all(
        p.transcript.suffix.lower() not in TIER_SUFFIXES for p in pairing.pairs
    ):
        warn("--tier has no effect, since no transcript is an ELAN file or a TextGrid.")
    for pair in pairing.pairs:
        with _recording_faults(pair, pairing):
            options.passages_of(pair, quiet=False)
    pairing.pairs = [pair for pair in pairing.pairs if pair.recording not in pairing.faults]
    if not pairing.pairs:
        raise UserError("No transcript can be used. See above.")


@contextmanager
def _recording_faults(pair: Pair, pairing: Pairing) -> Iterator[None]:
    """A fault of one recording or its transcript is recorded, and does not stop the others."""
    try:
        yield
        return
    except LockLostError:
        raise
    except AudioError as error:
        message = f"{pair.recording} cannot be aligned: {error}. Check it."
    except UserError as error:
        message = str(error)
    except OSError as error:
        if str(error.filename) not in (str(pair.recording), str(pair.transcript)):
            raise
        message = message_for_user(error) or f"{error.filename}: {error.strerror}. Check it."
    pairing.faults[pair.recording] = message
    note(f"error: {message}")
