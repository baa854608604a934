"""The original as the teacher. Results are read back with plain transformers wherever they can be."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learned_models import CORPUS, HELD_OUT, encoder, learned, moved, whole_words
from tiny_models import load_model, save_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings.change import Change
from vocabmove.models.embeddings.training import schedule
from vocabmove.models.embeddings.training.alignment import Aligner, with_echoes_spelled
from vocabmove.models.embeddings.training.data import richest
from vocabmove.models.embeddings.training.losses import SuppressionLoss

pytestmark = pytest.mark.models

CAUSAL = "AutoModelForCausalLM"
TERMS = ["kneaded", "watering"]


def tables(model):
    return open_checkpoint(model).embeddings()


def next_token(folder, text):
    """The probability of each token after the text, by its spelling."""
    import torch

    model, tokenizer = load_model(folder, CAUSAL)
    with torch.no_grad():
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
        found = model(torch.tensor([ids])).logits[0, -1].softmax(0)
    return {token: float(found[id]) for token, id in tokenizer.get_vocab().items()}


def word_states(folder, auto, texts):
    """The mean of the top hidden states of each word's tokens."""
    import torch

    model, tokenizer = load_model(folder, auto)
    body, found = model.get_encoder() if model.config.is_encoder_decoder else model.base_model, []
    for text in texts:
        encoded = tokenizer(text, return_offsets_mapping=True)
        with torch.no_grad():
            states = body(input_ids=torch.tensor([encoded["input_ids"]])).last_hidden_state[0].numpy()
        ends = np.array(encoded["offset_mapping"])[:, 1]
        found += [states[(ends > w.start()) & (ends <= w.end())].mean(0) for w in re.finditer(r"\S+", text)]
    return np.array(found)


@pytest.fixture
def short_stages(monkeypatch):
    for amounts in ("FEW_HIDDEN_STATES", "NEXT_TOKEN"):
        monkeypatch.setattr(schedule, amounts, schedule.Amount(0, 2_048, 2_048))


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_auto_beats_the_methods_that_never_run_the_model(model_type):
    candidates = {method: moved(model_type, method) for method in ("noise", "mean", "first-piece", "auto")}
    bits = models.compare(learned(model_type), candidates, HELD_OUT).bits_per_byte
    assert candidates["auto"].method == "distilled"
    assert bits["auto"] < 0.9 * bits["mean"] and bits["auto"] < bits["first-piece"] < bits["noise"]


def test_after_an_extension_only_new_tokens_and_their_first_pieces_change():
    result, old = moved("llama", "auto"), tables(learned("llama")).input
    new, first_pieces = tables(result), {rows[0] for rows in result.move.sources[len(old) :]}
    assert np.array_equal(new.input[: len(old)], old)
    assert set(np.flatnonzero((new.output[: len(old)] != old).any(axis=1))) == first_pieces


def test_a_group_is_as_likely_as_its_first_piece_was():
    result, text = moved("llama", "auto"), " today the baker"
    before, after = next_token(learned("llama"), text), next_token(result, text)
    totals = dict.fromkeys(before, 0.0)
    for token, rows in zip(result.vocabulary.tokens, result.move.sources, strict=True):
        totals[result.move.old.tokens[rows[0]]] += after[token]
    assert sum(abs(totals[token] - before[token]) for token in before) / 2 < 0.15
    endings = next_token(learned("llama"), text + " fold")
    assert after["Ġfolds"] / totals["Ġfold"] == pytest.approx(endings["s"], abs=0.15)


def test_training_is_repeatable_and_leaves_a_live_model_alone(tmp_path):
    model, tokenizer = load_model(learned("gpt2"), CAUSAL)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    again = models.move_model(
        model, whole_words("gpt2"), tmp_path / "m", CORPUS, "distilled", tokenizer=tokenizer
    )
    assert all(values.equal(before[name]) for name, values in model.state_dict().items())
    assert again.method == "distilled" and np.array_equal(
        tables(again).output, tables(moved("gpt2", "auto")).output
    )


