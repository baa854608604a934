"""`auto` trains or refuses, and no run can spoil a finished model."""

from types import SimpleNamespace

import numpy as np
import pytest
from learned_models import CORPUS, HELD_OUT, learned, moved, whole_words
from tiny_models import fingerprint, read_json, read_tensors, save_checkpoint, save_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings import methods
from vocabmove.models.embeddings.training import budget, loop, resources
from vocabmove.models.embeddings.training.config import TrainingConfig
from vocabmove.models.embeddings.training.head import solver
from vocabmove.models.embeddings.training.head.solver import HeadSolver
from vocabmove.models.embeddings.training.student import Student
from vocabmove.models.runtime.runner import Runner

pytestmark = pytest.mark.models


def stop_after(steps, error, monkeypatch):
    """Raise from torch's optimiser, as an interrupt or a full GPU would."""
    import torch

    step, left = torch.optim.Adam.step, iter(range(steps))

    def step_or_stop(*arguments):
        if next(left, None) is None:
            raise error
        step(*arguments)

    monkeypatch.setattr(torch.optim.Adam, "step", step_or_stop)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("free_memory", 1, r"needs about [\d.]+ GB"), ("flops", 1e3, r"about [\d,]+ minutes.*minutes=")],
)
def test_a_run_that_cannot_finish_is_refused_with_its_estimate(name, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, name, lambda *_: value)
    with pytest.raises(vm.VocabMoveError, match=message + '.*method="mean"'):
        models.move_model(learned("llama"), whole_words("llama"), tmp_path / "m", CORPUS)
    assert not list(tmp_path.iterdir())


def test_minutes_allow_a_run_of_any_length(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "flops", lambda *_: 1e3)
    result = models.move_model(learned("llama"), whole_words("llama"), tmp_path / "m", CORPUS, minutes=1e-6)
    training = read_json(result.folder / "vocabmove.json")["training"]
    assert result.method == "distilled" and training["out_of_time"] and 0 < training["tokens"] < 2_000


