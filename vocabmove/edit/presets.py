"""Vocabularies that are listed, not learned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from vocabmove._support.errors import VocabMoveError, require_choice, require_flag
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.corpus.term_lists import without_line_ends
from vocabmove.tokenizer.pipelines import preset_spec
from vocabmove.tokenizer.settings import own_settings, usual_roles
from vocabmove.tokenizer.spec import added_token, with_tokens

_DEFAULTS = {"pad_token": "[PAD]", "unk_token": "[UNK]"}


def from_tokens(
    tokens: Iterable[str] | Mapping[str, int],
    *,
    separators: Iterable[str] = (),
    pad_token: str | None = "[PAD]",
    unk_token: str | None = "[UNK]",
    padding_side: Literal["left", "right"] = "right",
    whole_words: bool | None = None,
) -> Vocabulary:
    """A vocabulary of exactly these tokens, in this order, then the padding and unknown tokens if not listed.

    Args:
        tokens: A list of tokens, an open file with one on each line, or a mapping from each token to its id.
        separators: Strings that only split a text. So does whitespace, unless a token holds some.
        pad_token: The padding token, or None for a vocabulary without one. A listed `<pad>` takes the
            default's place.
        unk_token: The token for anything that is not listed; a listed `<unk>` takes the default's place.
            With None for both, the tokens are exactly the list's, as a word2vec matrix needs.
        padding_side: The side on which transformers pads a batch.
        whole_words: If True, a run of letters and digits is one token or else unknown, so `51` is never split
            into `5`, `1`. If False, the longest token wins at each place. By default it is True unless the
            list is an alphabet of single letters.

    >>> vm.from_tokens(["1", "5", "12"], separators=[","]).tokenize("12,5,51")
    ['12', '5', '[UNK]']
    >>> len(vm.from_tokens(["cat", "dog"], pad_token=None, unk_token=None))
    2
    """
    if isinstance(tokens, Mapping):
        if set(tokens.values()) != set(range(len(tokens))):
            raise VocabMoveError(
                "A mapping of tokens must give each of the ids 0, 1, 2, ... exactly once. "
                "To number them afresh, pass list(tokens)."
            )
        tokens = sorted(tokens, key=tokens.__getitem__)
    if (
        isinstance(tokens, str | bytes | set | frozenset)
        or not isinstance(tokens, Iterable)
        or hasattr(tokens, "columns")
    ):
        raise VocabMoveError(
            'tokens must be a list, whose order gives the ids. For an alphabet, pass list("ACGT"); for a '
            "file with a token on each line, open(path); for a table, one column; for a set, sorted(tokens)."
        )
    try:
        listed = without_line_ends(tokens)
    except UnicodeDecodeError as error:
        raise VocabMoveError(
            f"The file of tokens is not {error.encoding} text. Open it in the encoding that it has."
        ) from None
    separators = [separators] if isinstance(separators, str) else list(separators)
    require_choice("padding_side", padding_side, ["left", "right"])
    if whole_words is not None:
        require_flag("whole_words", whole_words)
    given = {
        key: name for key, name in zip(_DEFAULTS, (pad_token, unk_token), strict=True) if name is not None
    }
    for token in (*listed, *separators, *given.values()):
        if not isinstance(token, str) or not token:
            raise VocabMoveError(
                f"Tokens and separators must be strings that are not empty, not {token!r}. "
                "Remove it, or make it one."
            )
    listed = list(map(str, listed))  # NumPy has a string type of its own
    roles = _roles(listed, given)
    specials = list(dict.fromkeys(roles.values()))
    ordinary = [token for token in listed if token not in specials]
    _require_reachable(listed, ordinary, separators)

    if whole_words is None:
        whole_words = any(len(token) > 1 and token.isalnum() for token in ordinary)
    spec = preset_spec(ordinary, separators, roles.get("unk_token", ""), whole_words=whole_words)
    spec["added_tokens"] = [added_token(token, 0) for token in specials]
    spec = with_tokens(spec, list(dict.fromkeys([*listed, *specials])))
    # A listed `[MASK]` is there to be written in texts.
    only_given = set(specials) <= set(given.values())
    return Vocabulary(
        spec, own_settings(spec, padding_side=padding_side, split_special_tokens=only_given, **roles)
    )


def _roles(listed: list[str], given: Mapping[str, str]) -> dict[str, str]:
    """The token for each role: those listed under their usual names, then padding and unknown."""
    usual = usual_roles(listed)
    roles = {key: name for key, name in usual.items() if key not in _DEFAULTS}
    for key, name in given.items():
        stands_in = name == _DEFAULTS[key] and key in usual and usual[key] not in roles.values()
        roles[key] = usual[key] if stands_in else name
    return roles


def _require_reachable(listed: list[str], ordinary: list[str], separators: list[str]) -> None:
    if not ordinary:
        raise VocabMoveError("The token list is empty. List at least one token that is not special.")
    for token, count in Counter(listed).most_common(1):
        if count > 1:
            raise VocabMoveError(
                f"The token {token!r} is listed {count} times. List it once: list(dict.fromkeys(tokens))."
            )
    for separator in separators:
        if clash := next((token for token in ordinary if separator in token), None):
            raise VocabMoveError(
                f"The token {clash!r} holds the separator {separator!r}, so no text reaches it. "
                "Remove one of the two."
            )
