"""A move: for each new token, which old rows seed it and by which route."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vocabmove.combining import build_table
from vocabmove.errors import VocabMoveError, require_choice
from vocabmove.formats.files import read_json
from vocabmove.fragments import Fragment, FragmentReader
from vocabmove.garbage import collector_paused
from vocabmove.losses import Losses, find_losses
from vocabmove.outputs import PathLike, write_text
from vocabmove.pieces import KIN
from vocabmove.vocabulary import Vocabulary, load

if TYPE_CHECKING:
    import pandas as pd

ROUTES = ("special", "copied", "reread", "nothing")
_FORMAT, _VERSION = "vocabmove-move", 1

Overrides = Mapping[str | int, Sequence[str | int]]


@collector_paused()
def move(old: Any, new: Any, *, via: str = "fragment", overrides: Overrides | None = None) -> "Move":
    """Find the old rows for every new token. `old` and `new` are vocabularies, or anything `load` takes.

    via="text" is the three rules of "Moving a Vocabulary": match the special token, copy the same spelling,
    or decode the token and encode that text. via="fragment" compares pieces instead of spellings, and
    re-reads the rest in place. `overrides` maps a new token or id to the old tokens or ids that you choose.
    """
    require_choice("via", via, ["fragment", "text"])
    old, new = load(old), load(new)
    reader = FragmentReader(old)
    chosen = _resolve(overrides or {}, old, new)

    matched = _match_specials(old, new)
    copied = _copy_spellings(old, new) if via == "text" else _copy_pieces(reader, new)
    found = {id: Fragment([source]) for id, source in (copied | matched).items()}
    # A special token is a label, not text: with no counterpart it has no rows.
    rest = [id for id, piece in enumerate(new.pieces) if id not in found and not piece.role]
    if via == "text":
        readings = list(map(Fragment, old.encode_batch([_as_text(new, id) for id in rest])))
    else:
        readings = reader.read([new.pieces[id] for id in rest])
    found |= dict(zip(rest, readings, strict=True)) | chosen

    sources = tuple(tuple(found[id].ids) if id in found else () for id in range(len(new)))

    def route(id: int) -> str:
        if not sources[id]:
            return "nothing"
        if new.pieces[id].role:
            return "special"
        return "copied" if id in copied and sources[id] == (copied[id],) else "reread"

    shifted = frozenset(id for id, reading in found.items() if reading.shifted)
    return Move(old, new, via, sources, tuple(map(route, range(len(new)))), shifted)


def _match_specials(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    """By job first. The spelling decides among a token's several jobs, and for a token that has none."""
    matched = {}
    for id in new._fixed_ids:
        if new.pieces[id].role:
            roles = [role for role, holder in new.roles.items() if holder == id]
            roles += [KIN[role] for role in roles if role in KIN]
            by_job = [old.roles[role] for role in roles if role in old.roles]
            namesake = old._ids.get(new.tokens[id])
            if by_job and namesake not in by_job:
                matched[id] = by_job[0]
            elif namesake is not None:
                matched[id] = namesake
    return matched


