"""Moved adapters, loaded by peft itself."""

import copy
import io
import shutil
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_ggufs import with_changed_body
from tiny_models import NEW_TEXT, OLD_TEXT, fingerprint, read_json, read_tensors, save_model, write_json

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
    "neox": ("gpt_neox", CAUSAL, "chat", {"tie_word_embeddings": True}),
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
    "tokens under lora": (
        "tied",
        "Lora",
        {"target_modules": ["lm_head"], "trainable_token_indices": [*LAST, 86]},
    ),
    "neox tokens": ("neox", "Lora", {"target_modules": ["dense"], "trainable_token_indices": [*LAST, 86]}),
    "neox tokens alone": ("neox", "TrainableTokens", {"token_indices": [*LAST, 86]}),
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


@pytest.mark.parametrize("kind", ["tables", "saved", "padded bias", "tokens", "padded tokens"])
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
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if KINDS[kind][0] in ("tied", "neox") and kind != "dora"]
)
def test_the_adapters_change_is_added_to_the_rows_that_the_folder_has(shop, kind, how, tmp_path):
    base = KINDS[kind][0]
    source, moved, adapter = shop.base(base), shop.moved(base, how), shop.adapter(kind)
    result = models.move_adapter(adapter, moved, tmp_path / "out")
    old, new = vm.load(source), vm.load(moved)
    shared = [token for token in new.tokens if token in old.ids]

    def tables(folder, vocabulary, adapter=None):
        ids = [vocabulary.ids[token] for token in shared]
        return np.array([table[ids] for table in effective_tables(load(folder, base, adapter))])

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


def what_peft_reads(base, folder, adapter):
    import peft

    model = load(folder, base, adapter)
    config = model.peft_config["default"].to_dict()
    tensors = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    return config, {name: values.numpy() for name, values in tensors.items()}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(kind=st.sampled_from(sorted(KINDS)), how=st.sampled_from(["trim", "extend", "untied"]))
def test_peft_reads_the_same_from_both_adapters_but_for_the_vocabulary(shop, kind, how):
    base = KINDS[kind][0]
    how = "extend" if (base, how) == ("bert", "untied") else how  # that method is for causal models
    moved, adapter = shop.moved(base, how), shop.adapter(kind)
    result = models.move_adapter(adapter, moved, shop.root / "property", overwrite=True)
    config, tensors = what_peft_reads(base, shop.base(base), adapter)
    new_config, new_tensors = what_peft_reads(base, moved, result)

    may_change = {"base_model_name_or_path", "trainable_token_indices", "token_indices"}
    if how == "untied" and (config.get("ensure_weight_tying") or "alone" in kind):
        may_change |= {"ensure_weight_tying", "target_modules", "modules_to_save"}
        may_change |= {"target_modules_to_tie", "modules_to_tie"}
    assert {key for key in config | new_config if config.get(key) != new_config.get(key)} <= may_change
    assert tensors.keys() <= new_tensors.keys()
    assert all("lm_head" in name and how == "untied" for name in new_tensors.keys() - tensors.keys())
    height = read_json(shop.base(base) / "config.json")["vocab_size"]
    for name, values in tensors.items():
        if height not in values.shape and "trainable_tokens" not in name and "magnitude" not in name:
            np.testing.assert_array_equal(new_tensors[name], values)


@pytest.mark.parametrize(
    "options", [{"modules_to_save": ["lm_head"]}, {"target_modules": ["lm_head"], "use_dora": True}]
)
def test_trainable_tokens_that_cannot_follow_an_untied_head_are_refused(shop, options, tmp_path):
    import peft

    config = peft.LoraConfig(**{"target_modules": ["v_proj"], "trainable_token_indices": [86]} | options)
    adapter = peft.get_peft_model(load(shop.base("tied"), "tied"), config)
    with pytest.raises(vm.VocabMoveError, match=r"(?i)merge"):
        models.move_adapter(adapter, shop.moved("tied", "untied"), tmp_path / "out")


