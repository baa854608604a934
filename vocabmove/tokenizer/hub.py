"""Finding a file in a folder or in a repository on the Hugging Face hub."""

import inspect
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike
from vocabmove._support.progress import bar_class, in_notebook
from vocabmove.tokenizer.files import read_json

_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass
class Place:
    """A folder or a hub model. A file is absent only where that is known, never for lack of an answer."""

    name: PathLike
    revision: str | None = None
    subfolder: str | None = None
    token: str | bool | None = field(default=None, repr=False)
    cache_dir: PathLike | None = None
    unreached: list[str] = field(default_factory=list, init=False)  # the dispensable files that were skipped
    _snapshot: Path | None = field(default=None, init=False)  # known once a file has come from the hub

    def __post_init__(self) -> None:
        if not isinstance(self.token, str | bool | None):
            raise VocabMoveError(f"token must be a hub access token, not a {type(self.token).__name__}.")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise VocabMoveError(f"cache_dir must be a path, not {self.cache_dir!r}.")
        if self.subfolder is not None and not (
            isinstance(self.subfolder, str) and _is_inside(self.subfolder)
        ):
            raise VocabMoveError(f"subfolder must name a folder inside {self.name}, not {self.subfolder!r}.")
        if self.is_local and self.revision is not None:
            raise VocabMoveError(
                f"revision= applies to a hub name, and {self.name} is a folder. Leave it out."
            )
        if self.is_local and not self.folder.is_dir():
            raise VocabMoveError(f"{self.name} has no subfolder {self.subfolder!r}.")

    @cached_property
    def is_local(self) -> bool:
        return Path(self.name).expanduser().is_dir()

    @property
    def folder(self) -> Path:
        """Where its files lie. For a hub model, that is known once one of them has been found."""
        return Path(self._snapshot or self.name, self.subfolder or "").expanduser()

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that tell the hub's client, or transformers, where to look."""
        cache_dir = self.cache_dir and Path(self.cache_dir).expanduser()
        return {"revision": self.revision, "token": self.token, "cache_dir": cache_dir}

    def find(self, filename: str, *, dispensable: bool = False) -> Path | None:
        """The file, downloaded if need be, or None if there is none by that name.

        Offline, a `dispensable` file that the cache knows nothing of is skipped, and listed in `unreached`.
        """
        if not _is_inside(filename):
            raise VocabMoveError(
                f"{self.name} names the file {filename!r}, which lies outside it. Save it again."
            )
        if self.is_local:
            path = self.folder / filename
            if path.is_symlink() and not path.exists():
                raise VocabMoveError(f"{path} is a link to a file that is gone. Download or save it again.")
            return path if path.is_file() else None
        if not isinstance(self.name, str):
            raise VocabMoveError(f"There is no file or folder {self.name}.")
        return self._download(self.name, self._remote(filename), dispensable)

    def optional_json(self, filename: str, expected: type = dict, *, dispensable: bool = False) -> Any:
        """The contents of a JSON file, or None if there is no such file."""
        path = self.find(filename, dispensable=dispensable)
        return None if path is None else read_json(path, expected)

    def names_in(self, folder: str, *, dispensable: bool = False) -> list[str]:
        """The files of one of its folders. Offline, they are those that the cache knows of."""
        if self.is_local:
            return sorted(path.name for path in (self.folder / folder).glob("*"))
        from huggingface_hub import list_repo_tree

        remote = PurePosixPath(self._remote(folder))
        try:
            inner = "/".join(remote.parts) or None
            listed = list_repo_tree(str(self.name), inner, revision=self.revision, token=self.token)
            paths = [entry.path for entry in listed]
        except Exception as error:
            if _statuses(error) - {404} and not dispensable:
                raise self._unreachable(f"{folder}/", error) from error
            cached = (self._snapshot / remote).glob("*") if self._snapshot else ()
            paths = [*(self._cached_listing() or ()), *(str(remote / path.name) for path in cached)]
        return sorted({path.name for path in map(PurePosixPath, paths) if path.parent == remote})

    def _remote(self, filename: str) -> str:
        return str(PurePosixPath(self.subfolder or "", filename))

    def _download(self, name: str, filename: str, dispensable: bool) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            path = Path(hf_hub_download(name, filename, **self.options, **_bar_options()))
        except errors.HFValidationError:
            raise VocabMoveError(f"There is no file or folder {name}, and it is not a hub name.") from None
        except errors.GatedRepoError as error:
            raise VocabMoveError(
                f"{name} is gated. Accept its terms at huggingface.co/{name}, then run `hf auth login`."
            ) from error
        except Exception as error:
            if not self._is_absent(name, filename, error):
                if (
                    _statuses(error)
                    or not dispensable
                    or not isinstance(error, errors.LocalEntryNotFoundError)
                ):
                    raise self._unreachable(filename, error) from error
                self.unreached.append(filename)
            return None
        snapshot = path.parents[filename.count("/")]
        self._snapshot = snapshot
        if _COMMIT.fullmatch(snapshot.name):
            self.revision = snapshot.name  # every later file comes from the same commit
        return path

    def _is_absent(self, name: str, filename: str, error: Exception) -> bool:
        from huggingface_hub import _CACHED_NO_EXIST, errors, try_to_load_from_cache

        if not isinstance(error, errors.LocalEntryNotFoundError) and isinstance(
            error, errors.EntryNotFoundError
        ):
            return True
        if 404 in _statuses(error) and (self._snapshot or self._exists(name)):
            self._remember_absence(filename)  # a mirror does not say what it is that was not found
            return True
        cached = try_to_load_from_cache(name, filename, self.options["cache_dir"], self.revision)
        listing = self._cached_listing()
        return cached is _CACHED_NO_EXIST or (listing is not None and filename not in listing)

    def _exists(self, name: str) -> bool:
        from huggingface_hub import errors, model_info

        try:
            model_info(name, revision=self.revision, token=self.token)
        except (errors.HfHubHTTPError, OSError):
            return False
        return True

    def _remember_absence(self, filename: str) -> None:
        """Leave the mark that the hub's client leaves, so that the model also opens offline."""
        if self._snapshot:
            mark = self._snapshot.parents[1] / ".no_exist" / self._snapshot.name / filename
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _cached_listing(self) -> list[str] | None:
        """Every file of the commit, where a recent client has stored that list."""
        if self._snapshot:
            with suppress(VocabMoveError, KeyError):
                return list(
                    read_json(self._snapshot.parents[1] / "trees" / f"{self._snapshot.name}.json")["files"]
                )
        return None

    def _unreachable(self, filename: str, error: Exception) -> VocabMoveError:
        statuses = _statuses(error)
        if statuses & {401, 403, 404} and not self._snapshot:
            version = "" if self.revision is None else f" at revision {self.revision!r}"
            return VocabMoveError(
                f"{self.name} is neither a local path nor a hub model that you can reach{version}. Check the "
                "spelling. If it is private or gated, ask for access and run `hf auth login`."
            )
        cause = f"HTTP {min(statuses)}" if statuses else type(error).__name__
        return VocabMoveError(
            f"{self.name} is not a local path, and the hub could not be asked for its {filename} ({cause}), "
            "which may exist. Check the network, HF_HUB_OFFLINE and the free disk space, "
            "or pass a local folder."
        )


def _bar_options() -> dict[str, Any]:
    """In a notebook, our own bar for a download. Older clients always draw theirs."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import are_progress_bars_disabled

    takes_bar = "tqdm_class" in inspect.signature(hf_hub_download).parameters
    wants_bar = in_notebook() and not are_progress_bars_disabled()
    return {"tqdm_class": bar_class()} if takes_bar and wants_bar else {}


def _is_inside(relative: str) -> bool:
    path = PurePosixPath(relative)
    return not (path.is_absolute() or ".." in path.parts or "\\" in relative)


def _statuses(error: Exception) -> set[int]:
    """The HTTP statuses behind an error. There are none if nothing answered."""
    responses = [getattr(link, "response", None) for link in (error, error.__cause__)]
    return {response.status_code for response in responses if response is not None}
