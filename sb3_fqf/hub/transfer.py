"""Moving a model's files to and from the Hub."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id

from sb3_fqf.hub.config import CONFIG, WEIGHTS
from sb3_fqf.hub.contents import OPTIONAL_FILES


class Repository:
    """Where a model is to go. Making one checks the arguments and changes nothing on the Hub."""

    def __init__(self, repo_id: str, private: bool | None, revision: str | None, token: str | bool | None) -> None:
        validate_repo_id(repo_id)
        self.repo_id, self.private, self.revision = repo_id, private, revision
        self.api = HfApi(token=token, library_name="sb3_fqf")

    def upload(self, files: dict[str, bytes], commit_message: str | None = None) -> str:
        """Create the repository if need be, and put ``files`` in the place of an earlier model's. Return its URL."""
        api, revision = self.api, self.revision
        url = api.create_repo(self.repo_id, private=self.private is not False, exist_ok=True)
        repo_id = url.repo_id
        # The Hub ignores `private` for a repository that exists.
        with suppress(RepositoryNotFoundError, RevisionNotFoundError):
            if self.private and api.repo_info(repo_id, revision="main").private is False:
                raise ValueError(f"{repo_id} exists and is public. Nothing was uploaded, since you asked for private.")
        if revision not in (None, "main") and not revision.startswith("refs/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        stale = [name for name in OPTIONAL_FILES - files.keys() if api.file_exists(repo_id, name, revision=revision)]
        api.create_commit(
            repo_id,
            [*map(CommitOperationDelete, stale), *(CommitOperationAdd(*file) for file in files.items())],
            commit_message=commit_message or "Upload the model",
            revision=revision,
        )
        return str(url)


def download(source: str | Path, revision: str | None, token: str | bool | None) -> Path:
    """A local folder with the config and the weights of ``source``, both from one commit."""
    if Path(source).is_dir():
        return Path(source)
    if isinstance(source, Path) or source.startswith((".", "/")) or Path(source).exists():
        raise NotADirectoryError(f"{source} is not a folder. For a zip that `save` wrote, use `load`.")
    api = HfApi(token=token, library_name="sb3_fqf")
    try:
        snapshot = Path(str(api.hf_hub_download(source, CONFIG, revision=revision))).parent
        api.hf_hub_download(source, WEIGHTS, revision=snapshot.name)
    except RemoteEntryNotFoundError as error:
        raise ValueError(f"{source} was not pushed by sb3_fqf: it lacks {CONFIG} or {WEIGHTS}") from error
    return snapshot
