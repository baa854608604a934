"""Which tensors have a vocabulary axis. Names decide, since a layer can be as wide as a vocabulary."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError
from vocabmove.models.checkpoint.architecture import Architecture, architecture_of
from vocabmove.models.checkpoint.parts import Config, setting, text_key, text_part
from vocabmove.models.checkpoint.weights import FLOATS, Stored, same_values

INPUT = re.compile(
    r"(^|\.)(wte|embed_tokens|embed_in|word_embeddings?|tok_embeddings|tokens_embed|shared|embeddings"
    r"|llm\.embed)\.weight$"
)
PER_LAYER = re.compile(r"(^|\.)embed_tokens_per_layer\.weight$")
OTHER_MATRIX = re.compile(r"(^|\.)(embed_tokens|word_embeddings|wte)\w*\.weight$(?<!layernorm\.weight)")
# Rows that are found by a hash of the ids, or by how far an id lies beyond the main matrix.
BY_ID = re.compile(r"\.(ngram_embedding|engram|\w*hash_tok_embedding|additional_embedding)\.")
_HEAD = (
    "(lm_head|embed_out|vocab_projector|generator_lm_head|output_projection|decoder|proj_out|unembed|^output)"
)
OUTPUT = re.compile(rf"(^|\.){_HEAD}\.weight$")
BIAS = re.compile(rf"(^|\.)({_HEAD}\.bias|predictions\.bias|final_logits_bias)$")
# Parts of a model's body, which may be as wide as the vocabulary is long.
BODY = re.compile(
    r"(^|\.)(h|layers?|blocks?|albert_layers)\.\d+\.(?!.*(embed|vocab|head\.))|"
    r"position|wpe|rel_emb|relative_att|token_type|[Nn]orm|ln_f|pooler|dense|transform\.|classifier|score|"
    r"qa_outputs|project(_in|_out)?\.|mapping_in"
)
_PACKED = re.compile(r"qweight|scales|weight_(packed|scale\w*)")
# A wrapper's other models, and the packed weights of a quantised layer. No config gives their widths.
ANY_WIDTH = re.compile(
    r"^(?!.*(language_model|text_model|head|vocab|token|ctc)).*(vision|visual|audio|image|projector|connector)"
    r"|\.\d+\..*(qweight|qzeros|g_idx|absmax|quant_map|_blocks|_packed|scales?(_inv)?|quant_state\.\w+)$"
)


@dataclass(frozen=True)
class Layout:
    """The names under which each tensor is stored. It can have several, and the first is the one read."""

    height: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # empty where the head is tied, or there is none
    biases: tuple[str, ...]
    tied_copies: tuple[str, ...]  # head weights that repeat the embedding matrix
    untied_head: str | None  # the module that would hold an untied head, where that is known to load
    per_layer: str | None  # a second embedding matrix, with an input for each layer

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs + self.outputs + self.biases + self.tied_copies


def find_layout(tensors: Mapping[str, Stored], config: Config, kind: str) -> Layout:
    architecture, height = architecture_of(config), setting(config, text_key(config), "vocab_size")
    if not isinstance(height, int):
        raise _unidentified("config.json has no vocab_size, at its top or in a text_config")
    input_height = height + architecture.extra_rows
    _require_floats(tensors)

    def named(pattern: re.Pattern[str], rows: int = height) -> list[str]:
        return [name for name, tensor in tensors.items() if pattern.search(name) and rows in tensor.shape]

    # T5 and BART repeat `shared` under other names. An untied BERT reads the decoder's own bias.
    inputs = sorted(named(INPUT, input_height), key=len)
    outputs = named(OUTPUT)
    biases = sorted(named(BIAS), key=lambda name: "decoder" not in name)
    if not inputs:
        raise _unidentified(
            f"no tensor with a known name for an embedding matrix has vocab_size={height} rows"
        )
    per_layer = [name for name in tensors if PER_LAYER.search(name)][:1]
    _require_shapes(tensors, inputs, [], input_height)
    _require_shapes(tensors, outputs, biases, height)
    _require_no_others(tensors, {*inputs, *outputs, *biases, *per_layer}, config, height)
    if len(outputs) > 1 or not _repeats(tensors, inputs):
        raise _unidentified(f"it has several different embedding matrices ({', '.join(inputs + outputs)})")
    if len({name.replace("decoder.", "") for name in biases}) > 1:
        raise _unidentified(f"it has several output biases ({', '.join(biases)})")

    # transformers ties a stored head only if it equals the embedding matrix.
    tied = bool(outputs) and not says_untied(config)
    tied = tied and _repeats(tensors, [inputs[0], *outputs])
    return Layout(
        height,
        tuple(inputs),
        () if tied else tuple(outputs),
        tuple(biases),
        tuple(outputs) if tied else (),
        _untied_head(architecture, kind, biases),
        next(iter(per_layer), None),
    )


def text_name(name: str) -> str:
    """A tensor's or a module's name in the text model alone. A wrapper's differ between files and memory."""
    return re.sub(r"^(\w+\.)?(language_model|text_model|llm)\.(model\.)?", "model.", name)


