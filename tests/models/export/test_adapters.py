"""Moved adapters, loaded by peft itself."""

import copy
import shutil
import warnings

import numpy as np
import pytest
from tiny_models import NEW_TEXT, fingerprint, read_json, read_tensors, save_model, write_json

import vocabmove as vm
from vocabmove import models

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::UserWarning:peft")]

CAUSAL, MASKED = "AutoModelForCausalLM", "AutoModelForMaskedLM"
SHORT = "the team read the report"
TABLES = ["embed_tokens", "lm_head"]
LAST = range(290, 306)  # the trim drops some of these ids
BASES = {
    "tied": ("llama", CAUSAL, "chat", {"tie_word_embeddings": True}),
    "padded": ("phi", CAUSAL, "chat", {"tie_word_embeddings": False, "spare": 5}),
    "gpt2": ("gpt2", CAUSAL, "gpt", {}),
    "bert": ("bert", MASKED, "bert", {}),
}
# The base, peft's config class, and its options.
KINDS = {
    "body": ("tied", "Lora", {"target_modules": ["v_proj"]}),
    "tables": ("tied", "Lora", {"target_modules": ["q_proj", *TABLES]}),
    "tied tables": ("tied", "Lora", {"target_modules": TABLES, "ensure_weight_tying": True}),
    "saved": ("tied", "Lora", {"target_modules": ["v_proj"], "modules_to_save": TABLES}),
    "tied saved": (
        "tied",
        "Lora",
        {"target_modules": ["v_proj"], "modules_to_save": TABLES, "ensure_weight_tying": True},
    ),
    "tokens": ("tied", "Lora", {"target_modules": ["v_proj"], "trainable_token_indices": [*LAST, 0, 86]}),
    "tokens alone": ("tied", "TrainableTokens", {"token_indices": [*LAST, 0, 86]}),
    "dora": ("tied", "Lora", {"target_modules": TABLES, "use_dora": True, "alpha_pattern": {"lm_head": 3}}),
    "padded dora": ("padded", "Lora", {"target_modules": TABLES, "use_dora": True, "use_rslora": True}),
    "padded bias": ("padded", "Lora", {"target_modules": ["lm_head"], "lora_bias": True, "bias": "all"}),
    "padded tokens": (
        "padded",
        "Lora",
        {
            "target_modules": ["v_proj"],
            "trainable_token_indices": {"embed_tokens": [86], "lm_head": [*LAST, 2]},
        },
    ),
    "unsaved dora": ("gpt2", "Lora", {"target_modules": ["wte"], "use_dora": True}),
    "masked": ("bert", "Lora", {"target_modules": ["query", "word_embeddings"], "modules_to_save": ["cls"]}),
    "prompt": ("gpt2", "PromptTuning", {"task_type": "CAUSAL_LM", "num_virtual_tokens": 2}),
}


class Workshop:
    """Each base, move and adapter is made once."""

    def __init__(self, root):
        self.root = root

    def base(self, name):
        model_type, auto, style, options = BASES[name]
        folder = self.root / name
        return folder if folder.exists() else save_model(folder, model_type, auto, style, **options)

    def moved(self, name, how):
        folder, old = self.root / f"{name}-{how}", vm.load(self.base(name))
        if folder.exists():
            return folder
        if how == "calibrated":
            return models.calibrate(
                self.moved(name, "trim"), [SHORT] * 60, folder, 256, keep_tied=True
            ).folder
        if how == "trim":
            new, options = vm.trim(old, [SHORT], size=len(old) - 6), {"pad_to_multiple_of": 8}
        else:
            new, options = vm.extend(old, [NEW_TEXT] * 2, add=10), {"corpus": [NEW_TEXT] * 9}
        method = "first-piece" if how == "untied" else "mean"
        return models.move_model(self.base(name), new, folder, method=method, **options).folder

    def trained(self, kind):
        """A PeftModel in which every trainable number has changed."""
        import peft
        import torch

        base, config, options = copy.deepcopy(KINDS[kind])  # peft changes the lists that it is given
        model = peft.get_peft_model(load(self.base(base), base), getattr(peft, f"{config}Config")(**options))
        torch.manual_seed(1)
        with torch.no_grad():
            for values in model.parameters():
                if values.requires_grad:
                    values += 0.05 * torch.randn_like(values)
        return model.eval()

    def adapter(self, kind):
        folder = self.root / f"adapter-{kind}"
        if not folder.exists():
            self.trained(kind).save_pretrained(folder)
        return folder


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    pytest.importorskip("peft")
    return Workshop(tmp_path_factory.mktemp("adapters"))


def load(folder, base, adapter=None):
    import peft
    import transformers

    model = getattr(transformers, BASES[base][1]).from_pretrained(folder)
    if adapter is None:
        return model.eval()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|no tied modules|does not have tied)")
        return peft.PeftModel.from_pretrained(model, adapter).eval()


