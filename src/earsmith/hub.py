"""The Hugging Face Hub: uploading a model, and fetching one that was uploaded."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from earsmith.errors import UserError, require_extra
from earsmith.runs.model import (
    CTRANSLATE2_WEIGHTS,
    DECODER_GRAPH,
    EXPORTED_LM,
    GRAPH,
    HEADER,
    WEIGHTS,
)
from earsmith.runs.result_cache import LM_WEIGHTS

_CTRANSLATE2_FILES = [CTRANSLATE2_WEIGHTS, "config.json", "vocabulary.json"]
_ONNX_FILES = [f"{GRAPH}*", DECODER_GRAPH]
_MODEL_FILES = [HEADER, WEIGHTS, *_ONNX_FILES, EXPORTED_LM, LM_WEIGHTS, *_CTRANSLATE2_FILES]


def check_repo(repo: str, public: bool) -> None:
    """Refuse an upload that is bound to fail, before any long work. This changes nothing."""
    with _hub_errors(repo):
        from huggingface_hub import HfApi, get_token
        from huggingface_hub.errors import RepositoryNotFoundError

        if not get_token():
            raise UserError(
                "You are not logged in to the Hub. Run `hf auth login`, or set HF_TOKEN."
            )
        with suppress(RepositoryNotFoundError):
            is_private = HfApi().model_info(repo).private
            if not is_private and not public:
                raise UserError(
                    f"{repo} exists, and is public. Add --public to upload to it, or name another."
                )


def upload(repo: str, files: Mapping[str, Path], public: bool) -> str:
    """In one commit, which also removes what an earlier model left. Returns the address."""
    with _hub_errors(repo):
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        api = HfApi()
        address = api.create_repo(repo, private=not public, exist_ok=True)
        info = api.model_info(repo)
        # A left-over graph or language model would be loaded in place of the new model's.
        stale = {file.rfilename for file in info.siblings or ()} - files.keys()
        stale &= {HEADER, WEIGHTS, GRAPH, CTRANSLATE2_WEIGHTS, EXPORTED_LM, LM_WEIGHTS}
        changes: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, path) for name, path in files.items()),
            *(CommitOperationDelete(name) for name in sorted(stale)),
        ]
        api.create_commit(repo, changes, commit_message="Publish with earsmith")
        if public and info.private:
            api.update_repo_settings(repo, private=False)
    return str(address)


def fetch_own_model(name: str) -> Path | None:
    """The folder in the Hub's cache of a model that earsmith published. None for any other."""
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    def has(file: str) -> bool:
        return isinstance(try_to_load_from_cache(name, file), str)

    try:
        if has("config.json") and not has(HEADER):
            return None
        hf_hub_download(name, HEADER)
    except Exception:  # Loading it as a Transformers model will name the cause.
        return None
    with _hub_errors(name):
        return Path(snapshot_download(name, allow_patterns=_MODEL_FILES))


def is_cached(name: str) -> bool:
    """Whether a Transformers model's weights are in the Hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    return all(
        isinstance(try_to_load_from_cache(name, one), str) for one in ("config.json", WEIGHTS)
    )


def is_reachable(name: str) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # Being offline, and the errors of HTTP, share no base class.
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=10)
        return True
    return False


def licence_of(name: str) -> str | None:
    """What the card of a Transformers model states, in its folder or on the Hub."""
    with suppress(Exception):  # No card, no network or no library: the licence is not known.
        card = Path(name) / "README.md"
        if not Path(name).is_absolute():
            from huggingface_hub import hf_hub_download

            card = Path(hf_hub_download(name, "README.md", etag_timeout=5))
        head = card.read_text("utf-8-sig").split("---")[1]
        if found := re.search(r"^license:[\s\"'\[-]*([\w.+-]+)", head, re.MULTILINE):
            return found[1]
    return None


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    """Turn the Hub client's errors into a `UserError` that never holds the token."""
    require_extra("huggingface_hub", "publish", "The Hugging Face Hub")
    from huggingface_hub import get_token

    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Its HTTP and validation errors share no base class.
        cause = " ".join(str(error).replace(get_token() or "\0", "***").split())[:400].rstrip(".")
        raise UserError(
            f"The Hub did not serve {repo}: {cause}. Check the name, the network, and the rights "
            "of your token (`hf auth whoami`)."
        ) from None
