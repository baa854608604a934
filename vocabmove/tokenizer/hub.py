"""The files of a local folder, or of a repository on the Hugging Face hub."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import PathLike
from vocabmove._support.progress import TextBar
from vocabmove.tokenizer.files import read_json


@dataclass
class Repo:
    """A folder or a hub name. A file is absent only if the hub's own list of the commit's files lacks it."""

    name: PathLike
    revision: str | None = None  # becomes the commit, so that all files come from the same one
    subfolder: str | None = None
    token: str | bool | None = field(default=None, repr=False)
    cache_dir: PathLike | None = None
    is_local: bool = field(init=False)
    folder: Path = field(init=False)  # for a hub name, it holds the files that `find` has downloaded

    def __post_init__(self) -> None:
        if not isinstance(self.token, str | bool | None):
            raise VocabMoveError(f"token must be a hub access token, not a {type(self.token).__name__}.")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise VocabMoveError(f"cache_dir must be a path, not {self.cache_dir!r}.")
        if self.subfolder is not None and not (
            isinstance(self.subfolder, str) and _is_inside(self.subfolder)
        ):
            raise VocabMoveError(f"subfolder must name a folder inside {self.name}, not {self.subfolder!r}.")
        root = Path(self.name).expanduser()
        self.is_local = root.is_dir()
        if self.is_local and self.revision is not None:
            raise VocabMoveError(
                f"revision= applies to a hub name, and {self.name} is a folder. Leave it out."
            )
        self.folder = (root if self.is_local else self._open_snapshot()) / (self.subfolder or "")
        if self.is_local and not self.folder.is_dir():
            raise VocabMoveError(f"{self.name} has no subfolder {self.subfolder!r}.")

    def find(self, filename: str) -> Path | None:
        """The file, downloaded if need be, or None if there is none by that name."""
        if not _is_inside(filename):
            raise VocabMoveError(
                f"{self.name} names the file {filename!r}, which lies outside it. Save it again."
            )
        path = self.folder / filename
        if self.is_local:
            if path.is_symlink() and not path.exists():
                raise VocabMoveError(f"{path} is a link to a file that is gone. Download or save it again.")
            return path if path.is_file() else None
        remote = PurePosixPath(self.subfolder or "", filename)
        if remote not in self._hub_files:
            return None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import are_progress_bars_disabled

        # In a notebook the client's own bar is a widget, which is dead once the notebook is opened again.
        bar = None if are_progress_bars_disabled() else TextBar
        options: dict[str, Any] = self._location | {"tqdm_class": bar}
        with self._explained(filename):
            return Path(hf_hub_download(str(self.name), str(remote), token=self.token, **options))

    def glob(self, *patterns: str) -> list[str]:
        """The names of the files that match. Nothing is downloaded."""
        if self.is_local:
            found = (path for pattern in patterns for path in self.folder.glob(pattern))
            return sorted({path.relative_to(self.folder).as_posix() for path in found})
        inner = PurePosixPath(self.subfolder or "")
        paths = [path.relative_to(inner) for path in self._hub_files if path.is_relative_to(inner)]
        # With a root in front, a pattern has to match the whole path.
        return sorted(str(path) for path in paths if any(("/" / path).match(f"/{one}") for one in patterns))

    def optional_json(self, filename: str, expected: type = dict) -> Any:
        """The contents of a JSON file, or None if there is no such file."""
        path = self.find(filename)
        return None if path is None else read_json(path, expected)

    @property
    def _location(self) -> dict[str, Any]:
        return {"revision": self.revision, "cache_dir": self.cache_dir and Path(self.cache_dir)}

    def _open_snapshot(self) -> Path:
        """Resolve the revision and cache the list of its files, without downloading any."""
        if not isinstance(self.name, str):
            raise VocabMoveError(f"There is no file or folder {self.name}.")
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        with self._explained("list of files"), without_library_warnings(), disable_progress_bars():
            snapshot = snapshot_download(self.name, allow_patterns=[], token=self.token, **self._location)
        self.revision = Path(str(snapshot)).name
        return Path(str(snapshot))

    @cached_property
    def _hub_files(self) -> set[PurePosixPath]:
        from huggingface_hub import get_cached_repo_tree

        with self._explained("list of files"):
            return {
                PurePosixPath(file.path) for file in get_cached_repo_tree(str(self.name), **self._location)
            }

    @contextmanager
    def _explained(self, wanted: str) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.HFValidationError:
            raise VocabMoveError(f"There is no file or folder {self.name}, nor is it a hub name.") from None
        except errors.GatedRepoError as error:
            raise VocabMoveError(
                f"{self.name} is gated. Accept its terms at huggingface.co/{self.name}, "
                "then run `hf auth login`."
            ) from error
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            version = "" if self.revision is None else f" at revision {self.revision!r}"
            raise VocabMoveError(
                f"{self.name} is neither a local path nor a hub model that you can reach{version}. Check the "
                "spelling. If it is private or gated, ask for access and run `hf auth login`."
            ) from error
        except Exception as error:  # from the network, the server or the disk
            raise VocabMoveError(
                f"{self.name} is not a local path, and its {wanted} could not be downloaded "
                f"({first_line(error.__cause__ or error)}). Check the spelling, the network, HF_HUB_OFFLINE "
                "and the free disk space, or pass a local folder."
            ) from error


@contextmanager
def without_library_warnings() -> Iterator[None]:
    """For calls whose logged advice is not meant for our user, such as that torch is absent."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(level)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _is_inside(relative: str) -> bool:
    path = PurePosixPath(relative)
    return not (path.is_absolute() or ".." in path.parts or "\\" in relative)
