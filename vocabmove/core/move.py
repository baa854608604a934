"""A move: for each new token, which old tokens' embeddings seed it, and by which route.

`move` finds them, and `Move.apply` builds the new embedding matrix from them.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove._support.html import as_html
from vocabmove._support.memory import collector_paused
from vocabmove._support.outputs import PathLike, write_text
from vocabmove.core.combine import Combine, Fill, combine_embeddings
from vocabmove.core.flaws import Flaws, find_flaws
from vocabmove.core.pieces import KIN
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.tokenizer.drop import HAS_DROPS, with_placeholders
from vocabmove.tokenizer.drop import SEED_TOKENS as SEED_TOKENS
from vocabmove.tokenizer.fences import without_fences
from vocabmove.tokenizer.files import read_json
from vocabmove.tokenizer.fragments import Fragment, FragmentEncoder
from vocabmove.tokenizer.search import readable
from vocabmove.tokenizer.spec import DROPPED
from vocabmove.tokenizer.terms import term_ids

if TYPE_CHECKING:
    import pandas as pd

ROUTES = ("special", "copied", "reread", "nothing")
_FORMAT = "vocabmove-move"
_VERSIONS = (1, 2)  # the second has placeholders among its old tokens

Via = Literal["fragment", "text"]
Overrides = Mapping[str | int, Sequence[str | int]]


@collector_paused()
def move(
    old: VocabularySource, new: VocabularySource, *, via: Via = "fragment", overrides: Overrides | None = None
) -> Move:
    """Find the old tokens whose embeddings seed each new token.

    There are three routes, the rules of "Moving a Vocabulary". A special token takes its old counterpart's
    embedding ("special"), a token that both vocabularies have keeps its own ("copied"), and any other is
    encoded by the old vocabulary ("reread").

    Args:
        old: The vocabulary that has embeddings, or anything that `load` takes.
        new: The vocabulary that needs them, or anything that `load` takes.
        via: How a token is reread. "text" decodes it and encodes that text, as the essay does. "fragment"
            encodes it at its own position in a word, so that it gains no false marker.
        overrides: For any new token or id, the old tokens or ids that you choose for it.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.move(vm.fit(words, merges=3), vm.fit(words, merges=10))
    <Move via fragment: 15 to 22 tokens; 1 special, 14 copied, 7 reread, 0 nothing>
    """
    require_choice("via", via, get_args(Via))
    old, new = load(old), load(new)
    seeded, overridden = _seeded(old, new), _overridden(overrides or {}, old, new)
    encoder = FragmentEncoder(old.backend, old.pieces)

    special = _match_specials(old, new)
    copied = _same_spellings(old, new) if via == "text" else _same_pieces(old, new, encoder)
    found = {id: Fragment([source]) for id, source in (copied | special).items()}
    # A special token is a label, not text: with no counterpart it gets nothing.
    rest = [id for id, piece in enumerate(new.pieces) if id not in found and not piece.role]
    if via == "text":
        texts = [_as_text(new, id) for id in rest]
        reread = list(map(Fragment, old.backend.engine.encode_all(texts, skip_unlisted=True)))
    else:
        reread = encoder.encode([new.pieces[id] for id in rest])
    found |= dict(zip(rest, reread, strict=True)) | seeded | overridden
    sources = tuple(tuple(found[id].ids) if id in found else () for id in range(len(new)))

    def route(id: int) -> str:
        if not sources[id]:
            return "nothing"
        if new.pieces[id].role:
            return "special"
        return "copied" if id in copied and sources[id] == (copied[id],) else "reread"

    shifted = frozenset(id for id, fragment in found.items() if fragment.shifted)
    chosen = frozenset([*overridden, *(id for id in seeded if sources[id])])
    return Move(old, new, via, sources, tuple(map(route, range(len(new)))), shifted, chosen)


def _match_specials(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    """The old counterpart of each new special token: the one with its role, or else with its spelling.

    A token with several roles can have several counterparts. One that shares its spelling then wins.
    """
    matched = {}
    for id in new.fixed_ids:
        if new.pieces[id].role:
            roles = [role for role, holder in new.roles.items() if holder == id]
            roles += [KIN[role] for role in roles if role in KIN]
            by_role = [old.roles[role] for role in roles if role in old.roles]
            namesake = old.ids.get(new.tokens[id])
            if by_role and namesake not in by_role:
                matched[id] = by_role[0]
            elif namesake is not None:
                matched[id] = namesake
    return matched


def _same_spellings(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    return {id: old.ids[token] for id, token in enumerate(new.tokens) if token in old.ids}


def _same_pieces(old: Vocabulary, new: Vocabulary, encoder: FragmentEncoder) -> dict[int, int]:
    """The old token with each new one's bytes, at a position that does not clash."""
    copied = {}
    spellings = Counter(piece.data for piece in new.pieces)
    for id, piece in enumerate(new.pieces):
        source = None if piece.role else encoder.find(piece.data, piece.starts, piece.ends)
        if source is not None and spellings[piece.data] > 1:
            # Where both vocabularies spell one piece in two ways, each spelling keeps its own embedding.
            namesake = old.ids.get(new.tokens[id], source)
            source = namesake if old.pieces[namesake] == piece else source
        if source is not None:
            copied[id] = source
    return copied