def logits(model, folder, text, tokens):
    """The logits of these tokens after each token of the text."""
    import torch

    vocabulary = vm.load(folder)
    with torch.no_grad():
        found = model(input_ids=torch.tensor([[1, *vocabulary.encode(text)]])).logits[0]
    return found[:, [vocabulary.ids[token] for token in tokens]].numpy()


def edited(adapter, tmp_path, **config):
    folder = shutil.copytree(adapter, tmp_path / "edited")
    write_json(folder / "adapter_config.json", read_json(folder / "adapter_config.json") | config)
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_trim_each_surviving_token_has_its_logit(shop, kind, tmp_path):
    base = KINDS[kind][0]
    source, moved, adapter = shop.base(base), shop.moved(base, "trim"), shop.adapter(kind)
    before = fingerprint(adapter)
    result = models.move_adapter(adapter, moved, tmp_path / "out")
    tokens = vm.load(moved).tokens
    wanted = logits(load(source, base, adapter), source, SHORT, tokens)
    np.testing.assert_allclose(logits(load(moved, base, result), moved, SHORT, tokens), wanted, atol=1e-5)
    plain = logits(load(source, base), source, SHORT, tokens)
    assert np.abs(wanted[-1] - plain[-1]).max() > 1e-3
    assert fingerprint(adapter) == before


@pytest.mark.parametrize("kind", ["tables", "saved", "padded bias"])
def test_moving_and_merging_give_one_model_in_either_order(shop, kind, tmp_path):
    base = KINDS[kind][0]
    moved, new = shop.moved(base, "extend"), vm.load(shop.moved(base, "extend"))
    model = load(moved, base, models.move_adapter(shop.adapter(kind), moved, tmp_path / "out"))
    old = load(shop.base(base), base, shop.adapter(kind))
    move = vm.load_move(moved / "vocabmove_move.json")
    for table, old_table in zip(effective_tables(model), effective_tables(old), strict=True):
        np.testing.assert_allclose(table[: len(new)], move.apply(old_table[: len(move.old)]), atol=1e-5)


def effective_tables(model):
    """The embedding and the head as the adapted model runs them, found by running them."""
    import torch

    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    with torch.no_grad():
        rows = embedding(torch.arange(model.config.vocab_size))
        return rows.numpy(), head(torch.eye(rows.shape[1])).T.numpy()


@pytest.mark.parametrize("how", ["untied", "calibrated"])
@pytest.mark.parametrize("kind", ["tables", "tied tables", "saved", "tied saved", "tokens", "tokens alone"])
def test_the_adapters_change_is_added_to_the_rows_that_the_folder_has(shop, kind, how, tmp_path):
    source, moved, adapter = shop.base("tied"), shop.moved("tied", how), shop.adapter(kind)
    result = models.move_adapter(adapter, moved, tmp_path / "out")
    old, new = vm.load(source), vm.load(moved)
    shared = [token for token in new.tokens if token in old.ids]

    def tables(folder, vocabulary, adapter=None):
        ids = [vocabulary.ids[token] for token in shared]
        return np.array([table[ids] for table in effective_tables(load(folder, "tied", adapter))])

    plain_old, plain_new = tables(source, old), tables(moved, new)
    assert np.abs(plain_new - plain_old).max() > 1e-5
    change = tables(source, old, adapter) - plain_old
    np.testing.assert_allclose(tables(moved, new, result) - plain_new, change, atol=1e-6)


def test_a_model_in_memory_and_a_second_move(shop, tmp_path):
    import peft

    source, once = shop.base("tied"), shop.moved("tied", "extend")
    twice = models.move_model(once, vm.trim(once, [SHORT], size=280), tmp_path / "twice")
    model = shop.trained("tables")
    with pytest.raises(vm.VocabMoveError, match="moved more than once"):
        models.move_adapter(model, twice, tmp_path / "second")
    first = models.move_adapter(model, once, tmp_path / "first")
    second = models.move_adapter(first, twice, tmp_path / "second")
    tokens = [token for token in twice.vocabulary.tokens if token in vm.load(source).ids]
    found = logits(peft.AutoPeftModelForCausalLM.from_pretrained(str(second)), twice, SHORT, tokens)
    np.testing.assert_allclose(found, logits(model, source, SHORT, tokens), atol=1e-5)
    body = models.move_adapter(shop.adapter("body"), twice, tmp_path / "body")
    assert "copied" in body.notes[0]


