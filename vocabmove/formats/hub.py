"""Finding a file in a folder or in a repository on the Hugging Face hub."""

import functools
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike


def locate(
    source: PathLike, filename: str, *, revision: str | None = None, last_try: bool = False
) -> Path | None:
    """The file, downloaded if need be, or None if the source has none by that name.

    Offline, a file that a cached model lacks counts as absent, unless this is the `last_try` for
    something that cannot be done without: then the network is named as the cause.
    """
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / filename if (folder / filename).is_file() else None
    if not isinstance(source, str):
        raise VocabMoveError(f"There is no file or folder {source}.")

    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(source, filename, revision=revision))
    except errors.HFValidationError:
        raise VocabMoveError(f"There is no file or folder {source}, and it is not a hub name.") from None
    except errors.GatedRepoError as error:
        raise VocabMoveError(
            f"{source} is gated. Accept its terms at huggingface.co/{source}, then run `hf auth login`."
        ) from error
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        responses = [getattr(link, "response", None) for link in (error, error.__cause__)]
        statuses = {getattr(response, "status_code", None) for response in responses}
        if 404 in statuses and _exists(source, revision):
            return None  # a mirror does not say what it is that was not found
        if statuses & {401, 403, 404}:
            version = "" if revision is None else f" at revision {revision!r}"
            raise VocabMoveError(
                f"{source} is neither a local path nor a hub model that you can reach{version}. Check the "
                "spelling. If it is private or gated, ask for access and run `hf auth login`."
            ) from error
        if (
            isinstance(error, errors.LocalEntryNotFoundError)
            and not last_try
            and _is_cached(source, revision)
        ):
            return None
        raise VocabMoveError(
            f"{source} is not a local path, and it could not be downloaded from the hub "
            f"({type(error).__name__}). Check the network, HF_HUB_OFFLINE and the free disk space, "
            "or pass a local folder."
        ) from error


@functools.cache
def _exists(name: str, revision: str | None) -> bool:
    from huggingface_hub import errors, model_info

    try:
        model_info(name, revision=revision)
    except (errors.HfHubHTTPError, OSError):
        return False
    return True


def _is_cached(name: str, revision: str | None) -> bool:
    from huggingface_hub import try_to_load_from_cache

    known = ("config.json", "tokenizer.json", "tokenizer_config.json")
    return any(isinstance(try_to_load_from_cache(name, file, revision=revision), str) for file in known)
