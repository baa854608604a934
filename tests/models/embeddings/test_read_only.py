"""A model that reads new tokens and writes old ones, checked through plain transformers."""

import functools
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learned_models import HELD_OUT, learned, sentences, whole_words
from tiny_models import load_model, read_json, read_tensors, save_model

import vocabmove as vm
from vocabmove import models
from vocabmove.models.checkpoint.read import open_checkpoint
from vocabmove.models.embeddings.change import Change, each_matrix
from vocabmove.models.embeddings.training import low_rank, reading
from vocabmove.models.embeddings.training.alignment import Aligner, spelled_from
from vocabmove.models.embeddings.training.data import PairData
from vocabmove.models.embeddings.training.losses import HiddenStateLoss, NextTokenKL
from vocabmove.models.embeddings.training.schedule import Schedule, schedule_for
from vocabmove.models.embeddings.training.student import Batch
from vocabmove.models.evaluation.copying import FRAME
from vocabmove.models.runtime.runner import open_runner

pytestmark = pytest.mark.models

CAUSAL = "AutoModelForCausalLM"
CORPUS = ["".join(sentences(3, seed)) for seed in range(100, 500)]
_home = tempfile.TemporaryDirectory(prefix="read-only-")


@functools.cache
def phrases(model_type):
    return vm.extend(learned(model_type), CORPUS, add=30, phrases=True)


@functools.cache
def moved(model_type, method="auto", **options):
    output = Path(_home.name, "-".join([model_type, method, *options]))
    return models.move_model(learned(model_type), phrases(model_type), output, CORPUS, method, **options)


def untrained_student():
    source, move = learned("llama"), moved("llama", "mean").move
    runner, old = open_runner(source), open_checkpoint(source).embeddings()
    aligner = Aligner(Change(move), old, ([0], []), 160)
    runner.use(aligner.join(each_matrix(old, move.apply)))
    return runner, aligner, move


def divergence(model_type, folder):
    """From the original's next token, after prompts that each model reads in its own tokens."""
    import torch

    found = []
    for model, tokenizer in (load_model(each, CAUSAL) for each in (learned(model_type), folder)):
        prompts = [text.rsplit(" ", cut)[0] for text in HELD_OUT for cut in (1, 2, 3)]
        ids = [
            [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)] for text in prompts
        ]
        with torch.no_grad():
            found.append(torch.stack([model(torch.tensor([row])).logits[0, -1] for row in ids]))
    wanted, ours = found[0].log_softmax(1), found[1][:, : found[0].shape[1]].log_softmax(1)
    return float((wanted.exp() * (wanted - ours)).sum(1).mean()), float(
        found[1].softmax(1)[:, wanted.shape[1] :].sum(1).mean()
    )


def changed_tensors(model_type, folder):
    old, new = read_tensors(learned(model_type)), read_tensors(folder)
    assert new.keys() - old.keys() == {"lm_head.weight"}
    return {
        name: new[name] - old[name]
        for name in old
        if old[name].shape == new[name].shape
        if (old[name] != new[name]).any()
    }


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_phrases_are_read_as_their_words_and_never_written(model_type):
    result, size = moved(model_type), len(vm.load(learned(model_type)))
    assert divergence(model_type, result)[0] < 0.2 * divergence(model_type, moved(model_type, "mean"))[0]
    model, tokenizer = load_model(result, CAUSAL)
    inputs = tokenizer([HELD_OUT[0][:40]] * 16, return_tensors="pt")
    written = model.generate(**inputs, do_sample=True, top_k=0, temperature=50.0, max_new_tokens=20)
    assert inputs.input_ids.max() >= size > written[:, inputs.input_ids.shape[1] :].max()
    assert divergence(model_type, result)[1] < 0.005  # for a runtime that ignores suppress_tokens


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_the_record_names_each_weight_that_got_a_low_rank_change(model_type, tmp_path, monkeypatch):
    monkeypatch.setattr(low_rank, "RANK", 4)  # these models are no wider than the usual rank
    result = models.move_model(learned(model_type), phrases(model_type), tmp_path, CORPUS)
    changes, body = (
        changed_tensors(model_type, result.folder),
        read_json(result.folder / "vocabmove.json")["body"],
    )
    assert sorted(changes) == body["tensors"] and len(changes) >= 4
    assert all(np.linalg.matrix_rank(change, tol=1e-4) <= body["rank"] == 4 for change in changes.values())
    assert "low-rank" in (result.folder / "README.md").read_text() and "low-rank" in repr(result)


def test_a_head_that_stays_tied_learns_to_hold_phrases_down():
    trained, untrained = (moved("gpt2", method, keep_tied=True) for method in ("auto", "mean"))
    assert open_checkpoint(trained).tied
    assert all(np.array(divergence("gpt2", trained)) < 0.3 * np.array(divergence("gpt2", untrained)))


