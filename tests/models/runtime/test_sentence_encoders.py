"""A sentence encoder is tokenized and run as `SentenceTransformer.encode` does it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_models import NEW_TEXT, OLD_TEXT, read_json, read_tensors, save_model, write_json

import vocabmove as vm
from vocabmove import models
from vocabmove.models.runtime.encoder_inputs import truncated_windows
from vocabmove.models.runtime.runner import open_runner

pytestmark = pytest.mark.models

TEXTS = ["The Baker folds", "the dough", NEW_TEXT, OLD_TEXT, "the late pastry", "butter rests"]
PROMPTS = {"query": "read the ", "document": "long report: ", "other": "the budget meeting "}


def save_encoder(tmp_path, pooling="mean", dense=False, include_prompt=True, stated=None, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    body = save_model(tmp_path / "body", "bert", "AutoModel", "bert", initializer_range=0.5)
    modules = [
        Transformer(str(body), max_seq_length=settings.pop("length", None)),
        Pooling(32, pooling, include_prompt=include_prompt),
        *[Dense(32, 8)] * dense,
    ]
    folder = tmp_path / "encoder"
    SentenceTransformer(modules=modules, device="cpu", **settings).save(str(folder), create_model_card=False)
    path = folder / "sentence_bert_config.json"
    write_json(path, read_json(path) | (stated or {}))
    return folder


def encode(folder, texts, method="encode"):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    return getattr(model, method)(texts, normalize_embeddings=True)


def extended(folder):
    return models.move_model(
        folder, vm.extend(folder, [NEW_TEXT] * 2, add=12), folder.parent / "new", method="mean"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "weightedmean"},
        {"pooling": ["cls", "max", "lasttoken"]},
        {"dense": True, "truncate_dim": 5},
        {"length": 8},
        {"stated": {"max_seq_length": 9, "do_lower_case": True}},
        {"prompts": PROMPTS, "default_prompt_name": "other"},
        {"prompts": PROMPTS, "default_prompt_name": "other", "include_prompt": False},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_training_and_evaluation_see_the_vectors_that_users_get(settings, tmp_path):
    folder = save_encoder(tmp_path, **settings)
    new = extended(folder)
    before, after = encode(folder, TEXTS), encode(new, TEXTS)
    found = models.evaluate(new, TEXTS, original=folder).cosine_distance
    assert found == pytest.approx(1 - (before * after).sum(1).mean(), abs=1e-5) and found > 1e-3

    runner = open_runner(folder)
    rows = [window.ids for window in truncated_windows(runner, TEXTS)]
    runner.embedding.weight.requires_grad_(True)
    vectors = runner.embed(rows)
    assert vectors.detach().numpy() == pytest.approx(before, abs=1e-5)
    vectors[:, 0].sum().backward()
    assert runner.embedding.weight.grad.any()
    if settings.get("include_prompt", True):
        pooled = runner.pool(runner.hidden_states(rows[:1])[0])
        assert (pooled / pooled.norm()).detach().numpy() == pytest.approx(before[0], abs=1e-5)


def test_a_search_uses_the_prompts_for_queries_and_documents(tmp_path):
    folder, queries = save_encoder(tmp_path, prompts=PROMPTS), list(dict.fromkeys(NEW_TEXT.split()))
    new = extended(folder)
    hits = models.verdict(folder, new, TEXTS, queries=queries, general=TEXTS[:1]).hits
    for path, found in ((folder, hits.before), (new, hits.after)):
        tops = (encode(path, queries, "encode_query") @ encode(path, TEXTS, "encode_document").T).argmax(1)
        assert found.tolist() == [TEXTS[at] for at in tops]
    assert (tops != (encode(new, queries) @ encode(new, TEXTS).T).argmax(1)).any()


def test_an_encoder_with_dense_layers_and_a_prompt_is_trained(tmp_path):
    folder = save_encoder(tmp_path, dense=True, prompts=PROMPTS, default_prompt_name="other")
    new, words = extended(folder), np.random.default_rng(0).choice(NEW_TEXT.split(), (300, 5))
    texts = [" ".join(row) for row in words]
    trained = models.calibrate(new, texts, tmp_path / "trained", original=folder, tokens=6000)
    before, after = (
        1 - (encode(folder, texts) * encode(path, texts)).sum(1).mean() for path in (new, trained)
    )
    assert after < before


def test_a_long_text_is_read_to_the_encoders_own_limit(tmp_path):
    folder = save_model(tmp_path, "bert", "AutoModel", "bert", max_position_embeddings=1200)
    (window,) = truncated_windows(open_runner(folder), ["the team " * 700])
    assert len(window.ids) == 1200
    path = folder / "tokenizer_config.json"
    write_json(path, read_json(path) | {"model_max_length": 20})
    (window,) = truncated_windows(open_runner(folder), ["the team " * 700])
    assert len(window.ids) == 20


def test_refusals(tmp_path):
    from safetensors.numpy import save_file

    clean = save_encoder(tmp_path, dense=True)
    folder = shutil.copytree(clean, tmp_path / "code")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Pooling: ...")
    modules = read_json(folder / "modules.json")
    modules[1]["type"] = "own.Pooling"
    write_json(folder / "modules.json", modules)
    with pytest.raises(vm.VocabMoveError, match="own code"):
        open_runner(folder)
    assert not (tmp_path / "ran").exists()

    folder = shutil.copytree(clean, tmp_path / "pickle")
    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(vm.VocabMoveError, match="pickle"):
        open_runner(folder)

    with pytest.raises(vm.VocabMoveError, match="beside the weights"):
        models.evaluate(clean, TEXTS, original=clean, tokenizer=vm.from_tokens(list("the")))

    tensors = {name: values for name, values in read_tensors(clean).items() if "query" not in name}
    save_file(tensors, clean / "model.safetensors")
    with pytest.raises(vm.VocabMoveError, match="random weights"):
        open_runner(clean)


@pytest.mark.parametrize(
    ("model_type", "auto", "style", "length"),
    [
        ("t5", "AutoModelForTextEncoding", "t5", None),
        ("llama", "AutoModelForCausalLM", "chat", None),  # which puts its chat template round the text
        ("roberta", "AutoModel", "roberta", 62),  # two fewer than its config says
    ],
)
def test_other_architectures(model_type, auto, style, length, tmp_path):
    from sentence_transformers import SentenceTransformer

    body = save_model(tmp_path / "body", model_type, auto, style)
    model, texts = SentenceTransformer(str(body), device="cpu", local_files_only=True), [*TEXTS, NEW_TEXT * 3]
    model.save(str(tmp_path / "encoder"), create_model_card=False)
    model.max_seq_length = length or model.max_seq_length
    runner = open_runner(tmp_path / "encoder")
    found = runner.embed([window.ids for window in truncated_windows(runner, texts)]).numpy()
    assert found == pytest.approx(model.encode(texts, normalize_embeddings=True), abs=1e-5)


@pytest.mark.parametrize(
    "inputs", [list(zip(TEXTS, TEXTS[::-1], strict=True)), TEXTS], ids=["pairs", "texts"]
)
def test_a_cross_encoder_scores_with_its_prompt_and_length(inputs, tmp_path):
    from sentence_transformers import CrossEncoder
    from torch.nn import Identity

    auto, folder = "AutoModelForSequenceClassification", tmp_path / "encoder"
    body = save_model(tmp_path / "body", "bert", auto, "bert", num_labels=1, initializer_range=0.5)
    settings = {"prompts": PROMPTS, "default_prompt_name": "other", "max_length": 20}
    model = CrossEncoder(str(body), device="cpu", local_files_only=True, **settings)
    model.save(str(folder), create_model_card=False)
    worst = models.verdict(folder, extended(folder), inputs, general=TEXTS[:1]).worst
    if inputs is TEXTS:  # `predict` would take two strings for one pair
        wanted = (
            model.eval()(model.preprocess(TEXTS, prompt=PROMPTS["other"]))["scores"].detach().numpy().ravel()
        )
    else:
        wanted = model.predict(inputs, activation_fn=Identity())
    assert len(worst) > 2 and worst.before.tolist() == pytest.approx(wanted[worst.index], abs=1e-4)


def test_the_manuals_lines_move_a_static_model_and_keep_each_texts_direction(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, StaticEmbedding

    page, names = (Path(__file__).parents[3] / "docs/move-a-model.md").read_text(encoding="utf-8"), {"vm": vm}
    exec(re.search(r"def move_static.*?(?=```)", page, re.DOTALL)[0], names)
    texts = TEXTS[:3]
    old = vm.fit([OLD_TEXT] * 2, scheme="byte-bpe", size=300)
    matrix = np.random.default_rng(0).standard_normal((len(old), 16), np.float32)
    model = SentenceTransformer(modules=[StaticEmbedding(old.to_transformers(), matrix), Normalize()])
    for name, new in {"more": vm.extend(old, texts * 2, add=10), "less": vm.trim(old, texts)}.items():
        assert new.encode_batch(texts) != old.encode_batch(texts)
        names["move_static"](model, new).save(str(tmp_path / name), create_model_card=False)
        found = SentenceTransformer(str(tmp_path / name)).encode(texts)
        assert found == pytest.approx(model.encode(texts), abs=1e-5)

    write_json(tmp_path / "more/config.json", {"model_type": "model2vec"})
    with pytest.raises(vm.VocabMoveError, match="is a static model"):
        models.move_model(tmp_path / "more", old, tmp_path / "back")
