"""A verdict's figures, against plain transformers run one text at a time."""

import math
import re
import shutil
from itertools import combinations, product

import numpy as np
import pytest
from learned_models import HELD_OUT, encoder, learned, moved
from tiny_models import OLD_TEXT, load_model, read_json, save_model, write_json

import vocabmove as vm
from vocabmove import models

pytestmark = pytest.mark.models

WORDS = OLD_TEXT.split()
TEXTS = [" ".join(WORDS[at : at + 3]) + "." for at in range(16)]
QUERIES = ["late report", "long meeting", "the team", "budget", "read again", "the report was"]


def trimmed_pair(tmp_path, model_type, auto, style="bert", **options):
    """A random model that is sensitive to its input, and a trim of it that breaks up half of the words."""
    spread = {} if model_type == "t5" else {"initializer_range": 1.0}
    folder = save_model(tmp_path / "old", model_type, auto, style, **spread, **options)
    if style == "bert":
        settings = read_json(folder / "tokenizer_config.json")
        names = ["input_ids", "token_type_ids", "attention_mask"]
        write_json(folder / "tokenizer_config.json", settings | {"model_input_names": names})
    old = vm.load(folder)
    gone = {"late", "team", "long", "meeting", "budget"}
    kept = [token for token in old.tokens if token.lstrip("▁") not in gone]
    scores = dict.fromkeys(kept, -5.0) if style == "t5" else None
    return folder, models.move_model(
        folder, old.with_tokens(kept, scores=scores), tmp_path / "new", method="mean"
    )


def plain_outputs(folder, auto, examples):
    model, tokenizer = load_model(folder, auto)
    model.requires_grad_(False)
    encodings = [tokenizer(*example, return_tensors="pt") for example in examples]
    return [(encoding, model(**encoding)) for encoding in encodings]


def plain_logits(folder, examples):
    outputs = plain_outputs(folder, "AutoModelForSequenceClassification", examples)
    return np.array([output.logits[0].numpy() for _, output in outputs])


def test_a_classifier_agrees_by_label(tmp_path):
    pair = trimmed_pair(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=5)
    old, new = (plain_logits(folder, zip(TEXTS)) for folder in pair)
    result = models.verdict(*pair, TEXTS)
    assert 0 < result.agreement == np.mean(old.argmax(1) == new.argmax(1)) < 1
    old, new = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True) for logits in (old, new))
    first = int(np.abs(old - new).sum(1).argmax())
    assert result.worst.index[0] == first and result.worst.after[first] == f"LABEL_{new[first].argmax()}"
    assert (
        result.original.parameters
        == load_model(pair[0], "AutoModelForSequenceClassification")[0].num_parameters()
    )
    assert result.speedup > 0 and "bytes a second" in str(result) and not result.unmeasured
    assert result.advice.startswith("trim again")
    with pytest.raises(vm.VocabMoveError, match=r"models\.verdict"):
        models.evaluate(pair[0], TEXTS)


def test_several_labels_must_all_agree(tmp_path):
    options = {"num_labels": 4, "problem_type": "multi_label_classification"}
    pair = trimmed_pair(tmp_path, "bert", "AutoModelForSequenceClassification", **options)
    old, new = (plain_logits(folder, zip(TEXTS)) > 0 for folder in pair)
    assert 0 < models.verdict(*pair, TEXTS).agreement == (old == new).all(1).mean() < 1


def test_a_cross_encoder_agrees_by_top_hit_or_else_by_order(tmp_path):
    pair = trimmed_pair(tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=1)
    pairs = list(product(QUERIES, TEXTS[:5]))
    old, new = (plain_logits(folder, pairs).reshape(len(QUERIES), 5) for folder in pair)
    result = models.verdict(*pair, TEXTS[:5], queries=QUERIES)
    assert 0 < result.agreement == np.mean(old.argmax(1) == new.argmax(1)) < 1
    assert result.hits.after.tolist() == [TEXTS[at] for at in new.argmax(1)]
    assert models.verdict(*pair, pairs).hits.equals(result.hits)
    orders = [
        (a < b) == (c < d) for (a, c), (b, d) in combinations(zip(old[:, 0], new[:, 0], strict=True), 2)
    ]
    assert models.verdict(*pair, pairs[::5]).agreement == np.mean(orders)
    assert "too little text" in models.verdict(*pair, pairs[:1]).unmeasured[0]


def test_a_tagger_agrees_by_word(tmp_path):
    auto = "AutoModelForTokenClassification"
    pair = trimmed_pair(tmp_path, "bert", auto, id2label={0: "O", 1: "B-X", 2: "I-X"})
    old, new = (
        np.array(
            [
                output.logits[0, encoding.word_ids().index(word)].argmax()
                for encoding, output in plain_outputs(folder, auto, zip(TEXTS))
                for word in range(4)
            ]
        )
        for folder in pair
    )
    result, marked = models.verdict(*pair, TEXTS), (old > 0) | (new > 0)
    assert 0 < result.agreement == np.mean(old == new) < 1
    assert f"{(old == new)[marked].sum()} of {marked.sum()} agree" in str(result)
    assert "of 128 words" in str(models.verdict(*pair, [" ".join(TEXTS * 2)]))  # past its 64 positions


