from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from learned_models import CORPUS, HELD_OUT, encoder, learned, moved, whole_words
from tiny_models import fingerprint, load_model, read_json, read_tensors, save_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings.training import finetuning
from vocabmove.models.embeddings.training.student import LearningRates, Student
from vocabmove.models.runtime.runner import Runner, open_runner
from vocabmove.models.runtime.windows import Window

pytestmark = pytest.mark.models

VOCABULARY_TENSORS = ("wte.", "embed_tokens.", "word_embeddings.", "lm_head.", "predictions.bias")


def changed(before, after):
    old, new = read_tensors(before), read_tensors(after)
    return {name for name in new if name not in old or old[name].tobytes() != new[name].tobytes()}


def loss_change(before, after):
    return models.compare(before, {"after": after}, HELD_OUT).loss_change["after"]


@pytest.mark.parametrize(
    ("model_type", "method", "keep_tied"),
    [
        ("gpt2", "mean", False),
        ("gpt2", "mean", True),
        ("llama", "first-piece", False),
        ("bert", "mean", False),
    ],
)
def test_held_out_loss_falls_and_only_vocabulary_tensors_change(model_type, method, keep_tied, tmp_path):
    start = moved(model_type, method)
    before = fingerprint(start.folder)
    result = models.calibrate(start, iter(CORPUS), tmp_path / "out", 8192, keep_tied=keep_tied)
    assert loss_change(start, result) < -0.01
    names = changed(start.folder, result.folder)
    assert names and all(any(part in name for part in VOCABULARY_TENSORS) for name in names)
    assert fingerprint(start.folder) == before and 7500 < result.history[-1][0] <= 8192
    model = load_model(result, "AutoModelForMaskedLM" if model_type == "bert" else "AutoModelForCausalLM")[0]
    is_tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert is_tied == (keep_tied or model_type == "bert")
    assert any("parameters" in note for note in result.notes) == (method == "mean" and not is_tied)
    assert read_json(result.folder / "vocabmove.json")["earlier"]["method"] == start.method
    old_rows = open_checkpoint(learned(model_type)).embeddings().input
    assert np.array_equal(open_checkpoint(result).embeddings().input[: len(old_rows)], old_rows)


@pytest.mark.parametrize("keep_tied", [False, True])
def test_a_replaced_vocabulary_learns_from_the_next_token(keep_tied, tmp_path):
    words = vm.from_tokens(sorted({*"".join(CORPUS).replace(".", " .").split()}))
    start = models.move_model(learned("gpt2"), words, tmp_path / "moved", method="mean")
    result = models.calibrate(start, CORPUS, tmp_path / "out", 4096, keep_tied=keep_tied)
    assert result.history[-1][1] < 0.9 * result.history[0][1] and open_checkpoint(result).tied == keep_tied


def test_a_sentence_encoder_comes_closer_to_its_original(tmp_path):
    start = models.move_model(encoder(), whole_words("bert"), tmp_path / "moved", method="mean")
    result = models.calibrate(start, CORPUS, tmp_path / "out", 8192, original=encoder())
    texts = [text for length in (30, 60, 120) for text in models.passages(HELD_OUT, length=length)]
    distance = models.compare(encoder(), {"moved": start, "calibrated": result}, texts).cosine_distance
    assert distance["calibrated"] < 0.95 * distance["moved"]


@pytest.mark.parametrize("model_type", ["gemma2", "gpt_neox", "phi", "roberta"])
def test_other_architectures_learn_and_load(model_type, tmp_path):
    auto, style = (
        ("AutoModelForMaskedLM", "roberta") if model_type == "roberta" else ("AutoModelForCausalLM", "gpt")
    )
    folder = save_model(tmp_path / "old", model_type, auto, style, spare=3)
    result = models.calibrate(folder, CORPUS, tmp_path / "out", 2048)
    assert loss_change(folder, result) < 0
    assert load_model(result, auto)[0].config.vocab_size == read_json(folder / "config.json")["vocab_size"]


@pytest.mark.parametrize(("model_type", "untied_head"), [("gpt2", False), ("llama", True), ("bert", False)])
def test_what_is_trained_is_what_is_written(model_type, untied_head):
    import torch

    runner, window = open_runner(moved(model_type, "mean")), [Window(list(range(5, 45)), list(range(6, 46)))]
    state = runner.source.embeddings()
    state = replace(state, output=state.input) if untied_head else state
    for _ in range(2):  # the second stage begins with the first one's embeddings
        student = Student(
            runner, state, np.arange(10, 30), np.eye(20, 3), LearningRates(1, 1, 1), trains_untied_head=True
        )
        with torch.no_grad(), student.installed():
            for values in (values for group in student.parameter_groups() for values in group["params"]):
                values.normal_(std=0.3 * values.requires_grad)
            trained = runner.logits(window)[0]
        runner.use(state := student.embeddings())
        assert torch.allclose(runner.logits(window)[0], trained, atol=1e-3)


