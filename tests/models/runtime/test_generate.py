"""A model writes by its own distribution, whatever its generation settings, until one of its stop tokens."""

import pytest
from tiny_models import load_model, read_json, save_model, write_json

from vocabmove import models
from vocabmove.models.runtime.generate import greedy_ids, sample_ids
from vocabmove.models.runtime.runner import open_runner

pytestmark = pytest.mark.models

SETTINGS = {
    "do_sample": True,
    "temperature": 0.3,
    "repetition_penalty": 3.0,
    "no_repeat_ngram_size": 1,
    "min_p": 0.5,
    "typical_p": 0.2,
    "num_beams": 3,
    "num_return_sequences": 2,
    "min_new_tokens": 10,
    "stop_strings": ["e"],
    "return_dict_in_generate": True,
}


def with_settings(folder, **settings):
    path = folder / "generation_config.json"
    write_json(path, read_json(path) | {"_from_model_config": False} | settings)
    return open_runner(folder)


def test_samples_are_drawn_from_the_softmax(tmp_path):
    import torch

    folder = save_model(tmp_path, "llama", "AutoModelForCausalLM", "gpt", initializer_range=0.3)
    model, tokenizer = load_model(folder, "AutoModelForCausalLM")
    ids = [5, 6]
    torch.manual_seed(7)
    for _ in range(12):
        ids.append(int(model(torch.tensor([ids])).logits[:, -1].softmax(-1).multinomial(1)))
    assert tokenizer.eos_token_id not in ids
    assert sample_ids(with_settings(folder, **SETTINGS), [ids[:2]], 12, 7) == [ids[2:]]


@pytest.mark.parametrize(("model_type", "style"), [("t5", "t5"), ("bart", "roberta")])
def test_greedy_outputs_take_the_likeliest_token(model_type, style, tmp_path):
    import torch

    folder = save_model(tmp_path, model_type, "AutoModelForSeq2SeqLM", style)
    model, tokenizer = load_model(folder, "AutoModelForSeq2SeqLM")
    source, ids = tokenizer.encode("the report"), [model.config.decoder_start_token_id]
    never = tokenizer.all_special_ids  # which a random model would write at once
    for _ in range(8):
        logits = model(torch.tensor([source]), decoder_input_ids=torch.tensor([ids])).logits[0, -1]
        ids.append(int(logits.index_fill(0, torch.tensor(never), -torch.inf).argmax()))
    runner = with_settings(folder, suppress_tokens=never, forced_eos_token_id=None, **SETTINGS)
    assert greedy_ids(runner, [source], 8) == [ids[1:]]


def test_stop_tokens_suppressed_tokens_and_padding_rows_hold(tmp_path):
    folder = save_model(tmp_path, "llama", "AutoModelForCausalLM", "gpt", spare=900)
    end = read_json(folder / "config.json")["eos_token_id"]
    runner = with_settings(folder, suppress_tokens=[*range(100), end])
    rows = sample_ids(runner, [[5], [6, 7]], 20, 0)
    assert all(len(row) == 20 and 100 <= min(row) <= max(row) < runner.size for row in rows)
    stop = rows[0][4]
    stopped = sample_ids(with_settings(folder, eos_token_id=[end, stop]), [[5], [6, 7]], 20, 0)
    assert stopped == [row[: row.index(stop)] if stop in row else row for row in rows]


def test_rows_that_replace_suppressed_padding_can_be_written(tmp_path):
    import numpy as np

    from vocabmove.models.checkpoint.embeddings import Embeddings

    folder = save_model(tmp_path, "gpt2", "AutoModelForCausalLM", "gpt", spare=400)
    size = read_json(folder / "config.json")["vocab_size"] - 400
    runner = with_settings(folder, suppress_tokens=list(range(size, size + 400)))
    runner.use(Embeddings(np.tile(runner.source.embeddings().input, (2, 1)), None, None))
    assert max(sample_ids(runner, [[5]], 20, 0)[0]) >= size


def test_the_cpu_leaves_every_gpu_alone(tmp_path, monkeypatch):
    import torch

    folder, touched = save_model(tmp_path, "gpt2", "AutoModelForCausalLM", "gpt"), []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *given: touched.append(given))
    assert models.generate(folder, ["the"], tokens=2, device="cpu").tokens[0] == 2 and not touched