def test_frozen_and_chosen_rows_are_left_exactly(tmp_path):
    move = vm.move(learned("gpt2"), whole_words("gpt2"), overrides={"Ġfolds": ["Ġroll"]})
    result = models.move_model(learned("gpt2"), move, tmp_path / "m", CORPUS, freeze_old=True)
    old, new = tables(learned("gpt2")).input, tables(result)
    for table in (new.input, new.output):
        assert np.array_equal(table[: len(old)], old)
        assert np.array_equal(table[move.new.ids["Ġfolds"]], old[move.old.ids["Ġroll"]])


@pytest.mark.parametrize("corpus", [None, CORPUS])
def test_named_terms_keep_the_head_tied_and_other_text_as_it_was(corpus, tmp_path):
    original = learned("llama")
    new = vm.extend(original, tokens=TERMS)
    taught, mean = (models.move_model(original, new, tmp_path / m, corpus, m) for m in ("auto", "mean"))
    old = tables(original).input
    assert taught.method == "distilled" and open_checkpoint(taught).tied
    assert np.array_equal(tables(taught).input[: len(old)], old)

    def distance(folder, text):
        before, after = next_token(original, text), next_token(folder, text)
        return sum(abs(after[token] - before[token]) for token in before)

    assert distance(taught, " today the clerk") < 0.02
    assert distance(taught, " yesterday the baker kneaded") < (0.5 if corpus else 1) * distance(
        mean, " yesterday the baker kneaded"
    )


@pytest.mark.parametrize(
    ("model_type", "auto", "style", "corpus"),
    [
        ("bert", "AutoModelForMaskedLM", "bert", CORPUS),
        ("roberta", "AutoModelForTokenClassification", "roberta", CORPUS),
        ("albert", "AutoModelForMaskedLM", "bert", CORPUS),
        ("t5", "AutoModelForSeq2SeqLM", "t5", None),
        ("bart", "AutoModelForSeq2SeqLM", "roberta", CORPUS),
    ],
)
def test_every_kind_of_encoder_reads_more_as_its_original_did(
    model_type, auto, style, corpus, tmp_path, short_stages
):
    layers = 3 if model_type == "t5" else 1  # with more than two, the hidden-state loss stops below the top
    original = save_model(tmp_path / "old", model_type, auto, style, num_hidden_layers=layers)
    new = vm.extend(original, CORPUS, add=8) if corpus else vm.extend(original, tokens=["baker", "farmer"])
    wanted, distances = word_states(original, auto, CORPUS[:20]), {}
    for method in ("auto", "mean"):
        result = models.move_model(original, new, tmp_path / method, corpus and corpus[20:300], method)
        distances[method] = np.square(word_states(result, auto, CORPUS[:20]) - wanted).sum()
        assert open_checkpoint(result).tied == open_checkpoint(original).tied
    assert distances["auto"] < distances["mean"]


@pytest.mark.parametrize(("model_type", "added"), [("gemma2", 20), ("phi", 4), ("phi", 20)])
def test_heads_that_are_capped_or_untied_or_biased_are_taught(
    model_type, added, tmp_path, short_stages, monkeypatch
):
    # A random model cannot tell its own text from the corpus, so holding new tokens down would undo the rest.
    monkeypatch.setattr(SuppressionLoss, "WEIGHT", 0)
    original = save_model(tmp_path / "old", model_type, CAUSAL, "chat", spare=3)
    new = vm.extend(original, CORPUS, add=added)
    results = {m: models.move_model(original, new, tmp_path / m, CORPUS[:400], m) for m in ("auto", "mean")}
    taught, mean = (next_token(result, " today the baker") for result in results.values())
    assert results["auto"].method == "distilled" and sum(taught.values()) == pytest.approx(1, abs=0.02)
    built = slice(len(new) - added, None)
    assert taught != mean and np.array_equal(
        tables(results["auto"]).input[: built.start], tables(original).input
    )
    if model_type == "phi":
        assert (
            (tables(results["auto"]).output[built] != tables(results["mean"]).output[built]).any(axis=1).all()
        )
    assert open_checkpoint(results["auto"]).tied == open_checkpoint(original).tied


def test_a_sentence_encoder_comes_closer_than_by_the_mean(tmp_path, short_stages):
    new = whole_words("bert")
    results = {m: models.move_model(encoder(), new, tmp_path / m, CORPUS, m) for m in ("auto", "mean")}
    distance = models.compare(encoder(), results, HELD_OUT).cosine_distance
    assert distance["auto"] < 0.9 * distance["mean"]