def test_question_answering_agrees_by_answer(tmp_path):
    auto = "AutoModelForQuestionAnswering"
    pair, questions = trimmed_pair(tmp_path, "bert", auto), list(zip(QUERIES * 2, TEXTS, strict=False))

    def answers(folder):
        for (_, text), (encoding, output) in zip(
            questions, plain_outputs(folder, auto, questions), strict=True
        ):
            inside = [at for at, part in enumerate(encoding.sequence_ids()) if part == 1]
            spans = [(a, b) for a in inside for b in inside if a <= b]
            a, b = max(
                spans, key=lambda span: output.start_logits[0, span[0]] + output.end_logits[0, span[1]]
            )
            yield text[encoding.token_to_chars(a).start : encoding.token_to_chars(b).end]

    same = [old == new for old, new in zip(*map(answers, pair), strict=True)]
    assert 0 < models.verdict(*pair, questions).agreement == np.mean(same) < 1
    assert "pairs" in models.verdict(*pair, TEXTS).unmeasured[0]


def test_an_encoder_agrees_by_each_querys_top_hit(tmp_path):
    pair = trimmed_pair(tmp_path, "bert", "AutoModel")
    tops, spaces = [], []
    for folder in pair:
        outputs = plain_outputs(folder, "AutoModel", zip(TEXTS + QUERIES))
        vectors = np.array([output.last_hidden_state[0].mean(0).numpy() for _, output in outputs])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        spaces.append(vectors[: len(TEXTS)])
        tops.append((vectors[len(TEXTS) :] @ spaces[-1].T).argmax(1))
    result, cosines = (
        models.verdict(*pair, TEXTS, queries=QUERIES, general=TEXTS[:2]),
        (spaces[0] * spaces[1]).sum(1),
    )
    assert result.hits.same.tolist() == (tops[0] == tops[1]).tolist() and 0 < result.agreement < 1
    assert result.hits.lost.tolist() == [["late"], ["long", "meeting"], ["team"], ["budget"], [], []]
    assert result.worst.index[0] == cosines.argmin() and f"{cosines.min():.3f} at the lowest" in str(result)
    assert "queries" in result.advice and "larger" not in result.advice
    alone = models.verdict(encoder(), encoder(), HELD_OUT[:2], general=TEXTS[:2])
    assert alone.agreement is None and "queries=" in alone.unmeasured[0] and alone.worst.empty


def test_an_encoder_decoder_is_scored_on_its_targets(tmp_path):
    pair = trimmed_pair(tmp_path, "t5", "AutoModelForSeq2SeqLM", "t5")
    pairs, losses = list(zip(TEXTS[:4], QUERIES, strict=False)), []
    for folder in pair:
        model, tokenizer = load_model(folder, "AutoModelForSeq2SeqLM")
        batches = [tokenizer(text, text_target=target, return_tensors="pt") for text, target in pairs]
        nats = sum(model(**batch).loss.item() * batch.labels.numel() for batch in batches)
        losses.append(nats / math.log(2) / len("".join(QUERIES[:4])))
    result = models.verdict(*pair, pairs)
    assert [result.original.bits_per_byte, result.moved.bits_per_byte] == pytest.approx(losses, rel=1e-5)
    assert result.moved.parameters == model.num_parameters()
    assert models.compare(pair[0], {"m": pair[1]}, pairs).loss_change["m"] == result.loss_change
    assert "what it must write" in result.advice
    same = models.verdict(pair[0], pair[0], TEXTS[:2])
    assert (same.agreement, same.loss_change) == (1, 0) and "original's own outputs" in str(same)


def test_a_causal_model_is_scored_on_general_text_too():
    original, result, general = learned("gpt2"), moved("gpt2", "noise"), ["It rained.", "the report was late"]
    found = models.verdict(original, result, HELD_OUT, general=general, samples=0)
    for texts, change in ((HELD_OUT, found.loss_change), (general, found.general_change)):
        before, after = (models.evaluate(model, texts).bits_per_byte for model in (original, result))
        assert change == pytest.approx(after / before - 1)
    assert f"{found.tokens_saved:.1%} shorter" in str(found) and f"{found.loss_change:.1%} worse" in str(
        found
    )
    assert 'method="auto"' in found.advice and "samples=0" in found.unmeasured[0]
    backwards = str(models.verdict(result, original, HELD_OUT, samples=0))
    assert "longer" in backwards and "lower" in backwards and "better" not in backwards
    masked = models.verdict(learned("bert"), moved("bert", "noise"), [*HELD_OUT, "..."], general=general)
    assert "models.calibrate" in masked.advice and "bits per word" in str(masked)


def test_samples_that_stray_are_noticed_though_the_loss_hardly_moves(tmp_path):
    import torch

    model, tokenizer = load_model(learned("gpt2"), "AutoModelForCausalLM")
    with torch.no_grad():  # a control character becomes nearly as likely as one of the endings
        model.lm_head.weight[tokenizer.encode("\x01")] = 0.8 * model.lm_head.weight[tokenizer.encode(".")]
    model.save_pretrained(folder := shutil.copytree(learned("gpt2"), tmp_path / "strays"))
    result = models.verdict(learned("gpt2"), folder, HELD_OUT, general=HELD_OUT[:2])
    counts = [
        sum(bool(re.search(r"[^\t\n\r -~]", text.rstrip("\ufffd"))) for text in result.samples[column])
        for column in ("original", "moved")
    ]
    assert [result.original_strays, result.strays] == counts and result.loss_change < 0.05
    assert "Its writing strays" in str(result) and r"`\x01`" in str(result)


def test_a_batch_is_sampled_as_each_prompt_alone():
    from vocabmove.models.runtime.generate import continuations
    from vocabmove.models.runtime.runner import open_runner

    runner, prompts = open_runner(learned("gpt2")), [" today the", HELD_OUT[0] + " always the clerk"]
    runner.head.register_forward_hook(
        lambda _, inputs, logits: logits * 1e6
    )  # so that nothing is left to chance
    assert continuations(runner, prompts, 8, 0) == [continuations(runner, [p], 8, 0)[0] for p in prompts]