def test_the_original_is_asked_for_only_if_it_is_needed_and_not_found(shop, tmp_path):
    adapter = edited(shop.adapter("saved"), tmp_path, base_model_name_or_path=None)
    trimmed, untied = (shutil.copytree(shop.moved("tied", how), tmp_path / how) for how in ("trim", "untied"))
    models.move_adapter(adapter, trimmed, tmp_path / "trimmed")
    with pytest.raises(vm.VocabMoveError, match="Pass it as original="):
        models.move_adapter(adapter, untied, tmp_path / "out")
    with pytest.raises(vm.VocabMoveError, match="not the model that was moved"):
        models.move_adapter(adapter, untied, tmp_path / "out", original=shop.base("padded"))
    given = models.move_adapter(adapter, untied, tmp_path / "out", original=shop.base("tied"))
    beside = models.move_adapter(adapter, shop.moved("tied", "untied"), tmp_path / "beside")
    np.testing.assert_equal(read_tensors(given.folder), read_tensors(beside.folder))


def test_a_renamed_slot_keeps_its_trained_row(shop, tmp_path):
    source = shop.base("tied")
    new = vm.extend(source, rename={"<|endoftext|>": "<|turn|>"})
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    result = models.move_adapter(shop.adapter("tokens"), moved, tmp_path / "out")
    np.testing.assert_equal(read_tensors(result.folder), read_tensors(shop.adapter("tokens")))


def test_the_ids_that_activate_an_adapter_are_cut_again(shop, tmp_path):
    moved = shop.moved("tied", "extend")
    ids = vm.load(shop.base("tied")).encode("<|im_start|> dough")
    adapter = edited(shop.adapter("body"), tmp_path, alora_invocation_tokens=ids)
    config = read_json(models.move_adapter(adapter, moved, tmp_path / "out").folder / "adapter_config.json")
    assert config["alora_invocation_tokens"] == vm.load(moved).encode("<|im_start|> dough") != ids


def test_refusals(shop, tmp_path):
    import peft

    moved, lora, out = shop.moved("tied", "trim"), shop.adapter("tables"), tmp_path / "out"

    def refused(adapter, match, moved=moved):
        with pytest.raises(vm.VocabMoveError, match=match):
            models.move_adapter(adapter, moved, out)
        assert not out.exists()
        shutil.rmtree(tmp_path / "edited", ignore_errors=True)

    shop.trained("body").save_pretrained(tmp_path / "pickled", safe_serialization=False)
    refused(tmp_path / "pickled", "pickle")
    refused(shop.base("tied"), "not a PEFT adapter")
    refused(lora / "adapter_config.json", "is a file")
    refused(load(moved, "tied"), "must be a folder")
    refused(lora, "not a moved model", moved=shop.base("tied"))
    refused(shop.adapter("masked"), "another model.*lacks")
    deeper = save_model(tmp_path / "deeper", "llama", CAUSAL, "chat", num_hidden_layers=2)
    refused(
        lora,
        r"nothing for model\.layers\.1",
        moved=models.move_model(deeper, moved, tmp_path / "deep", method="mean"),
    )
    refused(edited(shop.adapter("padded dora"), tmp_path, base_model_name_or_path=None), r"has \d+ rows")
    refused(edited(shop.adapter("tokens"), tmp_path, trainable_token_indices=[*LAST, 1, 9999]), "id 9999")
    refused(edited(lora, tmp_path, init_lora_weights="pissa"), "Merge it")
    refused(
        peft.get_peft_model(load(shop.base("tied"), "tied"), peft.LoHaConfig(target_modules=TABLES[1:])),
        "LOHA",
    )
    refused(models.move_adapter(lora, moved, tmp_path / "done"), "already")

    truncated = edited(lora, tmp_path) / "adapter_model.safetensors"
    truncated.write_bytes(truncated.read_bytes()[:-9])
    refused(truncated.parent, "truncated")
    vm.extend(shop.base("tied"), [NEW_TEXT] * 2, add=2).to_transformers().save_pretrained(
        edited(lora, tmp_path)
    )
    refused(tmp_path / "edited", "tokenizer beside the adapter")
    twin = save_model(
        tmp_path / "twin", "llama", CAUSAL, "chat", tie_word_embeddings=True, initializer_range=1.0
    )
    refused(edited(lora, tmp_path, base_model_name_or_path=str(twin)), "other weights")
    models.move_adapter(
        edited(lora, tmp_path, base_model_name_or_path=str(twin)), moved, out, original=shop.base("tied")
    )


def test_only_an_earlier_adapter_is_replaced(shop, tmp_path):
    moved, lora = shop.moved("tied", "trim"), shop.adapter("body")
    first = models.move_adapter(lora, moved, tmp_path / "out")
    with pytest.raises(vm.VocabMoveError, match="overwrite=True"):
        models.move_adapter(lora, moved, first)
    for adapter, output in [(lora, lora), (lora, moved), (first, first)]:
        before = fingerprint(tmp_path / output)
        with pytest.raises(vm.VocabMoveError):
            models.move_adapter(adapter, moved, output, overwrite=True)
        assert fingerprint(tmp_path / output) == before
    models.move_adapter(shop.adapter("tables"), moved, first, overwrite=True)
    assert any("lm_head" in key for key in read_tensors(first.folder))
