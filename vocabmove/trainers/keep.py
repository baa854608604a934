"""The `keep` argument of a fit: words that must be one token each, within the size that was asked for."""

from collections.abc import Callable, Sequence

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.spec import markers_of, tokens_of
from vocabmove.tokenizer.terms import add_terms


def with_kept(
    fit: Callable[[int | None], Backend], size: int | None, names: Sequence[str], *, within_size: bool
) -> Backend:
    """A fit with a token for each name. Where those count towards the size, it learns that many fewer."""
    room = 0
    while True:
        try:
            fitted = fit(None if size is None else size - room)
        except VocabMoveError as error:
            if not room:
                raise
            raise VocabMoveError(f"keep takes {room:,} of the {size:,} tokens, and then {error}") from None
        fitted = _with_names(fitted, names) if names else fitted
        surplus = len(tokens_of(fitted.spec)) - size if names and size is not None and within_size else 0
        if surplus <= 0:
            return fitted
        room += surplus  # a smaller fit may lack more of the names


def _with_names(fitted: Backend, names: Sequence[str]) -> Backend:
    """A name with a marker is a token's spelling: `▁low` stands for its word, and `##ing` for itself."""
    markers, tokens = markers_of(fitted.spec), tokens_of(fitted.spec)
    known, words, inner = set(tokens), [], []
    for name in names:
        piece = markers.read(name)
        is_spelling = piece.ends or (markers.space and piece.starts)
        if markers.inner and piece.starts is False:
            inner += [name] * (name not in known)
        elif not (is_spelling and name in known and not markers.whole_words):
            words.append(piece.data.decode(errors="replace") if is_spelling else name)
    if inner:
        merges = [(left, right) for left, right in fitted.merges]
        fitted = Backend(*fitted.with_tokens([*tokens, *inner], merges, None))
    return add_terms(fitted, words)
