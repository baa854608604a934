"""M2M-100's tokenizer: SentencePiece cuts a text, vocab.json numbers the pieces, and the languages follow."""

import json
import re
from collections.abc import Sequence
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import sentencepiece, sentencepiece_writer
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.hub import without_library_warnings
from vocabmove.tokenizer.round_trip import probes_for
from vocabmove.tokenizer.settings import LISTED
from vocabmove.tokenizer.spec import Spec, added_token, tokens_of, with_tokens
from vocabmove.tokenizer.term_model import stored_terms

CLASS, MODEL = "M2M100Tokenizer", "sentencepiece.bpe.model"
_LANGUAGE = re.compile(r"__[a-z]{2,3}__")


def first_language_id(tokens: Sequence[str]) -> int:
    return next((id + 1 for id in reversed(range(len(tokens))) if not _LANGUAGE.fullmatch(tokens[id])), 0)


def to_spec(tokenizer: Any, file: Spec | None = None) -> Spec:
    """`file` is the tokenizer.json that `to_files` wrote, which knows the terms."""
    ids = tokenizer.get_vocab() | tokenizer.lang_token_to_id
    tokens = sorted(ids, key=ids.__getitem__)
    if file is not None and tokens_of(file) == tokens:
        spec = file
    else:
        spec, _ = sentencepiece.to_spec(tokenizer.sp_model.serialized_model_proto(), MODEL)
        merges = [(a, b) for a, b in spec["model"].get("merges", ()) if ids.keys() >= {a, b, a + b}]
        specials = {*tokenizer.all_special_tokens, *tokenizer.lang_token_to_id}
        added = [added_token(token, ids[token]) for token in specials]
        spec = with_tokens(spec | {"added_tokens": added}, tokens, merges=merges)
    spec = spec | {"post_processor": _between(tokens, *tokenizer.prefix_tokens, *tokenizer.suffix_tokens)}
    probes = probes_for(spec)
    with without_library_warnings():
        expected = tokenizer(probes, add_special_tokens=False).input_ids
    if sorted(ids.values()) != list(range(len(ids))) or (
        not stored_terms(spec) and expected != Backend(spec, {}).engine.encode_all(probes)
    ):
        raise VocabMoveError(
            f"The vocab.json of this {CLASS} does not match its {MODEL}, so no tokenizer.json gives its ids. "
            "Download or save both again."
        )
    return spec


def to_files(new: Backend, old: Backend, original: bytes) -> dict[str, str | bytes]:
    """The class's own files and a tokenizer.json, for a vocabulary that ends with the languages."""
    tokens = tokens_of(new.spec)
    first = first_language_id(tokens)
    try:
        model = sentencepiece_writer.to_model(new, old, original, symbols=stored_terms(new.spec))
    except sentencepiece_writer.CannotHold as error:
        raise VocabMoveError(
            f"{CLASS} needs a SentencePiece model, and none can hold the new vocabulary, since {error}. "
            "Use vm.extend or vm.trim on the model's own."
        ) from error
    added = {token["id"]: {key: token[key] for key in token if key != "id"} for token in new.added_tokens}
    listed = list(dict.fromkeys([*new.settings.get(LISTED, ()), *tokens[first:]]))
    settings = new.settings | {"tokenizer_class": CLASS, "added_tokens_decoder": added, LISTED: listed}
    return {
        **Backend(new.spec, settings).files(),
        "vocab.json": json.dumps({token: id for id, token in enumerate(tokens[:first])}),
        MODEL: model,
    }


def _between(tokens: Sequence[str], language: int, end: int) -> Spec:
    first, last = ({"SpecialToken": {"id": tokens[id], "type_id": 0}} for id in (language, end))
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    specials = {tokens[id]: {"id": tokens[id], "ids": [id], "tokens": [tokens[id]]} for id in (language, end)}
    return {
        "type": "TemplateProcessing",
        "single": [first, a, last],
        "pair": [first, a, b, last],
        "special_tokens": specials,
    }
