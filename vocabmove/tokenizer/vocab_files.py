"""The older formats: GPT-2's `vocab.json` with `merges.txt`, and BERT's `vocab.txt`."""

from pathlib import Path

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import name_bytes
from vocabmove.tokenizer.files import read_lines
from vocabmove.tokenizer.pipelines import BLANKS, new_spec, wordpiece_model
from vocabmove.tokenizer.settings import USUAL_SPECIALS
from vocabmove.tokenizer.spec import Spec, added_token, markers_of, with_steps


def bpe_spec(vocab: dict[str, int], path: Path) -> Spec:
    merges_path = path.with_name(path.name.removesuffix("vocab.json") + "merges.txt")
    if not merges_path.is_file():
        merges_path = path.with_name("merges.txt")
    if not merges_path.is_file():
        raise VocabMoveError(f"{path} lists tokens, but needs its merges.txt beside it.")
    merges = []
    for number, line in enumerate(read_lines(merges_path), 1):
        pair = [part for part in line.split(" ") if part]
        if not pair or (number == 1 and line.startswith("#version")):
            continue
        if len(pair) != 2 or not all(token in vocab for token in (*pair, "".join(pair))):
            raise VocabMoveError(
                f"{merges_path}, line {number}: {line!r} is not a merge of two known tokens."
            )
        merges.append(pair)

    end = markers_of(BLANKS["bpe"]).end
    if name_bytes(b" ") not in vocab or name_bytes(b" ") + end in vocab:
        raise VocabMoveError(
            f"{path} is not a byte-level vocabulary like GPT-2's, and these files do not say how it splits "
            "text. Load its tokenizer.json, or pass the tokenizer object."
        )
    spec = BLANKS["byte-bpe"]
    spec = spec | {
        "model": spec["model"] | {"vocab": vocab, "merges": merges},
        "added_tokens": _specials(vocab),
    }
    if {"<s>", "</s>", "<mask>"} <= vocab.keys():
        ends = {"sep": ["</s>", vocab["</s>"]], "cls": ["<s>", vocab["<s>"]]}
        options = {"trim_offsets": True, "add_prefix_space": False}
        spec = with_steps(spec, post_processor=[{"type": "RobertaProcessing", **ends, **options}])
    return spec


def wordpiece_spec(path: Path) -> Spec:
    vocab: dict[str, int] = {}
    for id, line in enumerate(read_lines(path)):
        token = line.rstrip(" \t")
        if not token or token in vocab:
            fault = f"repeats {token!r}" if token else "is blank"
            raise VocabMoveError(
                f"{path}, line {id + 1} {fault}. A token's id is its line, so that is ambiguous."
            )
        vocab[token] = id
    unknown = next((name for name in ("[UNK]", "<unk>") if name in vocab), None)
    if unknown is None:
        raise VocabMoveError(
            f"{path} has no [UNK] line, so it is not a WordPiece vocab.txt. For a plain list of tokens, use "
            "from_tokens. For text to learn from, use fit(read_corpus(path))."
        )
    # The file does not say whether text is lowercased. A config beside it overrules this guess.
    lowercase = not any(token != token.lower() for token in vocab if token.isalpha() and token.isascii())
    options = {
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": None,
        "lowercase": lowercase,
    }
    ends = {role: [name, vocab[name]] for role, name in (("sep", "[SEP]"), ("cls", "[CLS]")) if name in vocab}
    spec = new_spec(
        wordpiece_model(unknown) | {"vocab": vocab},
        normalizer=[{"type": "BertNormalizer", **options}],
        pre_tokenizer=[{"type": "BertPreTokenizer"}],
        post_processor=[{"type": "BertProcessing", **ends}] if len(ends) == 2 else [],
        decoder=[{"type": "WordPiece", "prefix": "##", "cleanup": True}],
    )
    return spec | {"added_tokens": _specials(vocab)}


def _specials(vocab: dict[str, int]) -> list[Spec]:
    return [
        added_token(name, vocab[name])
        for name in sorted(USUAL_SPECIALS & vocab.keys(), key=vocab.__getitem__)
    ]