def test_freeze_old_leaves_the_body_to_the_byte():
    result = moved("llama", freeze_old=True)
    assert not changed_tensors("llama", result.folder) and "body" not in read_json(
        result.folder / "vocabmove.json"
    )
    assert divergence("llama", result)[0] < 0.5 * divergence("llama", moved("llama", "mean"))[0]


@pytest.mark.parametrize("model_type", ["gpt2", "gpt_neox", "phi3", "opt", "falcon"])
def test_the_merged_weights_do_what_the_trained_change_did(model_type, tmp_path):
    import torch

    from vocabmove.models.checkpoint.plan import plan_folder
    from vocabmove.models.checkpoint.write import write_folder

    runner = open_runner(save_model(tmp_path / "old", model_type, CAUSAL, "gpt"))
    change, ids = low_rank.BodyChange(runner, seed=0), torch.arange(5, 25)[None]
    with torch.no_grad():
        for values in change.parameter_groups(1)[1]["params"]:
            values.normal_()
        with low_rank.applied(runner, change.factors()):
            trained = runner.network(ids).logits
        assert not runner.network(ids).logits.allclose(trained, atol=1e-3)
        embeddings = runner.source.embeddings()
        embeddings.body.update(change.stored())
        write_folder(plan_folder(runner.source), embeddings, tmp_path / "new", {})
        assert load_model(tmp_path / "new", CAUSAL)[0](ids).logits.allclose(trained, atol=1e-4)


def test_only_phrases_are_read_only_by_default(tmp_path):
    def suppressed(new, name, source=None, **options):
        result = models.move_model(source or learned("llama"), new, tmp_path / name, method="mean", **options)
        return read_json(result.folder / "generation_config.json").get("suppress_tokens", [])

    size = len(vm.load(learned("llama")))
    assert not suppressed(whole_words("llama"), "words")
    assert not suppressed(vm.extend(learned("llama"), tokens=["the baker"]), "term")
    assert not suppressed(phrases("llama"), "asked", read_only=False)
    assert suppressed(whole_words("llama"), "read", read_only=True) == list(range(size, size + 25))
    more = vm.extend(moved("llama"), tokens=["sourdough"])
    assert suppressed(more, "more", moved("llama")) == list(range(size, len(more)))


def test_a_trim_keeps_the_spelling_of_each_read_only_token(tmp_path):
    source = moved("llama")
    result = models.move_model(
        source, vm.trim(source, CORPUS[:3], size=len(source.vocabulary) - 12), tmp_path / "m"
    )
    spellings, pieces = read_json(result.folder / "vocabmove.json")["read_only"], result.vocabulary.pieces
    assert 0 < len(spellings) < 30
    assert read_json(result.folder / "generation_config.json")["suppress_tokens"] == list(map(int, spellings))
    for id, ids in spellings.items():
        assert b"".join(pieces[part].spaced for part in ids) == pieces[int(id)].spaced
    assert "low-rank" in (result.folder / "README.md").read_text()
    with pytest.raises(vm.VocabMoveError, match="Calibrate that earlier folder"):
        models.calibrate(result, CORPUS, tmp_path / "calibrated")


def test_calibrating_goes_on_reading_and_writes_no_phrase(tmp_path):
    start = moved("llama", "mean")
    result = models.calibrate(start, CORPUS, tmp_path / "out", 8192)
    assert divergence("llama", result)[0] < 0.5 * divergence("llama", start)[0]
    assert divergence("llama", result)[1] < 0.005
    for name, key in (("generation_config.json", "suppress_tokens"), ("vocabmove.json", "read_only")):
        assert read_json(result.folder / name)[key] == read_json(start.folder / name)[key]


def test_with_no_corpus_the_original_writes_the_text(tmp_path):
    result = models.move_model(learned("llama"), phrases("llama"), tmp_path / "m")
    assert divergence("llama", result)[0] < divergence("llama", moved("llama", "mean"))[0]


@pytest.mark.parametrize(
    ("model_type", "new", "message"),
    [
        ("bert", lambda: whole_words("bert"), "for causal models"),
        ("llama", lambda: vm.from_tokens(["folds", "rolls"]), "drops some of those"),
    ],
)
def test_what_could_not_be_written_is_refused(model_type, new, message, tmp_path):
    with pytest.raises(vm.VocabMoveError, match=message):
        models.move_model(learned(model_type), new(), tmp_path / "m", method="mean", read_only=True)
    assert not list(tmp_path.iterdir())


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**16), st.booleans())
def test_teacher_and_student_have_read_the_same_text_wherever_they_are_compared(seed, is_chat):
    move = moved("llama", "mean").move
    aligner = Aligner(Change(move), None, ([0], []), 160)
    data = reading.ReadingData(aligner, ["User: ", "\nModel: "] if is_chat else None, random.Random(seed))
    pairs = data.gather(HELD_OUT, [], PairData([], []), Schedule(0, reading=600)).training
    spelled = [piece.spaced for piece in (*move.old.pieces, *move.new.pieces[len(move.old) :])]
    for pair in pairs:
        for ends in pair.ends:
            theirs, ours = (
                b"".join(spelled[id] for id in ids[: at + 1]) for ids, at in zip(pair[:2], ends, strict=True)
            )
            assert theirs == ours
    assert any(pair.ids[-4:] == pair.teacher_ids[-4:] != pair.ids[:4] for pair in pairs)