def sentencepiece_base(folder):
    import sentencepiece

    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([OLD_TEXT] * 3),
        model_writer=proto,
        vocab_size=310,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        num_threads=1,
    )
    tokenizer = vm.load(sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())).to_transformers()
    return save_model(folder, "llama", CAUSAL, tokenizer)


def activated(folder, before, invocation):
    """An activated LoRA, invoked by the ids that this text has after another."""
    import peft

    old = vm.load(folder)
    ids = old.encode(before + invocation)[len(old.encode(before)) :]
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False, alora_invocation_tokens=ids
    )
    return peft.get_peft_model(load(folder, "tied"), config)


def active_text(model, folder, prompt):
    """The end of the prompt on which peft runs the adapter."""
    import torch
    from peft.tuners.lora.variants import calculate_alora_offsets

    vocabulary = vm.load(folder)
    ids = vocabulary.encode(prompt)
    [offset] = calculate_alora_offsets(model.peft_config, "default", torch.tensor([ids]))
    return offset and prompt.removeprefix(vocabulary.decode(ids[:-offset]))


@pytest.mark.parametrize("style", ["bytes", "sentencepiece"])
def test_an_activated_adapter_starts_at_the_same_place_in_a_prompt(shop, style, tmp_path):
    source = shop.base("tied") if style == "bytes" else sentencepiece_base(tmp_path / "source")
    old = vm.load(source)
    vocabularies = [vm.trim(old, ["the"], size=len(old) - 25), vm.extend(old, [NEW_TEXT] * 12, add=10)]
    for at, new in enumerate(vocabularies):
        moved = models.move_model(source, new, tmp_path / f"moved-{at}", method="mean")
        for before, invocation in [("the team\n", "report:"), ("the team", " dough report:")]:
            adapter, prompt = activated(source, before, invocation), f"{before}{invocation} late"
            result = models.move_adapter(adapter, moved, tmp_path / "out", overwrite=True)
            wanted = active_text(adapter, source, prompt)
            assert active_text(load(moved, "tied", result), moved, prompt) == wanted == f"{invocation} late"


def test_an_invocation_follows_a_renamed_token(shop, tmp_path):
    source = shop.base("tied")
    new = vm.extend(source, rename={"<|endoftext|>": "<|turn|>"})
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    result = models.move_adapter(activated(source, "", "<|endoftext|>the"), moved, tmp_path / "out")
    assert active_text(load(moved, "tied", result), moved, "a<|turn|>the end") == "<|turn|>the end"


def test_an_invocation_that_a_new_token_can_swallow_is_refused(shop, tmp_path):
    source = shop.base("tied")
    moved = models.move_model(
        source, vm.extend(source, ["a:)"] * 20, add=1), tmp_path / "moved", method="mean"
    )
    for invocation in ("report:", ")report"):
        with pytest.raises(vm.VocabMoveError, match="reaches across the edge"):
            models.move_adapter(activated(source, "", invocation), moved, tmp_path / "out")
    result = models.move_adapter(activated(source, "", "<|im_start|>)a:<|im_end|>"), moved, tmp_path / "out")
    assert active_text(load(moved, "tied", result), moved, "a:<|im_start|>)a:<|im_end|>)")
    with pytest.raises(vm.VocabMoveError, match="already"):
        models.move_adapter(result, moved, tmp_path / "again")


def test_a_move_that_drops_a_term_takes_adapters_that_do_not_need_it(shop, tmp_path):
    base = shop.base("tied")
    once = models.move_model(base, vm.extend(base, tokens=["cardio"]), tmp_path / "once", method="mean")
    twice = models.move_model(once, vm.trim(once, [SHORT], size=280, drop=["cardio"]), tmp_path / "twice")
    assert "cardio" not in (twice.folder / "vocabmove_move.json").read_text(encoding="utf-8")
    first = models.move_adapter(shop.adapter("tables"), once, tmp_path / "first")
    second, tokens = models.move_adapter(first, twice, tmp_path / "second"), twice.vocabulary.tokens
    wanted = logits(load(once, "tied", first), once, SHORT, tokens)
    np.testing.assert_allclose(logits(load(twice, "tied", second), twice, SHORT, tokens), wanted, atol=1e-5)
    with pytest.raises(vm.VocabMoveError, match="dropped its token"):
        models.move_adapter(activated(once, "the", " cardio"), twice, tmp_path / "out")


