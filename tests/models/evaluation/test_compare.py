"""The reports that set moved models beside their original."""

import gc
import weakref

import pytest
from learned_models import CORPUS, HELD_OUT, learned, moved

import vocabmove as vm
from vocabmove import models

pytestmark = pytest.mark.models


def test_each_change_is_a_share_of_the_originals_figure():
    candidates = {method: moved("gpt2", method) for method in ("noise", "mean")}
    frame = models.compare(learned("gpt2"), candidates, HELD_OUT)
    bits, tokens = frame.bits_per_byte, frame.tokens
    assert bits["mean"] == models.evaluate(candidates["mean"], HELD_OUT).bits_per_byte
    assert frame.loss_change.tolist() == pytest.approx((bits / bits["original"] - 1).tolist())
    assert frame.tokens_saved.tolist() == pytest.approx((1 - tokens / tokens["original"]).tolist())
    assert (frame.change_low <= frame.loss_change).all() and (frame.loss_change <= frame.change_high).all()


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


def test_one_model_is_in_memory_at_a_time_and_none_before_a_refusal(monkeypatch):
    from vocabmove.models.evaluation import run

    networks, open_runner = [], run.Runner

    def watched(*arguments, **options):
        gc.collect()
        assert not any(network() for network in networks)
        runner = open_runner(*arguments, **options)
        networks.append(weakref.ref(runner.network))
        return runner

    original, result = learned("gpt2"), moved("gpt2", "mean")
    monkeypatch.setattr(run, "Runner", watched)
    with pytest.raises(vm.VocabMoveError, match="cannot be compared"):
        models.compare(original, {"mean": result, "other": learned("bert")}, HELD_OUT)
    assert not networks
    models.damage(original, result, HELD_OUT[:1])
    assert len(networks) == 2


def test_every_call_runs_in_the_dtype_asked(monkeypatch):
    from vocabmove.models.runtime import runner

    old, new, texts, seen = learned("gpt2"), moved("gpt2", "mean"), HELD_OUT[:3], []
    exact, load = models.evaluate(old, texts).bits_per_byte, runner.load_network
    monkeypatch.setattr(runner, "load_network", lambda *given: seen.append(load(*given)) or seen[-1])
    assert models.evaluate(old, texts, dtype="bfloat16").bits_per_byte == pytest.approx(exact, rel=0.05)
    models.compare(old, {"new": new}, texts, dtype="bfloat16")
    models.damage(old, new, texts, dtype="bfloat16")
    models.verdict(old, new, texts, general=texts, samples=1, dtype="bfloat16")
    models.generate(old, ["the"], tokens=2, dtype="bfloat16")
    assert [str(network.dtype) for network in seen] == ["torch.bfloat16"] * 8
    with pytest.raises(vm.VocabMoveError, match="dtype"):
        models.evaluate(old, texts, dtype="int8")


def test_torchs_default_dtype_changes_no_figure():
    import torch

    def figures():
        result = models.verdict(*pair, HELD_OUT[:3], general=HELD_OUT[:1], samples=2)
        return result.loss_change, result.samples.moved.tolist()

    pair = learned("gpt2"), moved("gpt2", "mean")
    wanted = figures()
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert figures() == wanted
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("step", ["to", "__call__"])
def test_running_out_of_memory_says_how_to_go_on(step, monkeypatch):
    import torch

    def full(*_, **__):
        raise torch.OutOfMemoryError

    folder = learned("gpt2")
    monkeypatch.setattr(torch.nn.Module, step, full)
    with pytest.raises(vm.VocabMoveError, match="does not fit"):
        models.evaluate(folder, HELD_OUT[:1])


def test_refusals():
    with pytest.raises(vm.VocabMoveError, match="masked model cannot be compared with a causal"):
        models.verdict(learned("gpt2"), learned("bert"), HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="Name the moved models"):
        models.compare(learned("gpt2"), [learned("gpt2")], HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="no record of a move"):
        models.damage(learned("gpt2"), learned("gpt2"), HELD_OUT)
    with pytest.raises(vm.VocabMoveError, match="needs a causal model"):
        models.generate(learned("bert"), ["the"])
