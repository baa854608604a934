"""What a trim's `drop=` removes: the tokens named, those built from them, and those that only built them."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.messages import naming, warn_all
from vocabmove.edit.trim_order import Halves, built_from
from vocabmove.edit.usage import Usage
from vocabmove.tokenizer.phrases import phrase_ids
from vocabmove.trainers.drop_list import DropList


def dropped_ids(old: Vocabulary, drop: DropList, halves: Halves, in_prompts: set[int]) -> set[int]:
    """The tokens that the list names, and those that BPE builds from them. A regex spares the prompts'."""
    ids = {id for id, token in enumerate(old.tokens) if token in drop} if drop else set()
    if drop.names:
        ids.update(id for id in phrase_ids(old.backend.spec) if drop.is_in(_text(old, id)))
    needed = set(in_prompts)
    while more := {half for id in needed for half in halves.get(id, ())} - needed:
        needed |= more
    for id in sorted(ids & needed):
        if (name := drop.name_of(old.tokens[id])) is not None:
            raise VocabMoveError(
                f"drop names {name!r}, but the model's chat template or prompts need the token "
                f"{old.tokens[id]!r}. Take it out of drop, or first out of those."
            )
    ids -= needed
    idle = [] if ids or drop.names else [regex.pattern for regex in drop.patterns]
    messages = naming("drop matches no token that can go", idle)
    built = sorted(built_from(ids, halves) - old.fixed_ids)
    what = "BPE builds other tokens from those in drop, so they go too"
    warn_all(messages + naming(what, [old.tokens[id] for id in built]), stacklevel=4)
    return ids.union(built)


def leftover_pieces(
    old: Vocabulary, drop: DropList, dropped: set[int], corpora: Sequence[Usage], required: Collection[int]
) -> set[int]:
    """The pieces of what is dropped that no other word of the corpora uses, and no other token holds.

    They would spell most of a dropped name or password.
    """
    if not drop or old.markers.whole_words:
        return set()
    texts = [piece.spaced for piece in old.pieces]
    gone, used = {texts[id] for id in dropped - old.fixed_ids}, set(required) | old.fixed_ids
    for word in filter(re.compile(r"\w").search, drop.words):
        parts_of = [] if old.markers.space else drop.parts_of(word)  # each begins a word of its own
        gone.update(f" {part}".encode() for part in (word, *parts_of))
    for corpus in corpora:
        for word, ids in zip(corpus.words.texts, corpus.words.ids, strict=True):
            # A pre-tokenizer may leave punctuation on a word. One that does not split leaves whole texts.
            if " " not in word.strip() and drop.is_in(word):
                gone.add(word.encode())
            else:
                used.update(ids)
    longest = max(map(len, texts))

    def parts(text: bytes) -> Iterator[bytes]:
        return (
            text[at : at + n] for at in range(len(text)) for n in range(1, min(len(text) - at, longest) + 1)
        )

    known = set(texts)
    inside = {part for text in gone for part in parts(text) if part in known}
    pieces = {
        id
        for id, text in enumerate(texts)
        if text in inside and id not in used and len(old.markers.letters_of(old.tokens[id])) > 1
    } - dropped
    spare = {texts[id] for id in pieces}
    for id, text in enumerate(texts):
        if spare and id not in pieces and id not in dropped:
            spare.difference_update(parts(text))
    return {id for id in pieces if texts[id] in spare}


def warn_of_idle(old: Vocabulary, drop: DropList, dropped: set[int]) -> None:
    """Warn of the names for which nothing goes, since they may be misspelt."""
    named = {name for id in dropped for name in (old.tokens[id], drop.name_of(old.tokens[id]))}
    texts = set(filter(None, (_text(old, id).strip() for id in dropped)))
    for word, name in drop.words.items():
        parts = (word[start:stop] for start, stop in combinations(range(len(word) + 1), 2))
        if name not in named and not texts.isdisjoint(parts):
            named.add(name)
    what = "drop names words that are not tokens, and whose pieces are all needed elsewhere"
    warn_all(naming(what, [name for name in drop.names if name not in named]), stacklevel=4)


def _text(vocabulary: Vocabulary, id: int) -> str:
    return vocabulary.pieces[id].spaced.decode(errors="replace")