def test_the_base_is_written_as_it_was_given(shop, tmp_path, monkeypatch):
    import peft

    monkeypatch.chdir(tmp_path)
    moved = models.move_model(shop.base("tied"), shop.moved("tied", "trim"), "runs/moved")
    for base, wanted in [("./runs/moved", "./runs/moved"), (str(moved), str(moved)), (moved, "runs/moved")]:
        models.move_adapter(shop.adapter("body"), base, "out", overwrite=True)
        assert peft.PeftConfig.from_pretrained("out").base_model_name_or_path == wanted
    assert peft.AutoPeftModelForCausalLM.from_pretrained("out").config.vocab_size == len(moved.vocabulary)


def test_a_base_of_another_name_is_refused_until_the_original_is_passed(shop, tmp_path):
    moved = shutil.copytree(shop.moved("tied", "trim"), tmp_path / "moved")
    record = read_json(moved / "vocabmove.json")

    def move(base, revision=None, **options):
        shutil.rmtree(tmp_path / "edited", ignore_errors=True)
        adapter = edited(shop.adapter("body"), tmp_path, base_model_name_or_path=base, revision=revision)
        models.move_adapter(adapter, moved, tmp_path / "out", overwrite=True, **options)

    move("/elsewhere/tied")
    with pytest.raises(vm.VocabMoveError, match="as original="):
        move("lab/chat")
    write_json(moved / "vocabmove.json", record | {"source": "lab/tiny", "revision": "a" * 40})
    for same in [("Lab/Tiny",), ("tiny",), ("lab/tiny", "aaaaaaa"), (f"/cache/snapshots/{'a' * 40}",)]:
        move(*same)
    for other in [("lab/tiny-chat",), ("other/tiny",), ("lab/tiny", "step1000")]:
        with pytest.raises(vm.VocabMoveError, match="as original="):
            move(*other)
        move(*other, original=shop.base("tied"))


def test_the_original_is_the_recorded_subfolder_of_its_repository(shop, tmp_path, monkeypatch):
    from vocabmove.tokenizer.hub import Repo

    save_model(tmp_path / "repo", "llama", CAUSAL, "chat", tie_word_embeddings=True, initializer_range=1.0)
    shutil.copytree(shop.base("tied"), tmp_path / "repo/chat")
    monkeypatch.setattr(Repo, "_open_snapshot", lambda repo: tmp_path / "repo")
    monkeypatch.setattr(
        Repo, "find", lambda repo, name: path if (path := repo.folder / name).is_file() else None
    )
    monkeypatch.setattr(Repo, "_hub_files", set())
    moved = shutil.copytree(shop.moved("tied", "untied"), tmp_path / "moved")
    origin = {"source": "lab/two", "revision": "a" * 40, "subfolder": "chat"}
    write_json(moved / "vocabmove.json", read_json(moved / "vocabmove.json") | origin)
    adapter = edited(shop.adapter("saved"), tmp_path, base_model_name_or_path="lab/two")
    wanted = models.move_adapter(adapter, moved, tmp_path / "wanted", original=shop.base("tied"))
    for options in ({}, {"original": "lab/two"}):
        found = models.move_adapter(adapter, moved, tmp_path / "found", overwrite=True, **options)
        np.testing.assert_equal(read_tensors(found.folder), read_tensors(wanted.folder))


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "model.layers.0.self_attn.k_proj.weight"])
def test_a_model_that_differs_in_one_matrix_is_not_the_original(shop, name, tmp_path):
    from safetensors.numpy import save_file

    twin = shutil.copytree(shop.base("tied"), tmp_path / "twin")
    tensors = read_tensors(twin)
    save_file(tensors | {name: 1.1 * tensors[name]}, twin / "model.safetensors")
    with pytest.raises(vm.VocabMoveError, match="not the model that was moved"):
        models.move_adapter(
            shop.adapter("saved"), shop.moved("tied", "untied"), tmp_path / "out", original=twin
        )