def test_a_seed_gives_the_same_bytes(tmp_path):
    one, again, other = (
        models.calibrate(learned("gpt2"), CORPUS, tmp_path / name, 1000, seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert not changed(one.folder, again.folder) and changed(one.folder, other.folder)
    assert one.history[-1][0] == 1000


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_training_that_goes_wrong_leaves_the_start(rate, tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "TIED_RATES", LearningRates(rate))
    result = models.calibrate(learned("gpt2"), CORPUS, tmp_path / "out", 1024, keep_tied=True)
    assert not changed(learned("gpt2"), result.folder) and "No state did better" in result.notes[0]


@pytest.mark.parametrize("again", [False, True])
def test_an_interrupt_keeps_what_was_learned_unless_it_is_repeated(again, tmp_path, monkeypatch):
    start, logits, calls = moved("bert", "mean"), Runner.logits, count()

    def logits_or_interrupt(*arguments):
        if (call := next(calls)) == 40 or (again and call > 40):
            raise KeyboardInterrupt
        return logits(*arguments)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Runner, "logits", logits_or_interrupt)
        result = models.calibrate(start, CORPUS, tmp_path / "out", 10**5)
    assert [path.name for path in tmp_path.iterdir()] == ([] if again else ["out-interrupted"])
    if not again:
        done = read_json(result.folder / "vocabmove.json")["calibration"]
        assert result.interrupted and done["interrupted"] and 5_000 < done["tokens"] < 15_000
        assert loss_change(start, result) < -0.01


@pytest.mark.parametrize("start", [lambda: learned("gpt2"), lambda: moved("gpt2", "mean")])
def test_minutes_end_a_run_that_its_tokens_would_not(start, tmp_path):
    result = models.calibrate(start(), CORPUS, tmp_path / "out", 10**7, minutes=1e-6)
    assert result.notes[0].startswith("Time was up") and not result.interrupted
    assert result.history[-1][0] < 2_000


def test_frozen_old_rows_stay_in_the_head_too(tmp_path):
    result = models.calibrate(moved("gpt2", "mean"), CORPUS, tmp_path / "out", 2048, freeze_old=True)
    old, new = open_checkpoint(learned("gpt2")).embeddings().input, open_checkpoint(result).embeddings()
    assert np.array_equal(new.input[: len(old)], old) and np.array_equal(new.output[: len(old)], old)


def test_half_precision_stays_half_precision(tmp_path):
    model, tokenizer = load_model(moved("gpt2", "mean"), "AutoModelForCausalLM")
    result = models.calibrate(model.half(), CORPUS, tmp_path / "out", 1024, tokenizer=tokenizer)
    assert {values.dtype for values in read_tensors(result.folder).values()} == {np.dtype("float16")}
    assert result.history[-1][1] < result.history[0][1]


def test_a_corpus_of_a_few_lines_is_enough(tmp_path):
    result = models.calibrate(learned("gpt2"), vm.read_corpus("pastry"), tmp_path / "out", 1024)
    assert min(loss for _, loss in result.history) < result.history[0][1]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ([], {}, "corpus is empty"),
        (["the baker"], {}, "too few words"),
        ("corpus.txt", {}, "read_corpus"),
        (CORPUS, {"tokens": 0}, "tokens must be"),
        (CORPUS, {"original": "other"}, "for sentence encoders"),
        (CORPUS, {"minutes": -1}, "minutes must be"),
        (CORPUS, {"keep_tied": "false"}, "True or False"),
        (CORPUS, {"freeze_old": True}, "nothing can be trained"),
    ],
)
def test_refusals_write_nothing(corpus, options, message, tmp_path):
    with pytest.raises(vm.VocabMoveError, match=message):
        models.calibrate(learned("gpt2"), corpus, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_source_and_an_earlier_output_are_safe():
    with pytest.raises(vm.VocabMoveError, match="never written"):
        models.calibrate(learned("gpt2"), CORPUS, learned("gpt2"), overwrite=True)
    with pytest.raises(vm.VocabMoveError, match="overwrite=True"):
        models.calibrate(learned("gpt2"), CORPUS, moved("gpt2", "mean"))


def test_after_noise_no_embedding_counts_as_old_however_often_it_is_calibrated(tmp_path):
    once = models.calibrate(moved("gpt2", "noise"), CORPUS, tmp_path / "once", 1024)
    twice = models.calibrate(once, CORPUS, tmp_path / "twice", 2048)
    the = vm.load(once).ids["Ġthe"]
    assert not np.array_equal(*(open_checkpoint(each).embeddings().input[the] for each in (once, twice)))