def test_the_reading_loss_is_the_divergence_with_the_prompt_counting_less():
    import torch

    runner, aligner, move = untrained_student()
    (whole,) = aligner.pairs(CORPUS[:1])
    pair = spelled_from(whole, len(whole.teacher_ids) // 2)
    loss = NextTokenKL(runner, aligner, writes=False, cache=False)
    loss.TOP_K = len(move.old)

    theirs, ours = (
        runner.network(torch.tensor([ids])).logits[0, :, : len(move.old)].log_softmax(1) for ids in pair[:2]
    )
    wanted = [
        float(theirs[a].exp() @ (theirs[a] - ours[b])) * (0.3 if max(pair.ids[b:]) >= len(move.old) else 1)
        for a, b in pair.ends[:-1]
    ]
    assert float(loss(Batch(runner, [pair]))) == pytest.approx(np.mean(wanted), rel=1e-3)


def test_an_echo_follows_the_teacher_until_it_is_plain_that_it_is_one():
    import torch

    runner, aligner, move = untrained_student()
    loss = NextTokenKL(runner, aligner, writes=False, cache=False)
    loss.TOP_K = len(move.old)
    data = reading.ReadingData(aligner, None, random.Random(0))
    pairs = data.gather(HELD_OUT, [], PairData([], []), Schedule(0, reading=1200)).training
    echoes = [pair for pair in pairs if pair.echo_from and max(pair.ids[pair.scored[0][1] :]) < len(move.old)]
    assert len(echoes) > 3

    wanted = []
    for pair in echoes:
        theirs, ours = (
            runner.network(torch.tensor([ids])).logits[0, :, : len(move.old)].log_softmax(1)
            for ids in pair[:2]
        )
        wanted += [float(theirs[a].exp() @ (theirs[a] - ours[b])) for a, b in pair.scored[:2]]
        wanted += [-loss.ECHO_WEIGHT * float(ours[b, pair.ids[b + 1]]) for _, b in pair.scored[2:]]
    assert float(loss(Batch(runner, echoes))) == pytest.approx(np.mean(wanted), rel=1e-3)


@pytest.mark.parametrize("share", [0, 0.4])
def test_a_phrase_stands_for_its_first_word_as_well_as_its_last(share):
    import torch

    runner, aligner, move = untrained_student()
    (pair,) = aligner.pairs(CORPUS[:1])
    theirs = runner.hidden_states([pair.teacher_ids])[0]
    spans = theirs.split([1, *(len(move.sources[id]) for id in pair.ids[1:])])
    loss = HiddenStateLoss(runner, [pair], cache=False, first_share=share)

    def distance(first):
        states = torch.stack([first * span[0] + (1 - first) * span[-1] for span in spans])
        return float(loss(SimpleNamespace(examples=[pair], hidden_states=states[None])))

    assert distance(share) < 1e-8 and distance(share + 0.2) > 1e-3


def test_more_phrases_get_more_reading_up_to_a_limit():
    changes = (SimpleNamespace(trainable=range(count)) for count in (100, 1_200, 1_500, 2_000, 20_000))
    few, usual, many, more, most = (
        schedule_for(change, "causal", untied_head=False, read_only=True).reading for change in changes
    )
    assert few == usual < many < more == most


def test_no_echo_is_in_the_frame_that_the_verdict_measures():
    words = {
        word for frame in (*reading.FRAMES, reading.REQUESTS) for word in " ".join(frame).lower().split()
    }
    assert not words & (set(FRAME.lower().split()) - {"the"})


def test_the_estimate_gives_the_size_that_is_written(tmp_path):
    source, trimmed = (
        learned("llama"),
        vm.trim(learned("llama"), CORPUS[:2], size=len(vm.load(learned("llama"))) - 9),
    )
    for number, new in enumerate([phrases("llama"), whole_words("llama"), trimmed]):
        found = models.estimate(source, new, CORPUS)
        result = (
            moved("llama") if not number else models.move_model(source, new, tmp_path / str(number), CORPUS)
        )
        size = sum(values.nbytes for values in read_tensors(result.folder).values())
        assert found.megabytes_after == pytest.approx(size / 1e6)
        assert (found.unties_head, bool(found.minutes)) == (number < 2, number < 2)