def _copy_spellings(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    return {id: old._ids[token] for id, token in enumerate(new.tokens) if token in old._ids}


def _copy_pieces(old: FragmentReader, new: Vocabulary) -> dict[int, int]:
    copied = {}
    spellings = Counter(piece.data for piece in new.pieces)
    for id, piece in enumerate(new.pieces):
        source = None if piece.role else old.find(piece.data, piece.starts, piece.ends)
        if source is not None and spellings[piece.data] > 1:
            # Where both vocabularies spell one piece in two ways, each spelling keeps its own row.
            namesake = old.vocabulary._ids.get(new.tokens[id], source)
            source = namesake if old.pieces[namesake] == piece else source
        if source is not None:
            copied[id] = source
    return copied


def _as_text(vocabulary: Vocabulary, id: int) -> str:
    """The token decoded alone. A marker is not text, but in a byte-level or stream token a space is."""
    piece = vocabulary.pieces[id]
    data = piece.spaced.removeprefix(b" ") if vocabulary.markers.space in {"", "▁"} else piece.spaced
    return data.decode(errors="replace")


def _resolve(overrides: Overrides, old: Vocabulary, new: Vocabulary) -> dict[int, Fragment]:
    def to_id(token: str | int, vocabulary: Vocabulary, name: str) -> int:
        if isinstance(token, str) and token not in vocabulary._ids:
            raise VocabMoveError(f"overrides names {token!r}, which the {name} vocabulary lacks.")
        return vocabulary._ids[token] if isinstance(token, str) else vocabulary._check_id(token)

    if not isinstance(overrides, Mapping) or not all(isinstance(v, list | tuple) for v in overrides.values()):
        raise VocabMoveError('overrides maps each new token to a list of old ones: {"low": ["l", "ow"]}.')
    return {
        to_id(token, new, "new"): Fragment([to_id(source, old, "old") for source in sources])
        for token, sources in overrides.items()
    }


@dataclass(frozen=True, repr=False)
class Move:
    """What `move` found: `sources` has each new token's old ids, and `routes` how it got them."""

    old: Vocabulary
    new: Vocabulary
    via: str
    sources: tuple[tuple[int, ...], ...]
    routes: tuple[str, ...]
    _shifted: frozenset[int]

    @collector_paused()
    def to_frame(self) -> "pd.DataFrame":
        """A row for each new token: its route, its old tokens, then its losses."""
        import pandas as pd

        columns = {
            "id": range(len(self.new)),
            "token": self.new.tokens,
            "route": self.routes,
            "old_ids": [list(ids) for ids in self.sources],
            "old_tokens": [[self.old.tokens[id] for id in ids] for ids in self.sources],
        }
        return pd.DataFrame(columns | dict(zip(Losses._fields, self._losses.T, strict=True)))

    def summary(self) -> "pd.Series":
        """How many tokens took each route and suffered each loss."""
        import pandas as pd

        by_route: dict[str, list[int]] = {route: [] for route in ROUTES}
        for id, route in enumerate(self.routes):
            by_route[route].append(id)
        pieces, reread = self.new.pieces, by_route["reread"]
        counts = {
            "rows": len(self.new),
            **{route: len(ids) for route, ids in by_route.items()},
            "copied_longer": sum(
                len(pieces[id].data.decode(errors="replace")) > 1 for id in by_route["copied"]
            ),
            "rows_per_reread": sum(len(self.sources[id]) for id in reread) / max(len(reread), 1),
            "never_ended_a_word": sum(pieces[id].ends is False for id in reread),
            **dict(zip(Losses._fields, self._losses.sum(axis=0).tolist(), strict=True)),
        }
        return pd.Series(counts, dtype=object, name=self.via)

    def apply(
        self, table: Any, *, combine: str = "mean", fill: str = "mean", counts: Any = None, seed: int = 0
    ) -> np.ndarray:
        """The new table (or bias vector) from the old one, in the same floating-point type.

        `combine` joins several old rows: "mean", "length" (weighted by bytes), "frequency" (weighted by
        `counts`, one for each old token), "longest", "first" or "last". `fill` is for a token with no rows:
        the table's "mean", a "random" draw with each column's mean and spread, or an "error".
        """
        lengths = [1 if piece.role else len(piece.data) for piece in self.old.pieces]
        return build_table(table, self.sources, lengths, combine=combine, fill=fill, counts=counts, seed=seed)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the move, with both vocabularies, as one JSON file that `load_move` reads."""
        saved = {
            "format": _FORMAT,
            "version": _VERSION,
            "via": self.via,
            "routes": self.routes,
            "sources": self.sources,
            "shifted": sorted(self._shifted),
            "old": {"tokenizer": self.old._spec, "config": self.old._settings},
            "new": {"tokenizer": self.new._spec, "config": self.new._settings},
        }
        write_text(path, json.dumps(saved, ensure_ascii=False) + "\n", overwrite=overwrite)

    def __repr__(self) -> str:
        routes = ", ".join(f"{self.routes.count(route):,} {route}" for route in ROUTES)
        return f"<Move via {self.via}: {len(self.old):,} to {len(self.new):,} tokens; {routes}>"

    def _repr_html_(self) -> str:
        from vocabmove.display import move_html

        return move_html(self)

    @cached_property
    @collector_paused()
    def _losses(self) -> np.ndarray:
        old = FragmentReader(self.old)
        return np.array(
            [
                find_losses(piece, ids, old, shifted=id in self._shifted)
                for id, (piece, ids) in enumerate(zip(self.new.pieces, self.sources, strict=True))
            ]
        )


def load_move(path: PathLike) -> Move:
    """Read a move that `Move.save` wrote."""
    saved = read_json(Path(path).expanduser())
    if saved.get("format") != _FORMAT:
        raise VocabMoveError(f"{path} is not a saved move.")
    if saved.get("version") != _VERSION:
        raise VocabMoveError(
            f"{path} has format version {saved.get('version')!r}. Upgrade vocabmove to read it."
        )
    try:
        old, new = (Vocabulary(saved[side]["tokenizer"], saved[side]["config"]) for side in ("old", "new"))
        sources = tuple(tuple(map(old._check_id, ids)) for ids in saved["sources"])
        routes = tuple(saved["routes"])
        for route in set(routes):
            require_choice("route", route, ROUTES)
        if not len(sources) == len(routes) == len(new):
            raise ValueError(f"{len(sources)} rows for {len(new)} tokens")
        return Move(old, new, saved["via"], sources, routes, frozenset(saved["shifted"]))
    except (KeyError, TypeError, ValueError, VocabMoveError) as error:
        raise VocabMoveError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
