"""Notebook 18 on a user's own folder. Its demonstration runs under nbval."""

import shlex

import pytest
from tiny_ggufs import add_weights, convert, read_gguf
from tiny_models import save_tokenizer

import vocabmove as vm
from vocabmove import models

NOTEBOOK = "18_adapters_and_gguf"


@pytest.mark.models
def test_a_users_gguf_and_adapter_are_kept(run_notebook, tmp_path, capsys):
    pytest.importorskip("gguf")
    peft, transformers = map(pytest.importorskip, ["peft", "transformers"])
    source = add_weights(tmp_path / "source", save_tokenizer(tmp_path / "source", "chat")[0])
    convert(source, tmp_path / "original.gguf")
    base = transformers.AutoModelForCausalLM.from_pretrained(source)
    peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path / "lora")
    moved = models.move_model(source, vm.trim(source, ["the report"], size=285), tmp_path / "mine")

    files = {"moved": "mine", "original_gguf": "original.gguf", "adapter": "lora", "output": "my runs"}
    found = run_notebook(NOTEBOOK, tmp_path, **files)
    assert read_gguf(tmp_path / found["gguf"])[0]["tokenizer.ggml.tokens"] == list(moved.vocabulary.tokens)
    assert (tmp_path / "my runs/Modelfile").read_text().startswith('FROM "./model.gguf"\nTEMPLATE')
    assert (tmp_path / found["adapter"] / "adapter_config.json").is_file()
    assert shlex.join(["llama-cli", "--model", "my runs/model.gguf"]) in capsys.readouterr().out


def test_a_folder_that_was_not_moved_is_refused(run_notebook, tmp_path):
    with pytest.raises(vm.VocabMoveError, match="not the folder of a moved model"):
        run_notebook(NOTEBOOK, moved=tmp_path)