def _as_text(vocabulary: Vocabulary, id: int) -> str:
    """The token decoded alone. A marker is not text, but in a byte-level or stream token a space is."""
    piece = vocabulary.pieces[id]
    data = piece.spaced.removeprefix(b" ") if vocabulary.markers.space in {"", "▁"} else piece.spaced
    return data.decode(errors="replace")


def _seeded(old: Vocabulary, new: Vocabulary) -> dict[int, Fragment]:
    """The seeds that `extend` recorded. A token that the old vocabulary has keeps its own embedding."""
    seeded = {}
    for token, seeds in new.backend.settings.get(SEED_TOKENS, {}).items():
        wanted = [token] if token in old.ids else seeds
        if token in new.ids and all(seed in old.ids for seed in wanted):
            seeded[new.ids[token]] = Fragment([old.ids[seed] for seed in wanted])
    return seeded


def _overridden(overrides: Overrides, old: Vocabulary, new: Vocabulary) -> dict[int, Fragment]:
    def to_id(token: str | int, vocabulary: Vocabulary, name: str) -> int:
        if isinstance(token, str) and token not in vocabulary.ids:
            raise VocabMoveError(f"overrides names {token!r}, which the {name} vocabulary lacks.")
        return vocabulary.ids[token] if isinstance(token, str) else vocabulary.check_id(token)

    if not isinstance(overrides, Mapping) or not all(isinstance(v, list | tuple) for v in overrides.values()):
        raise VocabMoveError('overrides maps each new token to a list of old ones: {"low": ["l", "ow"]}.')
    return {
        to_id(token, new, "new"): Fragment([to_id(source, old, "old") for source in sources])
        for token, sources in overrides.items()
    }


