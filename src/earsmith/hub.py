"""The Hugging Face Hub: uploading a model, and fetching one that was uploaded."""

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from earsmith.errors import UserError
from earsmith.files import JsonObject
from earsmith.runs.model import (
    CTRANSLATE2_WEIGHTS,
    DECODER_GRAPH,
    EXPORTED_LM,
    GRAPH,
    HEADER,
    LM_WEIGHTS,
    STREAM_GRAPH,
    WEIGHTS,
)
from earsmith.runs.model_files import is_whole

_CTRANSLATE2_FILES = [CTRANSLATE2_WEIGHTS, "config.json", "vocabulary.json"]
_ONNX_FILES = [f"{GRAPH}*", DECODER_GRAPH, STREAM_GRAPH]
_MODEL_FILES = [HEADER, WEIGHTS, *_ONNX_FILES, EXPORTED_LM, LM_WEIGHTS, *_CTRANSLATE2_FILES]
_NEW_TOKEN = "Make a token with write access, and give it to `hf auth login` or HF_TOKEN."


@dataclass(frozen=True)
class Account:
    """What the Hub says of the token in use."""

    name: str
    owners: frozenset[str]
    """The user and their organisations, in lower case."""
    writable: frozenset[str]
    """The owners under which the token may create a repository."""


def own_account() -> Account | None:
    """None if there is no token, in which case nothing is sent."""
    if find_spec("huggingface_hub") is None:
        return None
    from huggingface_hub import constants, get_session, get_token

    if not (token := get_token()):
        return None
    with _hub_errors("your account"):
        # `HfApi.whoami` has no time limit, and a cluster's firewall may never answer.
        address = f"{constants.ENDPOINT}/api/whoami-v2"
        headers = {"Authorization": f"Bearer {token}"}
        response = get_session().get(address, headers=headers, timeout=10)
        return _account_of(response.raise_for_status().json())


def _account_of(answer: JsonObject) -> Account:
    token = answer.get("auth", {}).get("accessToken", {})
    roles = {one["name"].lower(): one.get("roleInOrg") for one in answer.get("orgs", [])}
    roles[answer["name"].lower()] = None
    writable = {owner for owner, role in roles.items() if role != "read"}
    if token.get("role") == "read":
        writable = set()
    elif (scopes := token.get("fineGrained", {}).get("scoped")) is not None:
        writable = {
            scope["entity"].get("name", "").lower()
            for scope in scopes
            if any("write" in permission for permission in scope["permissions"])
        }
    return Account(answer["name"], frozenset({*roles, *writable}), frozenset(writable))


def check_repo(repo: str, public: bool) -> None:
    """Refuse an upload that is bound to fail, before any long work. This changes nothing."""
    with _hub_errors(repo):
        from huggingface_hub import HfApi
        from huggingface_hub.errors import RepositoryNotFoundError

        owner, as_folder = repo.partition("/")[0], f"For a folder, write ./{repo}"
        if not (account := own_account()):
            raise UserError(
                "You are not logged in to the Hub. Run `hf auth login`, or set HF_TOKEN. "
                f"{as_folder}"
            )
        try:
            is_private = HfApi().model_info(repo).private
        except RepositoryNotFoundError:
            if owner.lower() not in account.owners:
                raise UserError(
                    f"On the Hub you are {account.name}, and {owner} is not an organisation of "
                    f"yours. Check the name. {as_folder}"
                ) from None
            if owner.lower() not in account.writable:
                raise UserError(f"Your token may not create {repo}. {_NEW_TOKEN}") from None
            return
        HfApi().auth_check(repo, write=True)
        if not is_private and not public:
            raise UserError(
                f"{repo} exists, and is public. Add --public to upload to it, or name another."
            )


def check_card(repo: str, text: str) -> None:
    """Ask the Hub whether it takes a card's metadata. It alone knows its licences and languages."""
    with _hub_errors(repo):
        from huggingface_hub import ModelCard

        try:
            ModelCard(text).validate()
        except ValueError as error:
            cause = " ".join(str(error).removeprefix("- Error:").split())
            fix = "Give --licence one of those." if '"license' in cause else "Nothing is uploaded."
            raise UserError(f"The Hub would refuse the model card: {cause}. {fix}") from None


def read_file(repo: str, name: str) -> bytes | None:
    """As it is on the Hub now. None if there is no such file or repository."""
    with _hub_errors(repo), tempfile.TemporaryDirectory(prefix="earsmith-") as cache:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

        with suppress(RemoteEntryNotFoundError, RepositoryNotFoundError):
            return Path(hf_hub_download(repo, name, cache_dir=cache)).read_bytes()
    return None


def upload(repo: str, files: Mapping[str, Path], public: bool, earlier: Collection[str]) -> str:
    """In one commit, which also removes the `earlier` model's files. Returns the address."""
    with _hub_errors(repo):
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        api = HfApi()
        address = api.create_repo(repo, private=not public, exist_ok=True)
        info = api.model_info(repo)
        # Whoever left one of the model files there, it would be loaded in place of the new ones.
        stale = {
            name
            for name in {file.rfilename for file in info.siblings or ()} - files.keys()
            if name in earlier or any(fnmatchcase(name, pattern) for pattern in _MODEL_FILES)
        }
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
        wanted = [*_MODEL_FILES, "tokenizer.json", "preprocessor_config.json"]
        folder = Path(snapshot_download(name, allow_patterns=wanted))
    if not is_whole(folder):  # It may be only the copy in the cache that is damaged.
        with suppress(Exception):  # Offline, loading the copy names the file.
            folder = Path(snapshot_download(name, allow_patterns=wanted, force_download=True))
    return folder


def is_cached(name: str) -> bool:
    """Whether a Transformers model's weights are in the Hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    def has(file: str) -> bool:
        return isinstance(try_to_load_from_cache(name, file), str)

    return has("config.json") and (has(WEIGHTS) or has("pytorch_model.bin"))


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
    from huggingface_hub import get_token

    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Its HTTP and validation errors share no base class.
        cause = " ".join(str(error).replace(get_token() or "\0", "***").split())[:400].rstrip(".")
        advice = "Check the name and the network, then run the same command."
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            advice = f"See whose token it is with `hf auth whoami`. {_NEW_TOKEN}"
        raise UserError(f"The Hub did not serve {repo}: {cause}. {advice}") from None
