"""The embedding methods that need no torch."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learned_models import CORPUS
from tiny_models import read_tensors, save_checkpoint

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings import blends
from vocabmove.models.embeddings.first_piece import first_piece_embeddings
from vocabmove.models.embeddings.methods import build_embeddings
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.head.whitening import find_features

INPUT = "model.embed_tokens.weight"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


@pytest.fixture(scope="module")
def source(folder):
    return open_checkpoint(folder)


@pytest.fixture(scope="module")
def move(source):
    return vm.move(source.vocabulary, vm.fit(CORPUS, like=source.vocabulary, size=330))


def build(source, move, method, corpus=None, donor=None, **options):
    return build_embeddings(source, move, method, corpus, donor, TrainingConfig(**options))


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@pytest.mark.parametrize("method", ["text-mean", "mean", "first-piece", "similar"])
def test_copied_and_special_tokens_keep_their_input_rows(source, move, method):
    built = build(source, move, method=method, corpus=iter(CORPUS)).embeddings.input
    kept = [id for id, route in enumerate(move.routes) if route in ("copied", "special")]
    assert np.array_equal(built[kept], source.embeddings().input[[move.sources[id][0] for id in kept]])
    assert np.isfinite(built).all() and np.abs(built).max(axis=1).min() > 0


def test_noise_is_seeded_and_has_the_tables_spread(source, move):
    first, again, other = (build(source, move, method="noise", seed=s).embeddings for s in (1, 1, 2))
    assert np.array_equal(first.input, again.input) and not np.array_equal(first.input, other.input)
    assert first.input.std() == pytest.approx(source.embeddings().input.std(), rel=0.1)


@pytest.mark.parametrize("method", ["noise", "text-mean", "mean", "first-piece", "similar"])
def test_no_method_changes_a_row_that_the_user_chose(source, move, method):
    chosen = vm.move(move.old, move.new, overrides={"Ġbaker": ["Ġteam", "Ġlate"]})
    tables = build(source, chosen, method=method, corpus=CORPUS).embeddings
    wanted = source.embeddings().input[[move.old.ids["Ġteam"], move.old.ids["Ġlate"]]].mean(axis=0)
    for table in (tables.input, tables.input if tables.output is None else tables.output):
        assert table[move.new.ids["Ġbaker"]] == pytest.approx(wanted)


def test_untying_is_announced_with_its_cost(source, move):
    notes = build(source, move, method="first-piece", corpus=CORPUS).notes
    assert f"adds {330 * 8:,} parameters" in notes[-1] and "keep_tied" in notes[-1]


@pytest.mark.parametrize("fewer", [0, 10])
def test_the_same_or_a_trimmed_vocabulary_keeps_exact_tied_rows(source, fewer):
    old = source.vocabulary
    move = vm.move(old, vm.trim(old, CORPUS, size=len(old) - fewer))
    tables = build(source, move, method="auto", corpus=CORPUS).embeddings
    assert tables.output is None
    assert np.array_equal(
        tables.input, source.embeddings().input[[old.tokens.index(t) for t in move.new.tokens]]
    )


def test_tokens_with_one_first_piece_share_its_probability_by_count(source):
    old, random = source.vocabulary, np.random.default_rng(0)
    move = vm.move(old, vm.extend(old, CORPUS, add=30))
    tables = Embeddings(*random.normal(size=(2, len(old), 8)), random.normal(size=len(old)))
    counts, state = random.integers(50, size=len(move.new)), random.normal(size=8)
    new = first_piece_embeddings(tables, move, counts)
    before = np.exp(log_softmax(tables.output @ state + tables.bias))
    after = np.exp(log_softmax(new.output @ state + new.bias))
    for id, (first, *_) in enumerate(move.sources):
        family = [other for other, ids in enumerate(move.sources) if ids[0] == first]
        share = (counts[id] + 0.5) / sum(counts[family] + 0.5)
        assert after[id] == pytest.approx(before[first] * share, rel=1e-4)


def test_an_input_row_leans_to_the_last_piece_and_keeps_their_length(source, move):
    old = source.embeddings()
    id = next(id for id, ids in enumerate(move.sources) if len(ids) == 2)
    first, last = old.input[list(move.sources[id])]
    wanted = 0.6 * first + last
    wanted *= (np.linalg.norm(first) + np.linalg.norm(last)) / 2 / np.linalg.norm(wanted)
    assert first_piece_embeddings(old, move, np.ones(330)).input[id] == pytest.approx(wanted, abs=1e-5)


def test_after_layer_norm_a_bias_can_be_folded_into_the_rows():
    raw, gain, shift = np.split(np.random.default_rng(0).normal(size=(502, 16)), [500, 501])
    states = (raw - raw.mean(1, keepdims=True)) / raw.std(1, keepdims=True) * (gain + 3) + shift + 1
    features = find_features(states, has_bias=False)
    assert not features.offset.any()
    assert features.of(states)[:, -1] == pytest.approx(1, abs=1e-3)


@given(st.integers(0, 999))
def test_sparsemax_agrees_with_bisection(seed):
    vector, anchors = np.split(np.random.default_rng(seed).normal(size=(20, 5)), [1])
    (used,), (weights,) = blends.sparsemax_of_cosines(vector, anchors)
    cosines = anchors @ vector[0] / np.linalg.norm(anchors, axis=1) / np.linalg.norm(vector)
    low, high = -2.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(cosines - middle, 0).sum() > 1 else (low, middle)
    assert weights == pytest.approx(np.maximum(cosines - low, 0)[used], abs=1e-9)


def test_matching_pursuit_recovers_a_sparse_blend():
    anchors = np.random.default_rng(0).normal(size=(300, 200))
    (used,), (weights,) = blends.matching_pursuit(np.array([[2, -1.5, 1]]) @ anchors[[7, 70, 170]], anchors)
    assert used[:3].tolist() == [7, 70, 170]
    assert weights == pytest.approx([2, -1.5, 1] + [0] * 29, abs=1e-4)


def test_similar_gives_a_new_word_the_row_of_the_word_that_keeps_its_company(source):
    corpus = [f" the {who} was late and we read on" for who in ("team", "zq")] * 20
    old = source.vocabulary
    move = vm.move(old, vm.extend(old, [" zq zq"], add=2))
    built = build(source, move, method="similar", corpus=corpus).embeddings.input
    (team,), (word,) = old.encode(" team"), move.new.encode(" zq")
    assert np.linalg.norm(source.embeddings().input - built[word], axis=1).argmin() == team


def test_a_donor_that_is_a_linear_image_of_the_model_gives_the_true_rows(folder, source, move, tmp_path):
    from safetensors.numpy import save_file

    donor = models.move_model(folder, move.new, tmp_path / "donor", method="mean").folder
    tensors, random = read_tensors(donor), np.random.default_rng(0)
    true = tensors[INPUT].copy()
    reread = np.array(move.routes) == "reread"
    true[reread] = random.normal(size=(reread.sum(), 8))
    tensors[INPUT] = (true @ np.linalg.qr(random.normal(size=(8, 8)))[0] + 5).astype(np.float32)
    save_file(tensors, donor / "model.safetensors")
    moved = models.move_model(folder, donor, tmp_path / "moved", method="donor", donor=donor)
    assert read_tensors(moved.folder)[INPUT] == pytest.approx(true, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "first-piece"}, "needs corpus="),
        ({"method": "similar"}, "needs corpus="),
        ({"method": "first-piece", "corpus": ["", " "]}, "corpus is empty"),
        ({"method": "first-piece", "corpus": CORPUS, "keep_tied": True}, "keep_tied"),
        ({"method": "auto", "corpus": "corpus.txt"}, "read_corpus"),
        ({"method": "donor"}, "needs donor="),
        ({"method": "mean", "donor": "some/model"}, "would ignore donor="),
        ({"method": "mean", "minutes": 0}, "minutes must be"),
        ({"method": "mean", "minutes": float("nan")}, "minutes must be"),
        ({"method": "mean", "freeze_old": "false"}, "True or False"),
        ({"method": "best"}, "not one of"),
    ],
)
def test_refusals(source, move, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        build(source, move, **options)


def test_a_donor_with_another_vocabulary_is_refused(source, move, tmp_path):
    with pytest.raises(vm.VocabMoveError, match="donor has only"):
        build(source, move, method="donor", donor=save_checkpoint(tmp_path, style="bert"))


def test_without_torch_whatever_runs_a_model_names_the_extra(folder, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
import vocabmove as vm
from vocabmove import models
model, output, texts = {str(folder)!r}, {str(tmp_path / "out")!r}, ["some text"]
for call in (
    lambda: models.evaluate(model, texts),
    lambda: models.calibrate(model, texts, output),
    lambda: models.generate(model, texts),
    lambda: models.damage(model, model, texts),
    lambda: models.move_model(model, vm.extend(model, tokens=["baker"]), output),
):
    try:
        call()
    except vm.VocabMoveError as error:
        print(error)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.count("vocabmove[models]") == 5
