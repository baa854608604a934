"""What the tokenizer classes of transformers do, so that a known family is read and written without them.

A class takes only the tokens, merges and added tokens from tokenizer.json, and builds the rest itself.
The tests hold this table to transformers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vocabmove.tokenizer import engine
from vocabmove.tokenizer.pipelines import BYTE_LEVEL, FUSE, replace, split
from vocabmove.tokenizer.spec import Spec, markers_of, steps, with_steps

Options = Mapping[str, Any]
Stages = dict[str, list[Spec]]

GENERIC_CLASS = "PreTrainedTokenizerFast"  # reads tokenizer.json as it is
_GENERIC_NAMES = ("PreTrainedTokenizer", "TokenizersBackend", "BloomTokenizer")
_STAGES = ("normalizer", "pre_tokenizer", "decoder")
_NFC = {"type": "NFC"}
_QWEN2_WORDS = split(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    "Isolated",
)
_PIECE_DECODER = [replace("▁", " ", kind="String"), {"type": "ByteFallback"}, FUSE]


@dataclass(frozen=True)
class Rules:
    """One class, as transformers 5 has it."""

    model: Spec  # the type of its model, and the options that it turns on
    roles: Mapping[str, str]  # the special tokens that it assumes
    stages: Callable[[Options], Stages] | None = None  # None where they are not modelled
    frame: tuple[str, str] | None = None  # if it frames texts itself: the roles round one, and round a pair
    segments: bool = False
    pads_left: bool = False


def _byte_level(normalizer: list[Spec], *splitters: Spec, regex: bool = True) -> Callable[[Options], Stages]:
    def stages(options: Options) -> Stages:
        last = BYTE_LEVEL | {"add_prefix_space": bool(options.get("add_prefix_space")), "use_regex": regex}
        return {"normalizer": normalizer, "pre_tokenizer": [*splitters, last], "decoder": [BYTE_LEVEL]}

    return stages


def _bert(options: Options) -> Stages:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": bool(options.get("tokenize_chinese_chars", True)),
        "strip_accents": options.get("strip_accents"),
        "lowercase": bool(options.get("do_lower_case", True)),
    }
    return {
        "normalizer": [normalizer],
        "pre_tokenizer": [{"type": "BertPreTokenizer"}],
        "decoder": [{"type": "WordPiece", "prefix": "##", "cleanup": True}],
    }


def _metaspace(scheme: str, *, splits: bool) -> Spec:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def _llama(options: Options) -> Stages:
    prefixed = options.get("add_prefix_space") is not False
    scheme = ("always" if options.get("legacy") else "first") if prefixed else "never"
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {
        "normalizer": [],
        "pre_tokenizer": [_metaspace(scheme, splits=False)],
        "decoder": [*_PIECE_DECODER, *[strip] * prefixed],
    }


def _gemma(options: Options) -> Stages:
    return {"normalizer": [replace(" ", "▁", kind="String")], "pre_tokenizer": [], "decoder": _PIECE_DECODER}


def _unigram(options: Options) -> Stages:
    """It has no normaliser of its own, and keeps the file's table of characters."""
    spaces = _metaspace("never" if options.get("add_prefix_space") is False else "always", splits=True)
    return {"pre_tokenizer": [{"type": "WhitespaceSplit"}, spaces], "decoder": [spaces]}


_BPE = {"type": "BPE"}
_PIECE_BPE = {"type": "BPE", "byte_fallback": True}
_WORDPIECE = {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
_UNIGRAM = {"type": "Unigram"}
_GPT2_ROLES = dict.fromkeys(["bos", "eos", "unk"], "<|endoftext|>")
_BERT_ROLES = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ROBERTA_ROLES = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>"} | {
    role: f"<{role}>" for role in ("unk", "pad", "mask")
}
_DEBERTA_ROLES = _BERT_ROLES | {"bos": "[CLS]", "eos": "[SEP]"}
_COHERE_ROLES = {role: f"<{role.upper()}>" for role in ("unk", "pad", "cls", "sep")} | {
    "bos": "<BOS_TOKEN>",
    "eos": "<|END_OF_TURN_TOKEN|>",
    "mask": "<MASK_TOKEN>",
}
_BERT_FRAME = ("cls $A sep", "cls $A sep $B:1 sep:1")
_ROBERTA_FRAME = ("cls $A sep", "cls $A sep sep $B sep")
_XLM_FRAME = ("bos $A eos", "bos $A eos eos $B eos")

