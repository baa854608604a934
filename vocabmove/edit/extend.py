"""Extending a vocabulary with learned tokens, terms and special tokens."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import Texts
from vocabmove.core.vocabulary import Vocabulary, VocabularySource, load
from vocabmove.corpus.term_lists import Terms, read_terms
from vocabmove.edit.goals import Goal, learn
from vocabmove.edit.learned_tokens import lengthening
from vocabmove.edit.messages import naming, warn_all
from vocabmove.edit.prompts import ids_in, prompts_of
from vocabmove.edit.special_tokens import (
    Seeds,
    add_specials,
    check_roles,
    give_roles,
    record_seeds,
    rename_slots,
)
from vocabmove.edit.trim_order import built_from, halves_of
from vocabmove.edit.union import union
from vocabmove.tokenizer.drop import without_tokens
from vocabmove.tokenizer.files import read_lines
from vocabmove.tokenizer.load import refuse_unused
from vocabmove.tokenizer.terms import add_terms, missing_forms
from vocabmove.trainers.count import count_for
from vocabmove.trainers.drop_list import read_list


def extend(
    vocabulary: VocabularySource,
    texts: Texts | None = None,
    *,
    add: int | None = None,
    save: float | None = None,
    phrases: bool = False,
    max_pieces: int | None = None,
    min_frequency: int | None = None,
    max_token_length: int | None = None,
    tokens: Terms | VocabularySource = (),
    column: str | int | None = None,
    encoding: str | None = None,
    special: Terms | Seeds = (),
    roles: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    general: Texts | None = None,
    executor: Executor | None = None,
) -> Vocabulary:
    """The vocabulary with more tokens: those that you name, those learned from texts, or both.

    Every old token keeps its id. Learned tokens come first, then terms, then special tokens. No learned
    token or term changes how the model's chat templates and stored prompts are tokenized.

    Args:
        vocabulary: The vocabulary to start from, or anything that `load` takes.
        texts: The strings to learn from, or a mapping of word counts.
        add: How many tokens to learn from the texts.
        save: In place of `add`, the share of tokens to save, such as 0.2. The last tenth of the texts is set
            aside, and the fewest tokens that save this share of it are added.
        phrases: Let learned tokens cross spaces and light punctuation, in byte-level or SentencePiece BPE.
            Each then occurs in ten different passages or more, and holds no digit or line break.
        max_pieces: The most old tokens in a phrase. By default 4, since longer ones are harder to read.
        min_frequency: How often the texts must hold a token for it to be learned. By default 10 for phrases
            or if they have over 100,000 words, and otherwise 2.
        max_token_length: The most characters in a learned token.
        tokens: Terms, each to be one token wherever it stands as a whole word: a list, or a file's path.
            A symbol or a line break can be a term. Or another vocabulary, whose missing tokens are added.
        column: Where `tokens` is a table, its column of terms: a heading or, with no header, a number from 1.
        encoding: The encoding of the `tokens` file, such as "cp1252". By default UTF-8.
        special: New special tokens: a list, or a mapping from each to the old tokens or words whose
            embeddings it starts from.
        roles: The special token for a role, such as {"eos": "<|end_of_turn|>"}. It is added if need be.
        rename: A new name for each reserved slot, such as {"[unused1]": "[DRUG]"}. It keeps its id and
            its embedding.
        general: Texts of other kinds that the model must still read. No subword is added that would make one
            of their words take more tokens, as can happen in WordPiece and Unigram.
        executor: Counts words in parallel, as in `fit`. Phrases are counted in this process.

    >>> words = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> vm.extend(vm.fit(words, merges=3), words, add=2).tokens[-2:]
    ('ew', 'ewest</w>')
    >>> vm.extend(vm.fit(words, scheme="byte-bpe"), tokens=["PD-L1"]).tokenize("low PD-L1")
    ['low', 'ĠPD-L1']
    """
    if (texts is None) != (add is None and save is None):
        raise VocabMoveError(
            "To learn tokens, give both texts and add=, their number, or save=, the share to save. "
            "To add a list of terms, pass tokens=."
        )
    goal = Goal(add, save, phrases, max_pieces, min_frequency, max_token_length)
    goal.check()
    if texts is None:
        refuse_unused(
            "tokens that are learned from texts",
            phrases=phrases or None,
            min_frequency=min_frequency,
            max_token_length=max_token_length,
        )
    old, roles = load(vocabulary), {} if roles is None else roles
    check_roles(roles)
    other = load(tokens) if _is_vocabulary(tokens, column, encoding) else None
    terms = read_terms(tokens if other is None else (), "tokens", column=column, encoding=encoding)  # type: ignore[arg-type]
    specials = read_list(special, "special")
    if texts is None and other is None and not (terms or specials or roles or rename):
        raise VocabMoveError("There is nothing to add. Give tokens=, special=, or texts with add=.")
    if both := set(terms).intersection(specials):
        raise VocabMoveError(f"{min(both)!r} is in both tokens and special. Choose one.")

    messages = _already_there(old, terms, specials)
    new = rename_slots(old, {} if rename is None else rename)
    prompts = prompts_of(new) if add or save or terms or other is not None else []
    general_words = {} if general is None else count_for(old.backend, general, executor).as_dict()
    if other is not None:
        joined, terms, its_specials, bridges, refused = union(new, other)
        new, harmful = _without_harmful(new, joined, prompts, general_words)
        messages += naming("Not added, since they would recut prompts, or words of general=", harmful)
        specials += its_specials
        bridges = [token for token in bridges if token in new.ids]
        messages += naming("Also added, since merges can reach the other's tokens only through them", bridges)
        messages += naming("Not added, since the normaliser or pre-tokenizer breaks them up", refused)
    if texts is not None:
        new, shortfall = learn(new, texts, goal, prompts, general_words, executor)
        messages += shortfall
    if terms:
        new, left_out = _with_terms(new, terms, prompts)
        messages += naming("Not added, since they would recut the model's chat template or prompts", left_out)
    new = add_specials(new, [*specials, *roles.values()])
    new = give_roles(record_seeds(new, special if isinstance(special, Mapping) else {}, old), roles, old)
    warn_all(messages, stacklevel=2)
    return new


def _is_vocabulary(tokens: object, column: object, encoding: object) -> bool:
    """Whether `tokens` is another vocabulary, or its folder or file, and not a list of terms."""
    if isinstance(tokens, str | os.PathLike):
        path = Path(tokens).expanduser()
        if path.name == "vocab.txt" and os.path.isfile(path):
            return column is None and encoding is None and "[UNK]" in read_lines(path)
        return os.path.isdir(path) or path.name in {"tokenizer.json", "vocab.json"} or path.suffix == ".model"
    return hasattr(tokens, "encode") and not isinstance(tokens, Iterable)


def _already_there(old: Vocabulary, terms: Sequence[str], specials: Sequence[str]) -> list[str]:
    forms = missing_forms(old.backend, terms)
    whole = [term.text for term in forms if not (term.spaced or term.bare)]
    half = [
        term.text for term in forms if old.markers.space and term.spaced != term.bare and term.text.strip()
    ]
    return [
        *naming("Already one token, so not added again", [*whole, *filter(old.ids.__contains__, specials)]),
        *naming(
            "Already one token with a space before it, or without, so only the other form is added", half
        ),
    ]


def _without_harmful(
    old: Vocabulary, new: Vocabulary, prompts: Sequence[str], general_words: Collection[str]
) -> tuple[Vocabulary, list[str]]:
    """A union without the tokens that would recut the prompts or lengthen these words, and those tokens."""
    left_out: list[str] = []
    while True:
        found = {id for id in ids_in(new, prompts) if id >= len(old)}
        found.update(new.ids[token] for token in lengthening(old, new, general_words))
        if not found:
            return new, left_out
        gone = [new.tokens[id] for id in sorted(found | built_from(found, halves_of(new))) if id >= len(old)]
        fewer = without_tokens(new.backend, gone)
        new, left_out = Vocabulary(fewer.spec, fewer.settings), left_out + gone


def _with_terms(
    old: Vocabulary, terms: Sequence[str], prompts: Sequence[str]
) -> tuple[Vocabulary, list[str]]:
    """The vocabulary with these terms, but for those that would recut the prompts, and those terms."""
    added = add_terms(old.backend, terms)
    new = Vocabulary(added.spec, added.settings)
    used = {id for id in ids_in(new, prompts) if id >= len(old)} if prompts else set()
    forms = new.encode_batch([f"{term} {term}\n{term} ({term}" for term in terms]) if used else []
    if not (found := {term: None for term, ids in zip(terms, forms, strict=False) if used.intersection(ids)}):
        return new, []
    new, more = _with_terms(old, [term for term in terms if term not in found], prompts)
    return new, [*found, *more]