def test_the_adapters_own_template_and_padding_come_with_the_new_vocabulary(shop, tmp_path):
    from transformers import AutoTokenizer

    source, moved, adapter = (
        shop.base("tied"),
        shop.moved("tied", "extend"),
        edited(shop.adapter("body"), tmp_path),
    )
    template = "{{ messages[0].content }} dough<|endoftext|>"
    own = AutoTokenizer.from_pretrained(source, pad_token="<|endoftext|>", padding_side="right")
    own.chat_template = template
    own.save_pretrained(adapter)
    found = AutoTokenizer.from_pretrained(models.move_adapter(adapter, moved, tmp_path / "out").folder)
    assert (found.chat_template, found.pad_token, found.padding_side) == (template, "<|endoftext|>", "right")
    assert (
        found.encode(NEW_TEXT)
        == AutoTokenizer.from_pretrained(moved).encode(NEW_TEXT)
        != own.encode(NEW_TEXT)
    )

    new = vm.extend(source, rename={"<|endoftext|>": "<|turn|>"})
    renamed = models.move_model(source, new, tmp_path / "renamed", method="mean")
    with pytest.raises(vm.VocabMoveError, match="in its chat template"):
        models.move_adapter(adapter, renamed, tmp_path / "refused")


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


@pytest.fixture(scope="module")
def changed(shop):
    new = vm.extend(shop.base("tied"), [NEW_TEXT] * 2, add=10)
    return with_changed_body(shop.base("tied"), new, shop.root / "changed", size=0.1, read_only=True)


@pytest.mark.parametrize("kind", ["body", "tables", "saved", "tokens"])
def test_an_adapter_adds_to_a_body_that_training_changed(shop, changed, kind, tmp_path):
    result = models.move_adapter(shop.adapter(kind), changed, tmp_path / "out")
    assert any("changed the body" in note for note in result.notes)
    base, tokens = shop.base("tied"), vm.load(shop.base("tied")).tokens
    wanted = load(base, "tied", shop.adapter(kind))
    without_change = logits(wanted, base, SHORT, tokens)
    body = read_tensors(changed)
    for name, values in wanted.base_model.model.named_parameters():
        if ".layers." in name and "lora_" not in name:
            values.data.copy_(values.new_tensor(body[name.replace(".base_layer", "")]))
    found = logits(load(changed, "tied", result), changed, SHORT, tokens)
    assert np.allclose(found, logits(wanted, base, SHORT, tokens), atol=1e-5)
    assert not np.allclose(found, without_change, atol=1e-4)


def test_an_adapter_that_would_undo_a_change_of_the_body_is_refused(shop, changed, tmp_path):
    import peft

    tuned = with_changed_body(shop.base("tied"), vm.load(shop.base("tied")), tmp_path / "tuned", size=0.1)
    for base, options, match in [
        (shop.base("tied"), {"modules_to_save": ["up_proj"]}, "own copy would replace it.*freeze_old=True"),
        (shop.base("tied"), {"init_lora_weights": "olora"}, "needs the original's.*freeze_old=True"),
        (tuned, {}, "trained on another model"),
    ]:
        adapter = peft.get_peft_model(
            load(base, "tied"), peft.LoraConfig(target_modules=["v_proj"], **options)
        )
        with pytest.raises(vm.VocabMoveError, match=match):
            models.move_adapter(adapter, changed, tmp_path / "out")
