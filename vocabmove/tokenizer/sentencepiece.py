"""SentencePiece `.model` files, as a spec that gives that library's own ids."""

import re
from collections import Counter, defaultdict
from itertools import islice
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import engine
from vocabmove.tokenizer.charsmap import charsmap_steps
from vocabmove.tokenizer.pipelines import FUSE, any_of, bpe_model, new_spec, replace, split
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, added_token
from vocabmove.tokenizer.tiktoken_ranks import every_merge

START = re.compile(rb"\n[\x03-\x7f]\n[\x01-\x7d]")  # the first piece of the list, and then its text
_RULES = (
    "split_digits split_by_unicode_script split_by_number split_by_whitespace allow_whitespace_only_pieces"
)
_MOST_TIES_TO_TRY = 5_000


def parse(data: bytes, name: str) -> Any:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    proto: Any = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    try:
        proto.ParseFromString(data)
    except DecodeError:
        proto.Clear()
    if not (proto.pieces and proto.HasField("normalizer_spec")):
        raise VocabMoveError(f"{name} is not a SentencePiece model, or it was cut short. Fetch it again.")
    return proto


def to_spec(data: bytes, name: str) -> tuple[Spec, dict[str, Any]]:
    """The spec, and the config that names its special tokens."""
    proto = parse(data, name)
    trainer, kinds = proto.trainer_spec, proto.SentencePiece
    if trainer.model_type not in {trainer.UNIGRAM, trainer.BPE} or trainer.treat_whitespace_as_suffix:
        raise VocabMoveError(f"{name} must be a Unigram or BPE model that marks the starts of words.")

    def of_kind(*wanted: int) -> dict[str, int]:
        return {piece.piece: id for id, piece in enumerate(proto.pieces) if piece.type in wanted}

    ordinary, user_defined = of_kind(kinds.NORMAL), of_kind(kinds.USER_DEFINED)
    specials = of_kind(kinds.CONTROL, kinds.UNKNOWN, kinds.UNUSED)
    unknown = next(iter(of_kind(kinds.UNKNOWN)))
    crosses_words = any(re.search("[^▁]▁", token) for token in (*ordinary, *user_defined))
    pre_tokenizers = [] if crosses_words else [SPLIT_BEFORE_SPACES]
    if user_defined:
        pre_tokenizers.append(split(any_of(user_defined), "Isolated"))

    if trainer.model_type == trainer.BPE:
        # Of tied runs of spaces, as in Llama 2, SentencePiece grows the leftmost. So the longer go first.
        best_first = sorted(ordinary, key=lambda token: (-proto.pieces[ordinary[token]].score, -len(token)))
        model = bpe_model(
            unknown,
            vocab={piece.piece: id for id, piece in enumerate(proto.pieces)},
            merges=every_merge(best_first),
            fuse_unk=True,
            byte_fallback=trainer.byte_fallback,
            ignore_merges=bool(user_defined),  # no merge reaches those
        )
    else:
        vocab = [[piece.piece, piece.score] for piece in proto.pieces]
        model = {
            "type": "Unigram",
            "unk_id": specials[unknown],
            "vocab": vocab,
            "byte_fallback": trainer.byte_fallback,
        }
        pre_tokenizers.append(_cut_names([*specials], trainer.byte_fallback))

    dummy_prefix = proto.normalizer_spec.add_dummy_prefix
    decoder = [replace("▁", " ", kind="String"), {"type": "ByteFallback"}, FUSE]
    decoder += [replace(r"\A ", "")] if dummy_prefix else []
    spec = new_spec(
        model, normalizer=_normalizers(proto.normalizer_spec), pre_tokenizer=pre_tokenizers, decoder=decoder
    )
    spec["added_tokens"] = [added_token(token, id) for token, id in specials.items()]
    roles = {"bos_token": trainer.bos_piece, "eos_token": trainer.eos_piece, "pad_token": trainer.pad_piece}
    config = {key: token for key, token in roles.items() if token in specials}
    rules = {rule: getattr(trainer, rule) for rule in _RULES.split()}
    config["token_rules"] = rules | {"max_token_length": trainer.max_sentencepiece_length}
    spec = engine.with_defaults(spec)
    if trainer.model_type == trainer.BPE:
        _refuse_ties({token: proto.pieces[id].score for token, id in ordinary.items()}, spec, data, name)
    return spec, config | {"unk_token": unknown, "split_special_tokens": True}


def _refuse_ties(scores: dict[str, float], spec: Spec, data: bytes, name: str) -> None:
    """Of two merges with one score, SentencePiece takes the leftmost. A list of merges cannot say that."""
    from sentencepiece import SentencePieceProcessor

    merged = {token: score for token, score in scores.items() if len(token) > 1}
    uses = Counter(merged.values())
    tied = [token for token, score in merged.items() if uses[score] > 1]
    by_first_letter = defaultdict(list)
    for token in tied:
        by_first_letter[token[0]].append(token)
    overlaps = (left + right[1:] for left in tied for right in by_first_letter[left[-1]][:20])
    texts = [text.replace("▁", " ") for text in islice(overlaps, _MOST_TIES_TO_TRY)]
    if not texts:
        return
    ours = engine.Engine(spec, split_special_tokens=True).encode_all(texts)
    cuts = zip(texts, ours, SentencePieceProcessor(model_proto=data).encode(texts), strict=True)
    if example := next((text for text, mine, theirs in cuts if mine != theirs), None):
        raise VocabMoveError(
            f"{name} has {len(tied):,} pieces whose scores tie, as appended pieces do. Where they overlap, "
            f"as in {example!r}, no list of merges gives SentencePiece's ids. Give them distinct scores, "
            "or load the model's folder, for the ids that transformers gives."
        )


def _normalizers(rules: Any) -> list[Spec]:
    found = list(charsmap_steps(rules.precompiled_charsmap)) if rules.precompiled_charsmap else []
    if rules.remove_extra_whitespaces:
        found += [replace(" {2,}", " "), replace(r"\A | \z", "")]
    if rules.add_dummy_prefix:
        found.append({"type": "Prepend", "prepend": "▁"})
    if rules.add_dummy_prefix and rules.remove_extra_whitespaces:
        found.append(replace(r"\A▁\z", ""))  # JavaScript prepends even to a blank that was just removed
    return [*found, replace(" ", "▁", kind="String")]


def _cut_names(specials: list[str], byte_fallback: bool) -> Spec:
    """Our engine's Unigram would match `</s>` or `<0x41>` in a text. A cut before the `>` prevents that."""
    heads = [re.escape(name[:-1]) for name in specials] + ["<0x[0-9A-F]{2}"] * byte_fallback
    tails = re.escape("".join(sorted({name[-1] for name in specials} | {">"})))
    return split(f"[{tails}](?<={'|'.join(f'{head}.' for head in heads)})", "MergedWithNext")
