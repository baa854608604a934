"""The terms under which a model was published: its licence and policy files, and its card's metadata."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.outputs import CARD
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.record import hub_original, read_record
from vocabmove.tokenizer.files import read_text
from vocabmove.tokenizer.hub import Repo, without_library_warnings

# A plain word counts only in capitals, since `terms.txt` or `patents.txt` may be the user's own text.
_LEGAL_NAME = re.compile(
    r"(?i:(?<![a-z])(licen[cs](es?|ing)|copying|copyright|eula|notice)(?![a-z])"
    r"|(use|usage).?polic|acceptable.?use|terms.?of.?(use|service)|third.?party.?notices)"
    r"|(?<![A-Z])(AUP|AUTHORS|NOTICES|PATENTS|POLICY|TERMS)(?![A-Z])"
)
_CODE_OR_DATA = re.compile(r"\.(bin|csv|gguf|ipynb|jsonl?|onnx|parquet|pkl|pt|py|safetensors|tsv|xlsx)$")
_LEGAL_METADATA = re.compile(r"license(_name|_link)?|extra_gated_\w+")


@dataclass(frozen=True)
class Licence:
    base_model: str | None = None  # the hub name of the model that the source is, or came from
    metadata: dict[str, Any] = field(default_factory=dict)  # what the source's card says of its terms
    files: dict[str, Path] = field(default_factory=dict)


def licence_of(source: Checkpoint) -> Licence:
    """A model in memory has the licence of what it was loaded from, if that can still be found."""
    if source.live is None:
        return _read(source.files)
    loaded = getattr(source.live, "tokenizer", None) if hasattr(source.live, "encode") else source.live
    if origin := getattr(loaded, "name_or_path", None):
        with suppress(VocabMoveError):
            return _read(Repo(origin, **source.access))
    return Licence()


def _read(repo: Repo) -> Licence:
    metadata: dict[str, Any] = {}
    files: dict[str, Path] = {}
    root = [Repo(repo.name, repo.revision, None, repo.token, repo.cache_dir)] if repo.subfolder else []
    for place in [*root, repo]:
        metadata |= _card_metadata(place)
        for name in place.glob("*", "LICENSES/*", "licenses/*"):
            is_legal = _LEGAL_NAME.search(name) or PurePosixPath(name) == _linked(metadata)
            if is_legal and name != CARD and not _CODE_OR_DATA.search(name) and (path := place.find(name)):
                is_taken = name in files and files[name].read_bytes() != path.read_bytes()
                files[f"{PurePosixPath(repo.subfolder or '').name}-{name}" if is_taken else name] = path
    base_model = None if repo.is_local else str(repo.name)
    if repo.is_local and read_record(repo):
        original, stated = hub_original(repo), metadata.get("base_model")
        base_model = stated if isinstance(stated, str) else original and original.name
    return Licence(
        base_model, {key: metadata[key] for key in filter(_LEGAL_METADATA.fullmatch, metadata)}, files
    )


def _linked(metadata: dict[str, Any]) -> PurePosixPath:
    return PurePosixPath(str(metadata.get("license_link", "")))


def _card_metadata(repo: Repo) -> dict[str, Any]:
    from huggingface_hub import RepoCard
    from yaml import YAMLError

    path = repo.find(CARD)
    # A card that cannot be read names no licence, and the new card then says so.
    with suppress(VocabMoveError, ValueError, TypeError, YAMLError), without_library_warnings():
        return RepoCard(read_text(path)).data.to_dict() if path else {}
    return {}
