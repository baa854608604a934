"""Extending a vocabulary with learned tokens, terms and special tokens."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from vocabmove._support.errors import VocabMoveError, require_count
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.corpus.term_lists import Terms, read_terms
from vocabmove.edit.learned_tokens import learn_tokens, lengthened_words
from vocabmove.edit.messages import naming, warn_all
from vocabmove.edit.special_tokens import (
    Seeds,
    add_specials,
    check_roles,
    give_roles,
    record_seeds,
    rename_slots,
)
from vocabmove.edit.union import union
from vocabmove.tokenizer.files import read_lines
from vocabmove.tokenizer.terms import add_terms, missing_forms
from vocabmove.trainers.count import count_for
from vocabmove.trainers.rules import warn_of_cut_marks


def extend(
    vocabulary: VocabularySource,
    texts: Texts | None = None,
    *,
    add: int | None = None,
    tokens: Terms | VocabularySource = (),
    special: Terms | Seeds = (),
    roles: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    general: Texts | None = None,
    executor: Executor | None = None,
) -> Vocabulary:
    """The vocabulary with more tokens: those that you name, those learned from texts, or both.

    Every old token keeps its id. Learned tokens come first, then terms, then special tokens.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings to learn from, or a mapping of word counts.
        add: How many tokens to learn from the texts.
        tokens: Terms, each to be one token wherever it stands as a whole word: a list, or a file's path.
            Or another vocabulary, whose missing tokens are added.
        special: New special tokens: a list, or a mapping from each to the old tokens or words whose
            embeddings it starts from.
        roles: The special token for a role, such as {"eos": "<|end_of_turn|>"}. It is added if need be.
        rename: A new name for each reserved slot, such as {"[unused1]": "[DRUG]"}. It keeps its id and
            its embedding.
        general: Texts of other kinds that the model must still read. A warning names their words that now
            take more tokens, as learned tokens can cause in WordPiece and Unigram.
        executor: Counts words in parallel, as in `fit`.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.extend(vm.fit(words, merges=3), words, add=2).tokens[-2:]
    ('ew', 'ewest</w>')
    >>> vm.extend(vm.fit(words, scheme="byte-bpe"), tokens=["PD-L1"]).tokenize("low PD-L1")
    ['low', ' PD-L1']
    """
    if (texts is None) != (add is None):
        raise VocabMoveError(
            "To learn tokens, give both texts and add=, their number. To add a list of terms, pass tokens=."
        )
    old, roles = load(vocabulary), {} if roles is None else roles
    check_roles(roles)
    other = load(tokens) if _is_vocabulary(tokens) else None
    terms = read_terms(tokens, "tokens") if other is None else []  # type: ignore[arg-type]
    specials = read_terms(special, "special")
    if add is None and other is None and not (terms or specials or roles or rename):
        raise VocabMoveError("There is nothing to add. Give tokens=, special=, or texts with add=.")
    if both := set(terms).intersection(specials):
        raise VocabMoveError(f"{min(both)!r} is in both tokens and special. Choose one.")

    messages = _already_there(old, terms, specials)
    new = rename_slots(old, {} if rename is None else rename)
    if other is not None:
        new, terms, its_specials, bridges, refused = union(new, other)
        specials += its_specials
        messages += naming("Also added, since merges can reach the other's tokens only through them", bridges)
        messages += naming("Not added, since the normaliser or pre-tokenizer breaks them up", refused)
    counts: Mapping[str, int] = {}
    if texts is not None and add is not None:
        _require_learnable(old, add)
        counted, before = count_for(old.backend, texts, executor), len(new)
        warn_of_cut_marks(counted, old.markers)
        counts = counted.as_dict()
        new = learn_tokens(new, counts, add)
        if len(new) < before + add:
            messages.append(
                f"The corpus ran out of things to learn after {len(new) - before:,} of {add:,} new tokens. "
                "More text would fill the rest."
            )
    # BPE's new merges come after the old ones, so they can only shorten a word.
    if len(new) > len(old) and old.scheme in {"wordpiece", "unigram"}:
        messages += _lengthened(old, new, counts, general, executor)

    new = Vocabulary(add_terms(new.backend, terms).spec, new.backend.settings) if terms else new
    new = add_specials(new, [*specials, *roles.values()])
    new = give_roles(record_seeds(new, special if isinstance(special, Mapping) else {}, old), roles, old)
    warn_all(messages, stacklevel=2)
    return new


def _is_vocabulary(tokens: object) -> bool:
    """Whether `tokens` is another vocabulary, or its folder or file, and not a list of terms."""
    if isinstance(tokens, str | os.PathLike):
        path = Path(tokens).expanduser()
        if path.name == "vocab.txt" and os.path.isfile(path):
            return "[UNK]" in read_lines(path)
        return os.path.isdir(path) or path.name in {"tokenizer.json", "vocab.json"} or path.suffix == ".model"
    return hasattr(tokens, "encode") and not isinstance(tokens, Iterable)


def _require_learnable(old: Vocabulary, add: int) -> None:
    require_count("add", add)
    if old.scheme == "word":
        raise VocabMoveError(
            "A word vocabulary has no pieces to merge. Name the new words with tokens=, or use fit."
        )


def _already_there(old: Vocabulary, terms: Sequence[str], specials: Sequence[str]) -> list[str]:
    forms = missing_forms(old.backend, terms)
    whole = [term.text for term in forms if not (term.spaced or term.bare)]
    half = [term.text for term in forms if old.markers.space and term.spaced != term.bare]
    return [
        *naming("Already one token, so not added again", [*whole, *filter(old.ids.__contains__, specials)]),
        *naming(
            "Already one token with a space before it, or without, so only the other form is added", half
        ),
    ]


def _lengthened(
    old: Vocabulary,
    new: Vocabulary,
    counts: Mapping[str, int],
    general: Texts | None,
    executor: Executor | None,
) -> list[str]:
    what = "The new tokens split these words of {} into more pieces than before"
    found = naming(what.format("the corpus"), lengthened_words(old, new, counts))
    if general is None:
        advice = " Words of other text, such as English, may be too: give some as general= to see which."
        return [message + advice for message in found]
    others = count_for(old.backend, general, executor).as_dict()
    return found + naming(what.format("general"), lengthened_words(old, new, others))