def says_untied(config: Config) -> bool:
    return {part.get("tie_word_embeddings") for part in (config, text_part(config))} - {None} == {False}


def _require_floats(tensors: Mapping[str, Stored]) -> None:
    """The layers may be quantised, since they are only copied."""
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        is_matrix = any(pattern.search(f"{module}.weight") for pattern in (INPUT, OUTPUT, PER_LAYER))
        is_packed = tensor.dtype not in FLOATS if part == "weight" else _PACKED.fullmatch(part)
        if is_matrix and is_packed and not re.search(r"\.\d+\.", name) and not ANY_WIDTH.search(name):
            raise VocabMoveError(
                f"The embeddings or the LM head are quantised: {name} is stored as {tensor.dtype}. "
                "Move the unquantised model, then quantise the result."
            )


def _untied_head(architecture: Architecture, kind: str, biases: list[str]) -> str | None:
    head = architecture.untied_head if kind == architecture.kind else None
    if head is None or kind == "causal":
        return head
    # A masked model's head always has a bias, which shows whether its modules have their usual names.
    return head if {f"{head}.bias", f"{head.removesuffix('.decoder')}.bias"} & set(biases) else None


def _require_shapes(
    tensors: Mapping[str, Stored], matrices: list[str], biases: list[str], height: int
) -> None:
    for name in matrices + biases:
        tensor = tensors[name]
        is_matrix = len(tensor.shape) == 2 and tensor.shape[0] == height
        if not (is_matrix if name in matrices else tensor.shape in ((height,), (1, height))):
            raise _unidentified(f"{name} has the unexpected shape {tensor.shape}")


def _require_no_others(tensors: Mapping[str, Stored], known: set[str], config: Config, height: int) -> None:
    """Refuse a tensor that is as long as the vocabulary, unless it is a layer of that width."""
    stated = list(_sizes(config))
    sizes = {size for key, size in stated if not re.search("vocab|token", key)}
    sizes |= {width // heads for width in sizes for heads in sizes if heads > 0 and width % heads == 0}
    is_a_width = any(height == size * factor for size in sizes for factor in sizes | {1, 2, 3, 4})
    other_heights = {size for key, size in stated if key.startswith("vocab_size_")}
    other_heights -= {height, *sizes}
    for name, tensor in tensors.items():
        if BY_ID.search(name):
            raise _unidentified(f"{name} is read by arithmetic on the ids, which a move changes")
        is_packed = tensor.dtype not in FLOATS and name.endswith(".weight")
        is_a_layer = ANY_WIDTH.search(name) or ((is_a_width or is_packed) and BODY.search(name))
        if name not in known and height in tensor.shape and not is_a_layer:
            raise _unidentified(f"{name} has the shape {tensor.shape}, so it may hold one entry a token")
        if name not in known and (OTHER_MATRIX.search(name) or other_heights & set(tensor.shape[:1])):
            raise _unidentified(f"{name} is a second embedding matrix, of the shape {tensor.shape}")


def _sizes(config: Config) -> Iterator[tuple[str, int]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _sizes(value)
        elif type(value) is int:
            yield key, value


def _repeats(tensors: Mapping[str, Stored], names: list[str]) -> bool:
    return all(same_values(tensors[names[0]].read(), tensors[name].read()) for name in names[1:])


def _unidentified(reason: str) -> VocabMoveError:
    return VocabMoveError(
        f"Cannot identify this model's vocabulary tensors: {reason}. Use a model whose layout is listed in "
        "docs/move-a-model.md, or load it yourself and build each embedding matrix with "
        "vm.move(old, new).apply(matrix)."
    )
