import numpy as np
import pytest
from learned_models import CORPUS, HELD_OUT, encoder, learned, moved, whole_words
from tiny_models import fingerprint, load_model, read_json, read_tensors, save_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.running.runner import open_runner
from vocabmove.models.running.windows import Window
from vocabmove.models.tuning import adjusting, training

pytestmark = pytest.mark.models

VOCABULARY_TENSORS = ("wte.", "embed_tokens.", "word_embeddings.", "lm_head.", "predictions.bias")


def changed(before, after):
    old, new = read_tensors(before), read_tensors(after)
    return {name for name in new if name not in old or old[name].tobytes() != new[name].tobytes()}


@pytest.mark.parametrize(
    ("model_type", "method", "keep_tied"),
    [("gpt2", "mean", False), ("gpt2", "mean", True), ("llama", "auto", False), ("bert", "mean", False)],
)
def test_held_out_loss_falls_and_only_vocabulary_tensors_change(model_type, method, keep_tied, tmp_path):
    start = moved(model_type, method)
    before = fingerprint(start.folder)
    result = models.calibrate(start, iter(CORPUS), tmp_path / "out", 8192, keep_tied=keep_tied)
    assert models.verdict(start, result, HELD_OUT).loss_change < -0.01
    names = changed(start.folder, result.folder)
    assert names and all(any(part in name for part in VOCABULARY_TENSORS) for name in names)
    assert fingerprint(start.folder) == before and 8000 < result.history[-1][0] <= 8192
    model = load_model(result, "AutoModelForMaskedLM" if model_type == "bert" else "AutoModelForCausalLM")[0]
    is_tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert is_tied == (keep_tied or model_type == "bert")
    assert any("parameters" in note for note in result.notes) == (method == "mean" and not is_tied)
    assert read_json(result.folder / "vocabmove.json")["earlier"]["method"] == start.method


def test_a_sentence_encoder_comes_closer_to_its_original(tmp_path):
    start = models.move_model(encoder(), whole_words("bert"), tmp_path / "moved")
    result = models.calibrate(start, CORPUS, tmp_path / "out", 4096, original=encoder())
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
    assert models.verdict(folder, result, HELD_OUT).loss_change < 0
    assert load_model(result, auto)[0].config.vocab_size == read_json(folder / "config.json")["vocab_size"]


@pytest.mark.parametrize(("model_type", "method"), [("gpt2", "mean"), ("llama", "auto"), ("bert", "mean")])
def test_what_is_trained_is_what_is_written(model_type, method):
    import torch

    runner = open_runner(moved(model_type, method))
    start, window = runner.source.tables(), [Window(list(range(5, 45)), list(range(6, 46)))]
    built = np.arange(len(start.input)) % 3 == 0
    adjustment = adjusting.Adjustment(runner, start, np.arange(10, 30), built)
    for _ in range(2):  # the second stage begins with the first one's tables in the runner
        with torch.no_grad(), adjustment:
            for values in (adjustment.rows[:-1], adjustment.map, adjustment.bias):
                values.normal_(std=0.3)
            trained = runner.logits(window)[0]
        runner.use(adjustment.tables())
        assert torch.allclose(runner.logits(window)[0], trained, atol=1e-3)


def test_a_seed_gives_the_same_bytes(tmp_path):
    one, again, other = (
        models.calibrate(moved("gpt2", "mean"), CORPUS, tmp_path / name, 1000, seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert not changed(one.folder, again.folder) and changed(one.folder, other.folder)
    assert one.history[-1][0] == 1000


@pytest.mark.parametrize("rate", [1e3, float("nan")])
def test_training_that_goes_wrong_leaves_the_start(rate, tmp_path, monkeypatch):
    monkeypatch.setattr(adjusting, "ROW_RATE", 1e3)
    monkeypatch.setattr(
        adjusting.Adjustment, "scale", property(lambda _: rate, lambda *_: None), raising=False
    )
    result = models.calibrate(learned("gpt2"), CORPUS, tmp_path / "out", 1024, keep_tied=True)
    assert not changed(learned("gpt2"), result.folder) and "unchanged" in result.notes[0]


@pytest.mark.parametrize("interrupts", [1, 2])
def test_an_interrupt_keeps_the_best_state_so_far(interrupts, tmp_path, monkeypatch):
    step = training.Training._step

    def interrupt(*_):
        raise KeyboardInterrupt

    def step_then_interrupt(self, *arguments):
        step(self, *arguments)
        if self.spent > 19_000:
            if interrupts == 2:
                monkeypatch.setattr(self.objective, "validate", interrupt)
            interrupt()

    monkeypatch.setattr(training.Training, "_step", step_then_interrupt)
    with pytest.warns(vm.VocabMoveWarning, match="Interrupted"):
        result = models.calibrate(moved("gpt2", "mean"), CORPUS, tmp_path / "out", 10**6)
    assert result.interrupted and len(result.history) == 4 - interrupts
    assert models.verdict(moved("gpt2", "mean"), result, HELD_OUT).loss_change < -0.05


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
