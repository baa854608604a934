"""What is known of each model type, where neither its config nor its tensors say so.

To support a new type, give it a line in `ARCHITECTURES`. The tests move a tiny model of each type that has a
`kind`, and compare its outputs with the original's.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Architecture:
    """The defaults are those of a type that nothing is known of."""

    # Its usual language-modelling task. Only a tested type has one.
    kind: Literal["causal", "masked", "seq2seq"] | None = None
    # The module that holds its LM head once that is untied. None where the head must stay tied.
    untied_head: str | None = None
    # It counts positions from its padding id. Either the position embeddings can shift with that id, or
    # the id has to stay.
    padding_id: Literal["shifts positions", "fixed"] | None = None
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
    "cohere gemma gemma2 gemma3_text": Architecture("causal"),
    "bert deberta-v2": _BERT,
    "albert": Architecture("masked", "predictions.decoder"),
    "distilbert": Architecture("masked", "vocab_projector"),
    "electra": Architecture("masked", "generator_lm_head"),
    "modernbert": Architecture("masked", "decoder"),
    "camembert roberta xlm-roberta": _ROBERTA,
    "mpnet": Architecture("masked", "lm_head.decoder", padding_id="fixed"),  # at 1, in its code
    # T5 reads the tie as a scale on its logits, and BART would untie its encoder and decoder too.
    "bart mt5 t5": Architecture("seq2seq"),
    # Shifting the positions of these is not known to be safe.
    "data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm": Architecture(padding_id="fixed"),
    "roberta-prelayernorm trocr xglm xlm-roberta-xl xmod": Architecture(padding_id="fixed"),
    "clip_text_model": Architecture(unmovable="it finds the end of a text by the largest id"),
    "fsmt": Architecture(unmovable="it has two vocabularies"),
    "jev": Architecture(unmovable="it keeps further weights in files of its own"),
    "marian": Architecture(unmovable="it has two tokenizers"),
    "m2m_100 mbart nllb-moe plbart": Architecture(unmovable="its tokenizer class adds a language code"),
    "whisper": Architecture(unmovable="it reads timestamps and languages from ranges of ids"),
}
ARCHITECTURES = {name: found for names, found in _TYPES.items() for name in names.split()}

# What a checkpoint was saved for, by the name of its class.
_KINDS = {
    "classification": r"Classification$|QuestionAnswering|MultipleChoice$",
    "causal": r"ForCausalLM$|LMHeadModel$|DoubleHeadsModel$",
    "masked": r"ForMaskedLM$|(?<!Electra)ForPreTraining$",
    "seq2seq": r"ForConditionalGeneration$|T5WithLMHeadModel$",
}
PREDICTS_TOKENS = ("causal", "masked", "seq2seq")


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    return ARCHITECTURES.get(config.get("model_type", ""), Architecture())


def kind_of(config: Mapping[str, Any], *, is_sentence: bool) -> str:
    """One of classification, causal, masked, seq2seq, sentence and encoder."""
    classes = config.get("architectures") or []
    found = [kind for kind, pattern in _KINDS.items() if any(re.search(pattern, name) for name in classes)]
    if is_sentence and found != ["classification"]:
        return "sentence"
    if not classes and architecture_of(config).kind == "causal":
        return "causal"
    return found[0] if found else "encoder"