def test_a_replaced_vocabulary_is_taught_and_stops_writing_what_the_corpus_lacks(tmp_path):
    original = learned("llama")
    words = vm.from_tokens([*sorted({*"".join(CORPUS).replace(".", " .").split()}), "fol"])
    results = {
        m: models.move_model(original, words, tmp_path / m, CORPUS, m) for m in ("auto", "first-piece")
    }
    bits = models.compare(original, results, HELD_OUT).bits_per_byte
    assert results["auto"].method == "distilled" and bits["auto"] < bits["first-piece"]
    assert next_token(results["auto"], "today the baker")["fol"] < 0.01


def test_minutes_cut_every_stage_short(tmp_path):
    result = models.move_model(learned("llama"), whole_words("llama"), tmp_path / "m", CORPUS, minutes=1e-6)
    assert "time was up" in result.notes[0] and not open_checkpoint(result).tied


@pytest.mark.hub
def test_rows_taught_for_reading_do_not_swamp_a_tied_decoder(tmp_path, short_stages):
    name, question = "google-t5/t5-small", "translate English to German: The house is small."
    new = vm.extend(name, tokens=["croissant", "tamoxifen", "sourdough", "psoriasis"])
    result, answers = models.move_model(name, new, tmp_path / "m"), []
    for folder in (name, result):
        model, tokenizer = load_model(folder, "AutoModelForSeq2SeqLM")
        answers.append(model.generate(**tokenizer(question, return_tensors="pt"), max_new_tokens=8).tolist())
    assert result.method == "distilled" and answers[0] == answers[1]


@pytest.mark.hub
def test_a_term_is_repeated_about_as_the_original_repeats_its_pieces(tmp_path):
    import torch

    name, term = "distilbert/distilgpt2", " blood pressure"
    prompt, chances = f"My neighbour asked about{term} last week. My neighbour asked about", []
    for folder in (name, models.move_model(name, vm.extend(name, tokens=[term.strip()]), tmp_path / "m")):
        model, tokenizer = load_model(folder, CAUSAL)
        ids, wanted = tokenizer.encode(tokenizer.bos_token + prompt + term), tokenizer.encode(term)
        with torch.no_grad():
            found = model(torch.tensor([ids[:-1]])).logits[0, -len(wanted) :].softmax(1)
        chances.append(float(found[range(len(wanted)), wanted].prod()))
    assert len(wanted) == 1 and chances[1] > chances[0] / 2


def test_a_device_that_cannot_be_used_is_refused_even_by_auto(tmp_path):
    with pytest.raises(vm.VocabMoveError, match="device="):
        models.move_model(learned("llama"), whole_words("llama"), tmp_path / "m", CORPUS, device="abacus")


@pytest.fixture(scope="module")
def aligners():
    old = vm.load(learned("gpt2"))
    texts = ["хлеб the baker rolls é", "déjà folded"] * 3
    others = (vm.extend(old, texts, add=14), vm.fit(texts, like=old, size=280))
    return [Aligner(Change(vm.move(old, new)), None, ([0], []), 160) for new in others]


@given(
    st.lists(st.sampled_from([" the", " baker", " roll", "s", "хлеб", " ", "é", " déjà", "\n"]), min_size=1)
)
def test_both_readings_have_spelled_the_same_bytes_at_each_shared_end(aligners, words):
    for aligner in aligners:
        move = aligner.move
        spelled = [
            piece.spaced
            for piece in (*move.old.pieces, *(move.new.pieces[id] for id in aligner.change.built))
        ]
        (pair,) = aligner.pairs(["".join(words)])
        for each in (pair, with_echoes_spelled(aligner.prompted(pair))):
            assert each.ends[-1] == (len(each.teacher_ids) - 1, len(each.ids) - 1)
            for ends in each.ends:
                theirs, ours = (
                    b"".join(spelled[id] for id in ids[: at + 1])
                    for ids, at in zip(each[:2], ends, strict=True)
                )
                assert theirs == ours


def test_the_richest_stretches_reach_a_rare_token_before_they_exhaust_a_common_one():
    readings = [[1, 0, 0]] * 20 + [[0, 0, 0], [2, 0, 0]]
    taken = richest(readings, np.array([1, 2]), 3 * 10)
    assert len(taken) == 10 and 21 in taken and 20 not in taken
