"""Every kind of model opens, and runs as plain transformers runs it."""

import numpy as np
import pytest
from tiny_models import load_model, read_tensors, save_model

import vocabmove as vm
from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.runtime.runner import open_runner
from vocabmove.models.runtime.windows import Window

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("model_type", "auto", "style", "kind", "task"),
    [
        ("bert", "AutoModelForSequenceClassification", "bert", "classification", "sequence"),
        ("roberta", "AutoModelForTokenClassification", "roberta", "classification", "token"),
        ("distilbert", "AutoModelForQuestionAnswering", "bert", "classification", "span"),
        ("bart", "AutoModelForSequenceClassification", "roberta", "classification", "sequence"),
        ("opt", "AutoModelForCausalLM", "gpt", "causal", None),
        ("t5", "AutoModelForTextEncoding", "t5", "sentence", None),
        ("t5", "AutoModelForSeq2SeqLM", "t5", "seq2seq", None),
        ("bart", "AutoModelForSeq2SeqLM", "roberta", "seq2seq", None),
    ],
)
def test_the_body_reads_text_and_takes_other_tables(model_type, auto, style, kind, task, tmp_path):
    runner = open_runner(save_model(tmp_path, model_type, auto, style))
    model, tokenizer = load_model(tmp_path, auto)
    ids = tokenizer("the report was late", return_tensors="pt").input_ids
    extra = {"decoder_input_ids": ids} if kind == "seq2seq" else {}
    plain = model(ids, output_hidden_states=True, **extra)
    states = (plain.get("encoder_hidden_states") or plain.hidden_states)[-1].detach()
    assert (runner.kind, runner.task) == (kind, task)
    assert runner.body(**runner.inputs(ids.tolist())).last_hidden_state.allclose(states, atol=1e-5)

    # The same rows again after the old ones: the second copy must serve in the decoder and the head too.
    tables = runner.source.embeddings()
    doubled = [
        None if t is None else np.concatenate([t, t]) for t in (tables.input, tables.output, tables.bias)
    ]
    runner.use(Embeddings(*doubled))
    later = ids + len(tables.input)
    assert runner.body(input_ids=later).last_hidden_state.allclose(states, atol=1e-5)
    if kind == "seq2seq":
        logits = runner.network(later, decoder_input_ids=later).logits
        assert logits[..., len(tables.input) :].allclose(plain.logits, atol=1e-5)


@pytest.mark.parametrize(
    ("model_type", "auto", "style", "options"),
    [
        ("gemma2", "AutoModelForCausalLM", "gpt", {"final_logit_softcapping": 0.1}),
        ("cohere", "AutoModelForCausalLM", "gpt", {}),
        ("bert", "AutoModelForMaskedLM", "bert", {}),
        ("bart", "AutoModelForSeq2SeqLM", "roberta", {}),
    ],
)
def test_logits_come_in_chunks_that_change_no_loss(model_type, auto, style, options, tmp_path, monkeypatch):
    import torch

    runner = open_runner(save_model(tmp_path, model_type, auto, style, **options))
    model, rows, wanted = load_model(tmp_path, auto)[0], [], []
    windows = [Window(list(range(5, end)), list(range(6, end + 1)), [7, 8, 9]) for end in (25, 12)]
    for ids, targets, source in (map(torch.tensor, window) for window in windows):
        is_seq2seq = runner.kind == "seq2seq"
        output = model(source[None], decoder_input_ids=ids[None]) if is_seq2seq else model(ids[None])
        wanted += torch.nn.functional.cross_entropy(output.logits[0], targets, reduction="none").tolist()
    monkeypatch.setattr("vocabmove.models.runtime.runner.LOGITS_AT_ONCE", 4 * runner.size)
    runner.head.register_forward_hook(lambda _, inputs, logits: rows.append(logits[..., 0].numel()))
    assert runner.losses(windows).tolist() == pytest.approx(wanted, abs=1e-5)
    assert rows == [4] * 6 + [3]


def test_a_classifier_without_its_pooler_is_refused(tmp_path):
    from safetensors.numpy import save_file

    folder = save_model(tmp_path, "bert", "AutoModelForSequenceClassification", "bert")
    tensors = {name: values for name, values in read_tensors(folder).items() if "pooler" not in name}
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(vm.VocabMoveError, match=r"lacks bert\.pooler"):
        open_runner(folder)
