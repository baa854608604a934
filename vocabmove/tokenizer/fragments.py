"""Encoding a fragment of a word in place, with its position and its bytes. The library takes only texts."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from vocabmove.core.pieces import Piece, name_bytes
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.merges import merge_ranks, replay_merges
from vocabmove.tokenizer.spec import Pair, markers_of, tokens_of
from vocabmove.tokenizer.terms import plain_engine, plain_pipeline
from vocabmove.tokenizer.token_pieces import added_pieces, roles_of

_STRAY_BYTES = re.compile("([\udc80-\udcff]+)")  # how "surrogateescape" shows bytes that are not UTF-8


class Fragment(NamedTuple):
    ids: list[int]
    shifted: bool = False  # some letters were found only at another position


class FragmentEncoder:
    """Finds and encodes pieces in one vocabulary, given its files and its own pieces."""

    def __init__(self, backend: Backend, pieces: Sequence[Piece]) -> None:
        self._backend, self.markers, self.pieces = backend, markers_of(backend.spec), pieces
        self._tokens, roles = tokens_of(backend.spec), roles_of(backend)
        self.unknown = [roles["unk"]] if "unk" in roles else []
        self._specials = {id for id, piece in enumerate(pieces) if piece.role}

    def find(self, data: bytes, starts: bool | None = None, ends: bool | None = None) -> int | None:
        """The token with these bytes that can sit at this position."""
        for id in self._ids_by_bytes.get(data, ()):
            if self.pieces[id].fits(starts, ends):
                return id
        return None

    def encode(self, pieces: Sequence[Piece]) -> list[Fragment]:
        """The tokens of this vocabulary that spell each piece at its position in a word.

        A piece may leave a position unsaid that this vocabulary marks. It is then encoded both ways, and the
        better result is taken.
        """
        marks_starts = bool(self.markers.space or self.markers.inner)
        owners, placed = [], []
        for owner, piece in enumerate(pieces):
            starts = (False, True) if piece.starts is None and marks_starts else (piece.starts,)
            ends = (False, True) if piece.ends is None and self.markers.end else (piece.ends,)
            for position in product(starts, ends):
                owners.append(owner)
                placed.append(Piece(piece.data, *position))
        fragments = self._encode_spaced(placed) if self.markers.space else map(self._encode_marked, placed)
        best: dict[int, Fragment] = {}
        for owner, fragment in zip(owners, fragments, strict=True):
            best[owner] = min(best[owner], fragment, key=self._cost) if owner in best else fragment
        return list(best.values())

    def normalise(self, data: bytes) -> bytes:
        """The bytes after this vocabulary's normaliser, which never sees those that are not text."""
        runs = [
            run if stray else self.markers.to_text(self._pipeline.normalise(run))
            for run, stray in _runs(data)
        ]
        return "".join(runs).encode(errors="surrogateescape")

    def _cost(self, fragment: Fragment) -> tuple[int, bool, int, int]:
        unknowns = sum(id in self.unknown for id in fragment.ids)
        return unknowns, fragment.shifted, len(fragment.ids), sum(fragment.ids)

    # Vocabularies that keep spaces: a leading space is the position, so the library can encode.

    def _encode_spaced(self, pieces: Sequence[Piece]) -> list[Fragment]:
        texts = [piece.spaced.decode(errors="replace") for piece in pieces]
        fragments = []
        for piece, text, ids in zip(pieces, texts, self._engine.encode_all(texts), strict=True):
            if (
                "\ufffd" in text
                or (self.markers.byte_fallback and "<0x" in text)
                or not self._specials.isdisjoint(ids)
            ):
                fragments.append(self._encode_by_runs(piece))
            else:
                fragments.append(Fragment(ids))
        return fragments

    def _encode_by_runs(self, piece: Piece) -> Fragment:
        """Encode a piece that holds a partial or unknown character, or that spells a special token's name."""
        runs = _runs(piece.spaced)
        if self.markers.byte_level and any(stray for _, stray in runs):
            return Fragment(self._engine.segment([name_bytes(self.normalise(piece.spaced))])[0])
        ids: list[int] = []
        for run, stray in runs:
            if stray:
                ids += self._encode_stray(run)
            else:
                parts = self._before_names.split(run)
                ids += [id for found in self._engine.encode_all(parts) for id in found]
        elsewhere = self.find(self.normalise(piece.data))
        if elsewhere is not None and not self._specials.isdisjoint(ids):
            return Fragment([elsewhere], shifted=True)
        return Fragment(ids)

    def _encode_stray(self, run: str) -> list[int]:
        found = [self.find(bytes([byte])) for byte in run.encode(errors="surrogateescape")]
        return self.unknown if None in found else [id for id in found if id is not None]

    # Vocabularies that drop spaces: the library only knows whole words, so its algorithms are replayed here.

    def _encode_marked(self, piece: Piece) -> Fragment:
        data = self.normalise(piece.data)
        words: list[bytes] = []
        for run, stray in _runs(data):
            if stray:
                words.append(run.encode(errors="surrogateescape"))
            else:
                words += map(self.markers.to_bytes, self._pipeline.split(run))
        models = {"BPE": self._merge, "Unigram": self._fewest_tokens}
        encode_word = models.get(self._backend.model_type, self._longest_match)
        parts = [
            encode_word(
                word,
                True if at > 0 or data[:1].isspace() else piece.starts,
                True if at < len(words) - 1 or data[-1:].isspace() else piece.ends,
            )
            for at, word in enumerate(words)
        ]
        return _concatenate(parts)

    def _longest_match(self, word: bytes, starts: bool | None, ends: bool | None) -> Fragment:
        if self.markers.whole_words:
            return self._symbol(word, starts, ends)
        parts, at = [], 0
        while at < len(word):
            here = starts if at == 0 else False
            for stop in range(min(len(word), at + self._longest), at, -1):
                id = self.find(word[at:stop], here, ends if stop == len(word) else False)
                if id is not None:
                    parts.append(Fragment([id]))
                    break
            else:
                stop = at + len(self.markers.symbols(word[at : at + 4])[0])
                parts.append(self._symbol(word[at:stop], here, ends if stop == len(word) else False))
            at = stop
        return _concatenate(parts)

    def _fewest_tokens(self, word: bytes, starts: bool | None, ends: bool | None) -> Fragment:
        best = {0: Fragment([])}
        for before, stop in pairwise(accumulate(map(len, self.markers.symbols(word)), initial=0)):
            there, cuts = ends if stop == len(word) else False, []
            for at in range(max(min(stop - self._longest, before), 0), before + 1):
                here = starts if at == 0 else False
                if at == before or (at in best and self.find(word[at:stop], here, there) is not None):
                    cuts.append(_concatenate([best[at], self._symbol(word[at:stop], here, there)]))
            best[stop] = min(cuts, key=lambda cut: self._cost(cut)[:3])
        return best[len(word)]

    def _merge(self, word: bytes, starts: bool | None, ends: bool | None) -> Fragment:
        symbols = self.markers.symbols(word)
        ids, shifted = _concatenate(
            [
                self._symbol(symbol, starts if at == 0 else False, ends if at == len(symbols) - 1 else False)
                for at, symbol in enumerate(symbols)
            ]
        )
        merged = replay_merges([self._tokens[id] for id in ids], self._ranks)
        return Fragment([self._ids[token] for token in merged], shifted)

    def _symbol(self, data: bytes, starts: bool | None, ends: bool | None) -> Fragment:
        """One symbol's token. If it lacks one at this position, another position beats the unknown token."""
        if (id := self.find(data, starts, ends)) is not None:
            return Fragment([id])
        if (id := self.find(data)) is not None:
            return Fragment([id], shifted=True)
        if self.markers.byte_fallback:
            return Fragment(self._encode_stray(data.decode(errors="surrogateescape")))
        return Fragment(self.unknown)

    @cached_property
    def _ids_by_bytes(self) -> dict[bytes, list[int]]:
        """The tokens that spell each run of bytes, with the one that a model met most in training first.

        An added token shadows the model's own, byte fallback is a last resort, and low ids are frequent.
        """
        fallbacks = [id for id, token in enumerate(self._tokens) if self.markers.is_fallback(token)]
        ordinary = sorted(set(range(len(self._tokens))).difference(fallbacks))
        index: dict[bytes, list[int]] = {}
        for id in dict.fromkeys([*sorted(added_pieces(self._backend.spec)), *ordinary, *fallbacks]):
            if self.pieces[id].role is None:
                index.setdefault(self.pieces[id].data, []).append(id)
        return index

    @cached_property
    def _pipeline(self) -> Engine:
        return plain_pipeline(self._backend.spec)

    @cached_property
    def _engine(self) -> Engine:
        return plain_engine(self._backend)

    @cached_property
    def _before_names(self) -> re.Pattern[str]:
        """Cuts after the first character of a special or byte token's name, so that it is plain text."""
        names = [self._tokens[id] for id in self._specials] + ["<0x"] * self.markers.byte_fallback
        cuts = (f"(?<={re.escape(name[0])})(?={re.escape(name[1:])})" for name in names)
        return re.compile("|".join(cuts) or "(?!)")

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._ids_by_bytes), default=0)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: id for id, token in enumerate(self._tokens)}

    @cached_property
    def _ranks(self) -> dict[Pair, tuple[int, str]]:
        return merge_ranks(self._backend)


def _runs(data: bytes) -> list[tuple[str, bool]]:
    """Runs of text and of stray bytes, each with whether it is stray."""
    runs = _STRAY_BYTES.split(data.decode(errors="surrogateescape"))
    return [(run, at % 2 == 1) for at, run in enumerate(runs) if run]


def _concatenate(parts: Sequence[Fragment]) -> Fragment:
    return Fragment([id for part in parts for id in part.ids], any(part.shifted for part in parts))
