"""The programs that move_speed.ipynb times, each in a process of its own."""

import json
import time


def vocabmove_model(model, tokenizer, output):
    from vocabmove import models

    models.move_model(model, tokenizer, output, method="mean")


def baseline_model(model, tokenizer, output):
    """Load, loop over the tokens, resize, save. It remaps no stored id and checks nothing."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    old, new = AutoTokenizer.from_pretrained(model), AutoTokenizer.from_pretrained(tokenizer)
    loaded = AutoModelForCausalLM.from_pretrained(model)
    rows = loop_over_tokens(old, new, loaded.get_input_embeddings().weight.detach())
    loaded.resize_token_embeddings(len(new))
    loaded.get_input_embeddings().weight.data.copy_(rows)
    loaded.save_pretrained(output)
    new.save_pretrained(output)


def loop_over_tokens(old, new, table):
    """Copy the row of a token that both spell alike. Otherwise decode it, encode that, and take the mean."""
    old_ids, mean = old.get_vocab(), table.mean(dim=0)
    rows = table.new_empty(len(new), table.shape[1])
    for token, id in new.get_vocab().items():
        if token in old_ids:
            rows[id] = table[old_ids[token]]
        else:
            pieces = old.encode(new.convert_tokens_to_string([token]), add_special_tokens=False)
            rows[id] = table[pieces].mean(dim=0) if pieces else mean
    return rows


def vocabmove_table(model, tokenizer):
    import vocabmove as vm
    from vocabmove.models.checkpoint.read import open_checkpoint

    source, new = open_checkpoint(model), vm.load(tokenizer)
    table = source.embeddings().input
    started = time.process_time()
    rows = vm.move(source.vocabulary, new).apply(table)
    return {"table_cpu_s": time.process_time() - started, "rows": len(rows)}


def baseline_table(model, tokenizer):
    from transformers import AutoModel, AutoTokenizer

    old, new = AutoTokenizer.from_pretrained(model), AutoTokenizer.from_pretrained(tokenizer)
    table = AutoModel.from_pretrained(model).get_input_embeddings().weight.detach().clone()
    started = time.process_time()
    rows = loop_over_tokens(old, new, table)
    return {"table_cpu_s": time.process_time() - started, "rows": len(rows)}


def synthetic_llama(folder, vocabulary, layers, width=2048):
    """A random Llama in bfloat16, with a shard for each layer. Returns its size in bytes."""
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import save_file

    def random(*shape):
        return (np.random.default_rng(0).standard_normal(shape, np.float32) / 50).astype(ml_dtypes.bfloat16)

    vocabulary.save(folder)
    square, wide, norm = random(width, width), random(4 * width, width), random(width)
    layer = {f"self_attn.{name}_proj": square for name in "qkvo"}
    layer |= {"mlp.gate_proj": wide, "mlp.up_proj": wide, "mlp.down_proj": wide.reshape(width, -1)}
    layer |= {"input_layernorm": norm, "post_attention_layernorm": norm}
    shards = [{"model.embed_tokens.weight": random(len(vocabulary), width), "model.norm.weight": norm}]
    shards += [{f"model.layers.{at}.{name}.weight": layer[name] for name in layer} for at in range(layers)]
    places = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(shard, folder / file, metadata={"format": "pt"})
        places |= dict.fromkeys(shard, file)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "dtype": "bfloat16",
        "vocab_size": len(vocabulary),
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))
