"""Every kind of model opens, and runs as plain transformers runs it."""

import numpy as np
import pytest
from tiny_models import load_model, save_model

from vocabmove.models.checkpoint.embeddings import Embeddings
from vocabmove.models.runtime.runner import open_runner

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