def test_a_model_that_cannot_be_run_is_refused(tmp_path):
    folder = save_checkpoint(tmp_path / "old")
    with pytest.raises(vm.VocabMoveError):
        models.move_model(folder, vm.extend(folder, tokens=["kneaded"]), tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_an_error_in_training_is_raised_and_nothing_is_written(tmp_path, monkeypatch):
    source, new = learned("llama"), whole_words("llama")
    stop_after(2, ZeroDivisionError, monkeypatch)
    with pytest.raises(ZeroDivisionError):
        models.move_model(source, new, tmp_path / "m", CORPUS)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_is_kept_under_another_name(tmp_path, monkeypatch, capsys):
    source, new, whole = learned("llama"), whole_words("llama"), moved("llama", "auto")
    finished = models.move_model(source, new, tmp_path / "m", method="mean").folder
    before = fingerprint(finished)
    for name in ("m-interrupted", "m-interrupted-2"):
        with monkeypatch.context() as patch:
            stop_after(12, KeyboardInterrupt, patch)
            result = models.move_model(source, new, finished, CORPUS, overwrite=True)
        assert result.folder == tmp_path / name and name in capsys.readouterr().out
    assert fingerprint(finished) == before
    done, planned = (read_json(each.folder / "vocabmove.json")["training"] for each in (result, whole))
    assert done["interrupted"] and 0 < done["tokens"] < planned["tokens"]
    assert models.compare(source, {"kept": result}, HELD_OUT).loss_change["kept"] < 0.5


def test_an_interrupt_before_any_training_writes_nothing(tmp_path, monkeypatch):
    source, new = learned("llama"), whole_words("llama")
    stop_after(0, KeyboardInterrupt, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        models.move_model(source, new, tmp_path / "m", CORPUS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("corpus", [None, CORPUS[:2]])
def test_a_replacement_with_little_text_trains_on_what_the_original_writes(corpus, tmp_path):
    source = learned("llama")
    new = vm.fit(CORPUS, like=source, size=len(vm.load(source)) - 10)
    assert len(set(vm.load(source).tokens) - set(new.tokens)) > 0.1 * len(vm.load(source))
    results = {m: models.move_model(source, new, tmp_path / m, corpus, m) for m in ("auto", "mean")}
    bits = models.compare(source, results, HELD_OUT).bits_per_byte
    assert results["auto"].method == "distilled" and bits["auto"] < 0.95 * bits["mean"]


@pytest.mark.parametrize(
    ("model_type", "auto", "style"),
    [
        ("bert", "AutoModel", "bert"),
        ("bert", "AutoModelForSequenceClassification", "bert"),
        ("bert", "AutoModelForTokenClassification", "bert"),
        ("bert", None, None),
        ("llama", None, None),
    ],
)
def test_training_that_harms_the_task_loses_to_the_mean(model_type, auto, style, tmp_path, monkeypatch):
    source = save_model(tmp_path / "old", model_type, auto, style) if auto else learned(model_type)
    new = vm.extend(source, CORPUS, add=5)

    honest = Student.embeddings

    def spoiled(student):
        student.input.own.data.normal_(std=30)
        return honest(student)

    monkeypatch.setattr(Student, "embeddings", spoiled)
    kept, mean = (models.move_model(source, new, tmp_path / m, CORPUS, m) for m in ("auto", "mean"))
    for name, values in read_tensors(mean.folder).items():
        assert np.array_equal(read_tensors(kept.folder)[name], values)


@pytest.mark.parametrize("model_type", ["gemma", "gemma3_text", "cohere"])
def test_a_head_that_runtimes_always_tie_stays_tied(model_type, tmp_path):
    import transformers

    source = save_model(tmp_path / "old", model_type, "AutoModelForCausalLM", "gpt")
    result = models.move_model(
        source, vm.extend(source, CORPUS, add=40), tmp_path / "m", CORPUS, minutes=0.01
    )
    assert transformers.AutoConfig.from_pretrained(result).tie_word_embeddings


def wind_the_clock(monkeypatch, newton_cost):
    """It runs a second for each 100 tokens read, and `newton_cost` times that in a Newton step."""
    now, inputs, step = SimpleNamespace(seconds=0.0, solved=[]), Runner.inputs, HeadSolver.step

    def timed(runner, texts):
        now.seconds += sum(map(len, texts)) / 100
        return inputs(runner, texts)

    def timed_step(solver):
        now.solved.append(len(solver.samples[0].states))
        now.seconds += newton_cost * now.solved[-1] / 100
        return step(solver)

    monkeypatch.setattr(Runner, "inputs", timed)
    monkeypatch.setattr(HeadSolver, "step", timed_step)
    for module in (budget, loop):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(methods, "passes_a_minute", lambda *_: 9_000)
    return now


@pytest.mark.parametrize(
    ("read_only", "newton_cost", "lengths"),
    [
        (True, 0.1, (1, 3)),
        (False, 0.1, (1, 3)),
        (False, 0.2, (0.75, 2.25)),
        (False, 0.001, (0.75, 2.25)),  # in three minutes it would run out of text
    ],
)
def test_minutes_are_spent_and_buy_more_tokens(read_only, newton_cost, lengths, tmp_path, monkeypatch):
    """Beside a large model a Newton step is nearly free. Beside a small one in bfloat16 it is dear."""
    source, new, now = learned("llama"), whole_words("llama"), wind_the_clock(monkeypatch, newton_cost)
    tokens = []
    for minutes in lengths:
        now.seconds, now.solved = 0, []
        result = models.move_model(
            source, new, tmp_path / str(minutes), CORPUS, minutes=minutes, read_only=read_only
        )
        tokens.append(read_json(result.folder / "vocabmove.json")["training"]["tokens"])
        assert now.seconds == pytest.approx(60 * minutes, rel=0.1)
        assert read_only or len(now.solved) >= 5
    assert tokens[1] > 2.5 * tokens[0]


def test_the_head_reads_on_when_its_memory_is_full(tmp_path, monkeypatch):
    source, new, now = learned("llama"), whole_words("llama"), wind_the_clock(monkeypatch, 0)
    roomy = models.move_model(source, new, tmp_path / "roomy", CORPUS)
    assert max(now.solved) > 2000
    now.solved, width = [], read_json(roomy.folder / "config.json")["hidden_size"]
    monkeypatch.setattr(solver, "MOST_VALUES", 1000 * width)
    cramped = models.move_model(source, new, tmp_path / "cramped", CORPUS)
    assert max(now.solved) == 1000
    (wanted, best), (read, loss) = (
        read_json(each.folder / "vocabmove.json")["training"]["history"][-1] for each in (roomy, cramped)
    )
    assert read == wanted and loss == pytest.approx(best, rel=0.1)


def test_a_gpu_is_not_expected_to_outrun_python(monkeypatch):
    """A timed run that planned for its arithmetic alone would spend its minutes on preparing text."""
    import torch

    source, speeds = open_checkpoint(learned("llama")), {}
    for device in ("cpu", "cuda"):
        monkeypatch.setattr(resources, "choose_device", lambda _, device=device: torch.device(device))
        for flops in (1e14, 1e15):
            monkeypatch.setattr(resources, "flops", lambda *_, flops=flops: flops)
            speeds[device, flops] = resources.passes_a_minute(source, TrainingConfig("float32"))
    assert speeds["cpu", 1e15] == pytest.approx(10 * speeds["cpu", 1e14])
    assert speeds["cuda", 1e15] == speeds["cuda", 1e14] < speeds["cpu", 1e14] / 100


def test_eight_billion_parameters_in_bfloat16_fit_a_24_gb_gpu():
    shapes = {"embed": (128_256, 4096), "head": (128_256, 4096), "body": (32, 218_112_000)}  # Llama 3
    stored = {name: SimpleNamespace(shape=shape) for name, shape in shapes.items()}
    model = SimpleNamespace(stored=stored, layout=SimpleNamespace(inputs=["embed"], outputs=["head"]))
    assert resources.training_memory(model, 2, on_cpu=False) == pytest.approx(20.3e9, rel=0.01)
