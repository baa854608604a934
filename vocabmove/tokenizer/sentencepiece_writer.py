"""A vocabulary as a SentencePiece `.model` with the same ids, checked by that library."""

from collections.abc import Collection, Sequence
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.phrases import cuts_long_chunks, phrase_ids
from vocabmove.tokenizer.round_trip import probes_for
from vocabmove.tokenizer.sentencepiece import parse
from vocabmove.tokenizer.settings import SENTINEL
from vocabmove.tokenizer.spec import markers_of, scores_of, tokens_of, unknown_of

# These name the files that a model was trained on, quote them, or spell tokens that may be gone.
_OF_THE_TRAINING = (
    "input model_prefix seed_sentencepieces_file control_symbols user_defined_symbols required_chars "
    "normalization_rule_tsv self_test_data"
)
_OLD_TOKENS_TRIED = 3_000


class CannotHold(VocabMoveError):
    """No SentencePiece model gives the vocabulary's ids. The message says why, and names no token."""


def has_ids_of(data: bytes, vocabulary: Backend) -> bool:
    """False where a tokenizer class renumbers the model's pieces, as XLM-R's does."""
    pieces = parse(data, "The SentencePiece file").pieces
    return all(piece.piece == token for piece, token in zip(pieces, tokens_of(vocabulary.spec), strict=False))


def to_model(new: Backend, old: Backend, original: bytes, *, symbols: Collection[str] = ()) -> bytes:
    """`original` is the model that came with `old`. Its rules for normalising text are kept.

    `symbols` are terms. One with a space is matched at the start of any word, and the others nowhere,
    so texts that hold one may get other ids.
    """
    from sentencepiece import SentencePieceProcessor

    if new.model_type not in ("BPE", "Unigram") or markers_of(new.spec).space != "▁":
        raise CannotHold("that format holds only BPE and Unigram vocabularies that mark spaces as it does")
    if cuts_long_chunks(new.spec) and phrase_ids(new.spec):
        raise CannotHold("that library would join the words of a long paragraph into other phrases")
    data = _with_pieces(parse(original, "The source's file"), new, symbols).SerializeToString()
    try:
        before, after = (SentencePieceProcessor(model_proto=proto) for proto in (original, data))
    except RuntimeError:
        raise CannotHold("that format needs an unknown token, and either all 256 bytes or none") from None

    # Where the source's own two files disagree, as on runs of spaces, the new ones may too.
    texts, old_tokens = _probes(new, set(tokens_of(old.spec))), tokens_of(old.spec)
    texts = [
        text for text in texts if not any(symbol.replace("▁", " ").strip() in text for symbol in symbols)
    ]
    pairs = zip(texts, before.encode(texts), old.engine.encode_all(texts), strict=True)
    agreed = [text for text, was, ids in pairs if before.id_to_piece(was) == [old_tokens[id] for id in ids]]
    if len(agreed) < len(texts) / 2:
        raise CannotHold("the source's own file does not tokenize as its tokenizer does")
    if not all(map(_is_same, after.encode(agreed), new.engine.encode_all(agreed))):
        raise CannotHold(
            "that library would give other ids, as it does for terms that are matched as whole words"
        )
    return data


def _with_pieces(proto: Any, new: Backend, symbols: Collection[str]) -> Any:
    kinds, trainer = proto.SentencePiece, proto.trainer_spec
    old_kinds = {piece.piece: piece.type for piece in proto.pieces}
    tokens, unknown, markers = tokens_of(new.spec), unknown_of(new.spec), markers_of(new.spec)
    is_special = {token["content"]: token["special"] for token in new.added_tokens}
    # T5's class appends its sentinels to the model's pieces itself.
    while SENTINEL.fullmatch(tokens[-1]) and tokens[-1] not in old_kinds:
        tokens.pop()
    if new.model_type == "Unigram":
        scores = scores_of(new.spec)
    else:  # the best pair merges first, so a token's score is minus the rank of its merge
        scores = {"".join(pair): -1.0 - rank for rank, pair in reversed(list(enumerate(new.merges)))}

    def kind_of(token: str) -> int:
        if token == unknown:
            return kinds.UNKNOWN
        if token in symbols:
            return kinds.USER_DEFINED if token.startswith("▁") else kinds.UNUSED
        if markers.is_fallback(token):
            return kinds.BYTE
        if old_kinds.get(token) in (kinds.CONTROL, kinds.USER_DEFINED, kinds.UNUSED):
            return old_kinds[token]
        if token in is_special:
            return kinds.CONTROL if is_special[token] else kinds.USER_DEFINED
        return kinds.NORMAL

    del proto.pieces[:]
    for token in tokens:
        proto.pieces.add(piece=token, score=scores.get(token, -1.0 - len(new.merges)), type=kind_of(token))
    ids = {token: id for id, token in enumerate(tokens)}
    for role in ("unk", "bos", "eos", "pad"):
        named = unknown if role == "unk" else new.settings.get(f"{role}_token")
        setattr(trainer, f"{role}_piece", named if named in ids else getattr(trainer, f"{role}_piece"))
        setattr(trainer, f"{role}_id", ids.get(getattr(trainer, f"{role}_piece"), -1))
    trainer.model_type = trainer.BPE if new.model_type == "BPE" else trainer.UNIGRAM
    trainer.vocab_size = len(tokens)
    trainer.byte_fallback = any(piece.type == kinds.BYTE for piece in proto.pieces)
    for message in (proto, trainer, proto.normalizer_spec):
        for field, _ in message.ListFields():
            if field.name in _OF_THE_TRAINING.split():
                message.ClearField(field.name)
    proto.DiscardUnknownFields()
    return proto


def _probes(new: Backend, old_tokens: Collection[str]) -> list[str]:
    """Each new token and a sample of the old: alone, inside a word and between punctuation."""
    specials = {token["content"] for token in new.added_tokens if token["special"]}
    tokens = [token for token in tokens_of(new.spec) if token not in specials]
    kept = [token for token in tokens if token in old_tokens]
    tried = [token for token in tokens if token not in old_tokens] + kept[
        :: len(kept) // _OLD_TOKENS_TRIED + 1
    ]
    words = [word for token in tried if (word := token.replace("▁", " ").strip())]
    frames = ("{}", "the {}s and", "a{} ({}),")
    return [
        *probes_for(new.spec),
        "Ａ ﬁne ÉTÉ",
        *(frame.format(word, word) for word in words for frame in frames),
    ]


def _is_same(first: Sequence[int], second: Sequence[int]) -> bool:
    """The same tokens in another order score the same, and each library's rounding settles that tie."""
    return first == second or sorted(first) == sorted(second)