@dataclass(frozen=True, repr=False)
class Move:
    """Where each new token's embedding comes from. Get one from `move` or `load_move`.

    Attributes:
        old: The vocabulary that has embeddings.
        new: The vocabulary that needs them.
        via: How tokens were reread: by "fragment" or by "text".
        sources: Each new token's old ids.
        routes: How each new token got them: "special", "copied", "reread" or "nothing".
        overridden: The new ids whose sources you chose, by `overrides` or in `extend`.

    >>> move = vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"]))
    >>> move.routes[:2]
    ('copied', 'reread')
    """

    old: Vocabulary
    new: Vocabulary
    via: Via
    sources: tuple[tuple[int, ...], ...]
    routes: tuple[str, ...]
    _shifted: frozenset[int]  # the new ids with a letter that was found only at another position
    overridden: frozenset[int] = frozenset()

    @collector_paused()
    def to_frame(self) -> pd.DataFrame:
        """A row for each new token: its spelling and text, its route, its old tokens, then each flaw.

        >>> move = vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"]))
        >>> move.to_frame().loc[1, "old_tokens"]
        ['A', 'T']
        """
        from vocabmove.core.token_frame import TokenFrame

        columns = {
            "id": range(len(self.new)),
            "token": self.new.tokens,
            "text": readable(self.new.pieces, self.new.markers),
            "route": self.routes,
            "old_ids": [list(ids) for ids in self.sources],
            "old_tokens": [[self.old.tokens[id] for id in ids] for ids in self.sources],
        }
        return TokenFrame(columns | dict(zip(Flaws._fields, self._flaws.T, strict=True)))

    def find(self, text: str) -> pd.DataFrame:
        """The rows of `to_frame` for the new tokens that hold a text, in any case, the closest first.

        Args:
            text: What to look for: as you would type it, as a display shows it, or as the file spells it.

        >>> vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"])).find("at").old_tokens.tolist()
        [['A', 'T']]
        """
        ids = self.new.find(text)["id"]
        return self.to_frame().iloc[ids].reset_index(drop=True)

    def summary(self) -> pd.Series:
        """How many tokens took each route and have each flaw.

        >>> vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"])).summary()["reread"]
        1
        """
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
            **dict(zip(Flaws._fields, self._flaws.sum(axis=0).tolist(), strict=True)),
        }
        return pd.Series(counts, dtype=object, name=self.via)

    def apply(
        self,
        table: ArrayLike,
        *,
        combine: Combine = "mean",
        fill: Fill = "mean",
        counts: ArrayLike | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """Build the new embedding matrix, or bias vector, from the old one. It keeps its floating-point type.

        Args:
            table: The old embedding matrix, with a row for each old token, or a vector with a number each.
            combine: How several embeddings become one: their "mean", a mean weighted by "length" in bytes or
                by "frequency", or just the "longest", the "first" or the "last".
            fill: What a token with no sources gets: the "mean" of all embeddings, a "random" draw with each
                column's mean and spread, or an "error".
            counts: For combine="frequency", how often each old token occurs.
            seed: For fill="random".

        >>> move = vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"]))
        >>> move.apply([1.0, 3.0, 0.0, 0.0]).tolist()
        [3.0, 2.0, 0.0, 0.0]
        """
        lengths = [1 if piece.role else len(piece.data) for piece in self.old.pieces]
        return combine_embeddings(
            table, self.sources, lengths, combine=combine, fill=fill, counts=counts, seed=seed
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the move, with both vocabularies, as one JSON file that `load_move` reads.

        An old term that the new vocabulary does not use is saved as a placeholder. So is every such old
        token, if the new vocabulary was made with `drop=`.

        Args:
            path: The file to write.
            overwrite: Replace a move that was saved there before.

        >>> vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"])).save("move.json")
        """
        ids = _ids_to_withhold(self)
        old = with_placeholders(self.old.backend, ids) if ids else self.old.backend
        saved = {
            "format": _FORMAT,
            "version": 2 if ids or withheld_ids(self) else 1,
            "via": self.via,
            "routes": self.routes,
            "sources": self.sources,
            "shifted": sorted(self._shifted),
            "overridden": sorted(self.overridden),
            "old": {"tokenizer": old.spec, "config": old.settings},
            "new": {"tokenizer": self.new.backend.spec, "config": self.new.backend.settings},
        }
        write_text(path, json.dumps(saved, ensure_ascii=False) + "\n", overwrite=overwrite)

    def __repr__(self) -> str:
        routes = ", ".join(f"{self.routes.count(route):,} {route}" for route in ROUTES)
        return f"<Move via {self.via}: {len(self.old):,} to {len(self.new):,} tokens; {routes}>"

    def _repr_html_(self) -> str | None:
        return as_html(self)

    @cached_property
    @collector_paused()
    def _flaws(self) -> np.ndarray:
        old = FragmentEncoder(self.old.backend, self.old.pieces)
        return np.array(
            [
                find_flaws(piece, ids, old, shifted=id in self._shifted)
                for id, (piece, ids) in enumerate(zip(self.new.pieces, self.sources, strict=True))
            ]
        )


def withheld_ids(move: Move) -> set[int]:
    """The old ids that have a placeholder, since the saved move left their spellings out."""
    return {id for id, token in enumerate(move.old.tokens) if DROPPED.fullmatch(token)}


def starts_from(move: Move, vocabulary: Vocabulary) -> bool:
    """Whether a vocabulary has the move's old tokens, as far as the move knows them."""
    pairs = zip(move.old.tokens, vocabulary.tokens, strict=True)
    return len(vocabulary) == len(move.old) and all(a == b or DROPPED.fullmatch(a) for a, b in pairs)


def _ids_to_withhold(move: Move) -> list[int]:
    """The old tokens that the user may have meant to be gone. No embedding comes from them.

    A vocabulary cannot list what `drop=` removed without giving it away, so it only says that something was.
    """
    old, new = move.old, move.new
    ids = range(len(old)) if new.backend.settings.get(HAS_DROPS) else sorted(term_ids(old.backend.spec))
    used = {id for sources in move.sources for id in sources} if ids else set()
    return [
        id
        for id in ids
        if id not in used
        and old.tokens[id] not in new.ids
        and not old.pieces[id].role
        and len(old.markers.symbols(old.pieces[id].data)) > 1  # the alphabet stays
    ]


def load_move(path: PathLike) -> Move:
    """Read a move that `Move.save` wrote.

    Args:
        path: The file, such as the `vocabmove_move.json` in a moved model's folder.

    >>> move = vm.move(vm.from_tokens(list("AT")), vm.from_tokens(["T", "AT"]))
    >>> move.save("move.json")
    >>> vm.load_move("move.json") == move
    True
    """
    saved = read_json(Path(path).expanduser())
    if saved.get("format") != _FORMAT:
        raise VocabMoveError(f"{path} is not a saved move.")
    if saved.get("version") not in _VERSIONS:
        raise VocabMoveError(
            f"{path} has format version {saved.get('version')!r}. Upgrade vocabmove to read it."
        )
    try:
        sides = saved["old"], saved["new"]
        old, new = (Vocabulary(without_fences(side["tokenizer"]), side["config"]) for side in sides)
        sources = tuple(tuple(map(old.check_id, ids)) for ids in saved["sources"])
        routes = tuple(saved["routes"])
        for route in set(routes):
            require_choice("route", route, ROUTES)
        if not len(sources) == len(routes) == len(new):
            raise ValueError(f"{len(sources)} sources for {len(new)} tokens")
        overridden = frozenset(map(new.check_id, saved.get("overridden", ())))
        return Move(old, new, saved["via"], sources, routes, frozenset(saved["shifted"]), overridden)
    except (KeyError, TypeError, ValueError, VocabMoveError) as error:
        raise VocabMoveError(f"{path} is damaged ({type(error).__name__}: {error}).") from None
