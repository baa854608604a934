"""The row methods on models that have learned something, and the reports that compare them."""

import pytest
from learned_models import CORPUS, HELD_OUT, learned, moved, whole_words
from tiny_models import load_model, save_model

import vocabmove as vm
from vocabmove import models

pytestmark = pytest.mark.models


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_auto_beats_the_mean_which_beats_noise(model_type):
    candidates = {method: moved(model_type, method) for method in ("noise", "mean", "first-piece", "auto")}
    frame = models.compare(learned(model_type), candidates, HELD_OUT)
    bits = frame.bits_per_byte
    assert candidates["auto"].method == "fitted"
    assert bits["auto"] < 0.9 * bits["mean"] and bits["auto"] < bits["first-piece"] < bits["noise"]
    assert frame.loss_change.tolist() == pytest.approx((bits / bits["original"] - 1).tolist())
    assert frame.tokens_saved.tolist() == pytest.approx(
        (1 - frame.tokens / frame.tokens["original"]).tolist()
    )
    assert (frame.change_low <= frame.loss_change).all() and (frame.loss_change <= frame.change_high).all()


def test_fitting_is_repeatable_and_leaves_a_live_model_alone(tmp_path):
    model, tokenizer = load_model(learned("gpt2"), "AutoModelForCausalLM")
    before = {name: values.clone() for name, values in model.state_dict().items()}
    again = models.move_model(model, whole_words("gpt2"), tmp_path / "again", CORPUS, tokenizer=tokenizer)
    assert all(values.equal(before[name]) for name, values in model.state_dict().items())
    first, second = (load_model(path, "AutoModelForCausalLM")[0] for path in (again, moved("gpt2", "auto")))
    assert first.lm_head.weight.equal(second.lm_head.weight)


def test_fitting_leaves_the_end_of_text_alone():
    old, new = (load_model(m, "AutoModelForCausalLM") for m in (learned("llama"), moved("llama", "auto")))
    assert new[0].lm_head.weight[new[1].eos_token_id].equal(old[0].lm_head.weight[old[1].eos_token_id])


def test_auto_does_not_fit_a_head_whose_logits_are_capped(tmp_path):
    folder = save_model(tmp_path / "old", "gemma2", "AutoModelForCausalLM", "gpt")
    result = models.move_model(folder, vm.extend(folder, CORPUS, add=10), tmp_path / "new", CORPUS)
    assert result.method == "first-piece" and "caps its logits" in result.notes[0]


def test_auto_keeps_a_masked_model_tied():
    assert moved("bert", "auto").method == "mean"


def test_the_verdict_says_how_much_shorter_how_much_worse_and_what_next():
    found = models.verdict(learned("gpt2"), moved("gpt2", "noise"), HELD_OUT)
    length, loss, advice = str(found).splitlines()
    assert found.tokens_saved > 0 and f"{found.tokens_saved:.1%} shorter" in length
    assert found.loss_change > 0 and f"{found.loss_change:.1%} worse" in loss
    assert 'method="auto"' in advice
    assert "models.calibrate" in models.verdict(learned("bert"), moved("bert", "noise"), HELD_OUT).advice
    backwards = str(models.verdict(moved("gpt2", "noise"), learned("gpt2"), HELD_OUT))
    assert "longer" in backwards and "better" in backwards and "saves no tokens" in backwards
    assert "just as good" in str(models.verdict(learned("gpt2"), learned("gpt2"), HELD_OUT[:1]))


@pytest.mark.parametrize("model_type", ["gpt2", "bert"])
def test_the_damage_adds_up_to_the_whole_change(model_type):
    original, result = learned(model_type), moved(model_type, "text-mean")
    frame, totals = (
        models.damage(original, result, HELD_OUT),
        models.compare(original, {"m": result}, HELD_OUT),
    )
    bits = totals.iloc[:, 0] * totals["bytes" if model_type == "gpt2" else "words"]
    assert [frame.original @ frame.words, frame.moved @ frame.words] == pytest.approx(bits.tolist(), rel=1e-4)
    assert frame.index[0] == "copied" and len(frame) > 1


def test_the_damage_is_traced_along_the_route_that_built_the_rows(tmp_path):
    new = vm.fit(CORPUS, like=vm.load(learned("bert")), size=75)
    for method, has_false_markers in (("text-mean", True), ("mean", False)):
        result = models.move_model(learned("bert"), new, tmp_path / method, method=method)
        assert ("false marker" in models.damage(learned("bert"), result, HELD_OUT).index) == has_false_markers


def test_generation_is_seeded_and_counts_its_bytes():
    import torch

    state = torch.get_rng_state()
    first, again = (models.generate(learned("gpt2"), [" today the", ""], tokens=12) for _ in range(2))
    assert first.continuation.tolist() == again.continuation.tolist() and torch.get_rng_state().equal(state)
    assert first.bytes.tolist() == [len(text.encode()) for text in first.continuation]
    assert " the " in "".join(first.continuation) and first.tokens.max() == 12


def test_plots_draw_a_bar_or_a_point_for_each_model():
    from matplotlib.figure import Figure

    names = {"extend, 40": "mean", "extend, $40": "noise", "other, 40": "auto"}
    frame = models.compare(learned("gpt2"), {name: moved("gpt2", names[name]) for name in names}, HELD_OUT)
    left, right = (figure := Figure()).subplots(1, 2)
    assert models.plots.changes(frame, left) is left and models.plots.frontier(frame, right) is right
    assert [bar.get_width() for bar in left.patches] == frame.loss_change.tolist()[1:]
    assert [len(line[0].get_xdata()) for line in right.containers] == [2, 1]
    figure.draw_without_rendering()


def test_refusals():
    with pytest.raises(vm.VocabMoveError, match="masked model cannot be compared with a causal"):
        models.verdict(learned("gpt2"), learned("bert"), HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="Name the moved models"):
        models.compare(learned("gpt2"), [learned("gpt2")], HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="no record of a move"):
        models.damage(learned("gpt2"), learned("gpt2"), HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="needs a causal model"):
        models.generate(learned("bert"), ["the"])
