"""The round-trip check: whether AutoTokenizer reads tokenizer files as the vocabulary that wrote them."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tokenizers import Tokenizer

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer import auto
from vocabmove.tokenizer.backend import Backend
from vocabmove.tokenizer.hub import without_library_warnings
from vocabmove.tokenizer.settings import ROLE_KEYS
from vocabmove.tokenizer.spec import Spec, markers_of, steps, tokens_of, unknown_of

_STAGES = ("normalizer", "pre_tokenizer", "decoder")
_PROBES = (
    "The quick fox didn't jump; it's (self): [x]_y!",
    "12 or 3456,  7.89\n\n    if x:\n\treturn  y",
    "Déjà vu: Привет, مرحبا, नमस्ते, 世界, これはペンです 🙂",
)


def first_difference(files: Mapping[str, str], expected: Backend, *, pipeline_may_differ: bool) -> str | None:
    """What AutoTokenizer gets wrong in a folder of these files, or None.

    A few texts cannot show that all are tokenized alike, so the pipelines are compared too. With
    `pipeline_may_differ`, it is enough that they pre-tokenize the probes alike.
    """
    with tempfile.TemporaryDirectory(prefix="vocabmove-") as folder:
        for name, text in files.items():
            Path(folder, name).write_bytes(text.encode())
        try:
            tokenizer = auto.auto_tokenizer(Path(folder))
        except VocabMoveError as error:
            return str(error)
    if not hasattr(tokenizer, "backend_tokenizer"):
        return f"{type(tokenizer).__name__} does not read tokenizer.json"

    built, written = auto.spec_of(tokenizer), json.loads(files["tokenizer.json"])
    pipeline = _pre_tokenized if pipeline_may_differ else pipeline_of
    aspects = {
        "other tokens": tokens_of,
        "another pipeline": pipeline,
        "another post-processor": _post_processed,
    }
    for aspect, read in aspects.items():
        if read(built) != read(written):
            return f"it reads back with {aspect}"
    if any(getattr(tokenizer, key) != expected.settings.get(key) for key in ROLE_KEYS):
        return "it reads back with other special tokens"
    probes = probes_for(expected.spec)
    with without_library_warnings():  # that a probe is longer than the model's limit
        if expected.engine.encode_all(probes) != tokenizer(probes, add_special_tokens=False).input_ids:
            return "it reads back with other ids"
    return None


def probes_for(spec: Spec) -> list[str]:
    """Texts in several scripts, and two made of the vocabulary's own words."""
    words = [token for token in tokens_of(spec) if token.isalpha()]
    sample = words[:: max(len(words) // 40, 1)]
    return [*_PROBES, " ".join(sample), "".join(sample[:12])]


def pipeline_of(spec: Spec) -> Spec:
    """All that decides how a text is tokenized and decoded, bar the tokens, without what has no effect."""
    stated = json.loads(_without_tokens(spec, *_STAGES).to_str())
    found = {stage: steps(stated, stage) for stage in _STAGES}
    found["pre_tokenizer"] = [
        step | {"trim_offsets": None}
        for step in found["pre_tokenizer"]
        if not (step.get("pattern") == {"String": " "} and markers_of(spec).space == "▁")  # finds no space
    ]
    found["decoder"] = [{} if step["type"] == "ByteLevel" else step for step in found["decoder"]]
    return found | {"model": _model_options(spec)}


def _model_options(spec: Spec) -> Spec:
    model, ignored = spec["model"], ("vocab", "merges", "unk_id", "unk_token", "fuse_unk")
    options = {key: value for key, value in model.items() if value and key not in ignored}
    return options | {"unknown": None if model["type"] == "BPE" else unknown_of(spec)}


def _pre_tokenized(spec: Spec) -> list[object]:
    tokenizer = _without_tokens(spec, *_STAGES)
    texts = list(map(tokenizer.normalizer.normalize_str, _PROBES) if tokenizer.normalizer else _PROBES)
    if tokenizer.pre_tokenizer:
        texts = [word for text in texts for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
    return [texts, _model_options(spec)]


def _post_processed(spec: Spec) -> list[object]:
    """The ids and segments of a text of one token, and of a pair of such texts."""
    tokenizer = _without_tokens(spec, "post_processor")
    encodings = tokenizer.encode("a"), tokenizer.encode("a", "a")
    return [(found.ids, found.special_tokens_mask, found.type_ids) for found in encodings]


def _without_tokens(spec: Spec, *stages: str) -> Tokenizer:
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    return Tokenizer.from_str(json.dumps({"model": model} | {stage: spec.get(stage) for stage in stages}))