CLASSES = {
    "GPT2Tokenizer": Rules(_BPE, _GPT2_ROLES, _byte_level([])),
    "GPTNeoXTokenizer": Rules(_BPE, _GPT2_ROLES | {"pad": "<|padding|>"}, _byte_level([_NFC])),
    "Qwen2Tokenizer": Rules(
        _BPE,
        dict.fromkeys(["eos", "unk", "pad"], "<|endoftext|>"),
        _byte_level([_NFC], _QWEN2_WORDS, regex=False),
    ),
    "CohereTokenizer": Rules(
        _BPE,
        _COHERE_ROLES,
        _byte_level([_NFC], {"type": "Digits", "individual_digits": True}),
        pads_left=True,
    ),
    "RobertaTokenizer": Rules(_BPE, _ROBERTA_ROLES, _byte_level([]), _ROBERTA_FRAME),
    "LlamaTokenizer": Rules(
        _PIECE_BPE, {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}, _llama, pads_left=True
    ),
    "GemmaTokenizer": Rules(
        _PIECE_BPE,
        {role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
        _gemma,
        pads_left=True,
    ),
    "BertTokenizer": Rules(_WORDPIECE, _BERT_ROLES, _bert, _BERT_FRAME, segments=True),
    "DistilBertTokenizer": Rules(_WORDPIECE, _BERT_ROLES, _bert, _BERT_FRAME),
    "MPNetTokenizer": Rules(_WORDPIECE, _ROBERTA_ROLES | {"unk": "[UNK]"}, _bert, _ROBERTA_FRAME),
    "T5Tokenizer": Rules(
        _UNIGRAM | {"unk_id": 2},
        {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
        _unigram,
        ("$A eos", "$A eos $B eos"),
    ),
    "XLMRobertaTokenizer": Rules(_UNIGRAM | {"unk_id": 3}, _ROBERTA_ROLES, _unigram, _XLM_FRAME),
    "CamembertTokenizer": Rules(_UNIGRAM, _ROBERTA_ROLES, None, _XLM_FRAME),
    "AlbertTokenizer": Rules(
        _UNIGRAM | {"unk_id": 1}, _DEBERTA_ROLES | {"unk": "<unk>", "pad": "<pad>"}, None, _BERT_FRAME
    ),
    "DebertaV2Tokenizer": Rules(_UNIGRAM, _DEBERTA_ROLES, None, _BERT_FRAME, segments=True),
}
_ALIKE = {"CodeGen": "GPT2", "Bart": "Roberta", "Electra": "Bert", "MT5": "T5"}
CLASSES |= {f"{name}Tokenizer": CLASSES[f"{other}Tokenizer"] for name, other in _ALIKE.items()}

_TYPES = {
    "GPT2Tokenizer": "codegen gpt2 gpt_neo gptj opt phi starcoder2",
    "GPTNeoXTokenizer": "gpt_neox olmo",
    "Qwen2Tokenizer": "qwen2 qwen2_moe qwen3 qwen3_moe",
    "Qwen3_5Tokenizer": "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp",
    "CohereTokenizer": "cohere",
    "RobertaTokenizer": "bart roberta",
    "GemmaTokenizer": "gemma gemma2 gemma3_text",
    "BertTokenizer": "bert distilbert electra",
    "MPNetTokenizer": "mpnet",
    "T5Tokenizer": "mt5 t5",
    "XLMRobertaTokenizer": "xlm-roberta",
    "CamembertTokenizer": "camembert",
    "AlbertTokenizer": "albert",
    "DebertaV2Tokenizer": "deberta-v2",
    GENERIC_CLASS: "gpt_bigcode granite mistral mixtral modernbert olmo2 phi3 stablelm",
}
_CLASS_OF_TYPE = {model_type: name for name, types in _TYPES.items() for model_type in types.split()}
_INSISTENT_TYPES = ("qwen2", *_TYPES["Qwen3_5Tokenizer"].split())


def resolve(stated: str | None, model_type: str | None, spec: Spec, *, auto_map: bool = False) -> str | None:
    """The class that AutoTokenizer picks, or None if neither the config nor the model's type names one."""
    name, usual = stated and stated.removesuffix("Fast"), _CLASS_OF_TYPE.get(model_type or "")
    if not name or (not auto_map and (usual == GENERIC_CLASS or model_type in _INSISTENT_TYPES)):
        return usual
    is_misnamed = name == "LlamaTokenizer" and markers_of(spec).byte_level
    return GENERIC_CLASS if name in _GENERIC_NAMES or is_misnamed else name


def is_generic(name: str) -> bool:
    return name.removesuffix("Fast") in _GENERIC_NAMES


def suits(rules: Rules, spec: Spec) -> bool:
    """Whether the tokens are of the kind that the class was made for."""
    return spec["model"]["type"] == rules.model["type"] and markers_of(spec).byte_level == (
        rules.model == _BPE
    )


def as_built(rules: Rules, options: Options, spec: Spec) -> Spec:
    """The same tokens in the pipeline that the class builds."""
    assert rules.stages is not None
    stages = rules.stages(options)
    stages.setdefault(
        "normalizer", [step for step in steps(spec, "normalizer") if step["type"] == "Precompiled"]
    )
    return engine.with_defaults(with_steps(spec, **stages))


def takes_model(rules: Rules, spec: Spec) -> bool:
    """Whether the class builds its model with the options that the file states."""
    stated = _model_options(spec)
    return stated == {key: value for key, value in rules.model.items() if key != "unk_id"} and (
        rules.model.get("unk_id") in (None, spec["model"].get("unk_id"))
    )


def reads_as_written(rules: Rules, options: Options, spec: Spec) -> bool:
    return (
        rules.stages is not None
        and takes_model(rules, spec)
        and pipeline_of(as_built(rules, options, spec)) == pipeline_of(spec)
    )


def pipeline_of(spec: Spec) -> Spec:
    """All that decides how a text is cut and decoded, bar the tokens, in a form that can be compared."""
    found = {stage: steps(spec, stage) for stage in _STAGES}
    found["pre_tokenizer"] = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in found["pre_tokenizer"]
        if not (
            step.get("pattern") == {"String": " "} and markers_of(spec).space == "▁"
        )  # Gemma's finds none
    ]
    found["decoder"] = [BYTE_LEVEL if step["type"] == "ByteLevel" else step for step in found["decoder"]]
    return found | {"model": _model_options(spec)}


def _model_options(spec: Spec) -> Spec:
    ignored = ("vocab", "merges", "unk_id", "unk_token", "fuse_unk")
    return {key: value for key, value in spec["model"].items() if value and key not in ignored}
