"""What is known of each model type, where neither its config nor its tensors say so.

To support a new type, give it a line in `ARCHITECTURES`. The tests move a tiny model of each type that has a
`kind`, and compare its outputs with the original's.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from vocabmove.models.checkpoint.parts import Config, is_wrapper, text_part


@dataclass(frozen=True)
class Architecture:
    """The defaults are those of a type that nothing is known of."""

    # Its usual language-modelling task. Only a tested type has one.
    kind: Literal["causal", "masked", "seq2seq", "speech"] | None = None
    # The module that holds its LM head once that is untied. None where the head must stay tied.
    untied_head: str | None = None
    # It counts positions from its padding id. Either the position embeddings can shift with that id, or
    # the id has to stay.
    padding_id: Literal["shifts positions", "fixed"] | None = None
    # The part of the config, and the setting in it, that has the first of the ids which must stay last.
    last_ids_from: tuple[str | None, str] | None = None
    # Its tokenizer's class adds a language code or reads timestamps, so no other class will do.
    needs_tokenizer_class: bool = False
    # By how many rows its embedding matrix is taller than its vocab_size and its head.
    extra_rows: int = 0
    # Why its vocabulary cannot be changed.
    unmovable: str | None = None

    @property
    def is_tested(self) -> bool:
        return self.kind is not None


_CAUSAL = Architecture("causal", "lm_head")
_BERT = Architecture("masked", "cls.predictions.decoder")
_ROBERTA = Architecture("masked", "lm_head.decoder", padding_id="shifts positions")
_TYPES = {
    "bloom codegen falcon gpt2 gpt_bigcode gpt_neo gptj granite llama mistral mixtral": _CAUSAL,
    "olmo olmo2 opt phi phi3 qwen2 qwen3 smollm3 stablelm starcoder2": _CAUSAL,
    "gpt_neox": Architecture("causal", "embed_out"),
    # vLLM or llama.cpp reads their head from the embedding matrix, whatever the config says.
    "cohere gemma gemma2 gemma3_text gemma3n_text gemma4_text": Architecture("causal"),
    # Wrappers. A tied head stays tied.
    "gemma3 gemma4 idefics3 llama4 llava mistral3 qwen2_5_vl qwen3_5 qwen3_vl smolvlm": Architecture(
        "causal"
    ),
    "gemma3n": Architecture("causal", last_ids_from=("vision_config", "vocab_offset")),
    "mllama": Architecture("causal", extra_rows=8),
    "whisper": Architecture("speech", last_ids_from=(None, "eos_token_id"), needs_tokenizer_class=True),
    "bert deberta-v2": _BERT,
    "albert": Architecture("masked", "predictions.decoder"),
    "distilbert": Architecture("masked", "vocab_projector"),
    "electra": Architecture("masked", "generator_lm_head"),
    "modernbert": Architecture("masked", "decoder"),
    "camembert roberta xlm-roberta": _ROBERTA,
    "mpnet": Architecture("masked", "lm_head.decoder", padding_id="fixed"),  # at 1, in its code
    # T5 reads the tie as a scale on its logits, and BART would untie its encoder and decoder too.
    "bart mt5 t5": Architecture("seq2seq"),
    "mbart": Architecture("seq2seq", needs_tokenizer_class=True),
    "m2m_100": Architecture("seq2seq", padding_id="fixed", needs_tokenizer_class=True),  # and NLLB
    "nllb-moe": Architecture(padding_id="fixed", needs_tokenizer_class=True),
    # Shifting the positions of these is not known to be safe.
    "data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm": Architecture(padding_id="fixed"),
    "roberta-prelayernorm trocr xglm xlm-roberta-xl xmod": Architecture(padding_id="fixed"),
    "kosmos-2 kosmos-2.5 speech_to_text": Architecture(padding_id="fixed"),
    "chameleon emu3": Architecture(unmovable="it writes pictures as ranges of its tokens"),
    "clip_text_model": Architecture(unmovable="it finds the end of a text by the largest id"),
    "fsmt": Architecture(unmovable="it has two vocabularies"),
    "jev": Architecture(unmovable="it keeps further weights in files of its own"),
    "marian": Architecture(unmovable="it has two tokenizers, one for each language"),
    "shieldgemma2": Architecture(unmovable="its code has the ids of its two answers"),
    "plbart": Architecture(unmovable="its tokenizer class numbers its tokens by rules of its own"),
    "seamless_m4t seamless_m4t_v2": Architecture(unmovable="it spells its tokens again to speak them"),
}
ARCHITECTURES = {name: found for names, found in _TYPES.items() for name in names.split()}

# What a checkpoint was saved for, by the name of its class.
_KINDS = {
    "classification": r"Classification$|QuestionAnswering|MultipleChoice$",
    "causal": r"ForCausalLM$|LMHeadModel$|DoubleHeadsModel$",
    "masked": r"ForMaskedLM$|(?<!Electra)ForPreTraining$",
    "seq2seq": r"ForConditionalGeneration$|T5WithLMHeadModel$",
}
PREDICTS_TOKENS = ("causal", "masked", "seq2seq", "speech")
GENERATES = ("causal", "seq2seq", "speech")


def architecture_of(config: Config) -> Architecture:
    """A wrapper has the limits of its text model too."""
    own, text = (
        ARCHITECTURES.get(part.get("model_type", ""), Architecture()) for part in (config, text_part(config))
    )
    return replace(
        own, padding_id=own.padding_id or text.padding_id, unmovable=own.unmovable or text.unmovable
    )


def kind_of(config: Config, *, is_sentence: bool) -> str:
    """One of classification, causal, masked, seq2seq, speech, sentence and encoder."""
    classes, usual = config.get("architectures") or [], architecture_of(config).kind
    found = [kind for kind, pattern in _KINDS.items() if any(re.search(pattern, name) for name in classes)]
    if is_sentence and found != ["classification"]:
        return "sentence"
    if (not classes and usual == "causal") or (usual == "speech" and {*found} & {*GENERATES}):
        return usual
    has_encoder = any(part.get("is_encoder_decoder") for part in (config, text_part(config)))
    if found == ["seq2seq"] and is_wrapper(config) and not has_encoder:
        return "causal"
    return found[0] if found else "encoder"
