"""What transformers does with each model type, where neither its config nor its tensors say so."""


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


# The tests move a tiny model of each of these types and compare its outputs with the original's.
CAUSAL = _types(
    "bloom codegen cohere falcon gemma gemma2 gemma3_text gpt2 gpt_bigcode gpt_neo gpt_neox gptj granite "
    "llama mistral mixtral olmo olmo2 opt phi phi3 qwen2 qwen3 smollm3 stablelm starcoder2"
)
MASKED = _types("albert bert camembert deberta-v2 distilbert electra modernbert mpnet roberta xlm-roberta")
ENCODER_DECODER = _types("bart mt5 t5")
TESTED = CAUSAL | MASKED | ENCODER_DECODER

# vLLM or llama.cpp reads the head of these from the embedding matrix, whatever the config says.
ALWAYS_TIED = _types("cohere gemma gemma2 gemma3_text")

# These count positions from the padding id. A learned table of positions can follow that id...
POSITIONS_FOLLOW_PADDING = _types("camembert roberta xlm-roberta")
# ...and here the id has to stay: MPNet's code fixes it at 1, and the rest are not known to be safe.
PADDING_STAYS = _types(
    "data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm mpnet "
    "roberta-prelayernorm xglm xlm-roberta-xl xmod"
)

# Their code gives meaning to the order of ids, or their tokenizer class does more than tokenize.
UNMOVABLE = {
    "clip_text_model": "it finds the end of a text by the largest id",
    "fsmt": "it has two vocabularies",
    "marian": "it has two tokenizers",
    "mbart": "its tokenizer class frames each text with a language code",
    "m2m_100": "its tokenizer class frames each text with a language code",
    "nllb-moe": "its tokenizer class frames each text with a language code",
    "plbart": "its tokenizer class frames each text with a language code",
    "whisper": "it reads timestamps and languages from ranges of ids",
}
