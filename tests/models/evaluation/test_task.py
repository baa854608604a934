"""A task's answers against plain transformers, its marking, and the verdict's conclusion."""

import shutil

import numpy as np
import pytest
from learned_models import HELD_OUT, THINGS, encoder, learned, moved, sentences, whole_words
from tiny_models import OLD_TEXT, load_model, read_json, save_model, save_tokenizer, write_json

import vocabmove as vm
from vocabmove import models
from vocabmove.models.evaluation import ranking
from vocabmove.models.evaluation.prompts import Prompter
from vocabmove.models.evaluation.task import Answers, TaskScore, mark
from vocabmove.models.evaluation.task_table import read_questions
from vocabmove.models.runtime import runner

pytestmark = pytest.mark.models

CAUSAL = "AutoModelForCausalLM"
QUICK = {"general": HELD_OUT[:1], "samples": 0}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = OLD_TEXT.split()
PROMPTS = [" ".join(WORDS[at : at + 2 + at % 3]) for at in range(8)]
CHOICES = ["the report was late", "budget", "a long meeting", "the dough"]


def plain_nats(model, read, written, size=None):
    import torch

    logits = model(torch.tensor([read + written])).logits[0, len(read) - 1 : -1, :size]
    return -logits.log_softmax(-1)[range(len(written)), written].sum().item()


@pytest.fixture(scope="module")
def chat_pair(tmp_path_factory):
    """A random chat model that is sensitive to its input, and a read-only move of it."""
    home = tmp_path_factory.mktemp("chat")
    old = save_model(
        home / "old", "llama", CAUSAL, "chat", initializer_range=0.5, max_position_embeddings=128
    )
    write_json(
        old / "tokenizer_config.json", read_json(old / "tokenizer_config.json") | {"chat_template": TEMPLATE}
    )
    new = vm.extend(old, ["the dough meetings"] * 3, add=6)
    models.move_model(old, new, home / "new", method="mean", read_only=True)
    return old, home / "new"


@pytest.fixture(scope="module")
def easy():
    """Sixty-three examples that the learned model gets right, since their answers are its own."""
    choices = [things[0] for things in THINGS.values()]
    task = [(text.rsplit(" ", 1)[0], 0, choices) for text in sentences(63)]
    given = models.verdict(learned("gpt2"), learned("gpt2"), HELD_OUT[:1], task=task, **QUICK).task
    return list(zip(given.prompt, given.before, [choices] * 63, strict=True))


def test_choices_are_ranked_and_answers_written_under_the_chat_template(chat_pair):
    import torch

    chats = [[{"role": "user", "content": f"{prompt} dough"}] for prompt in PROMPTS]
    chats[0].insert(0, {"role": "system", "content": "the team"})
    task = [{"prompt": chat, "choices": CHOICES, "answer": at % 4} for at, chat in enumerate(chats)]
    task += [{"prompt": chat[0]["content"], "answer": "late"} for chat in chats[1:4]]
    result, (_, writer) = models.verdict(*chat_pair, task=task, **QUICK), load_model(chat_pair[0], CAUSAL)
    for folder, column in zip(chat_pair, ("before", "after"), strict=True):
        model, tokenizer = load_model(folder, CAUSAL)
        read = [
            tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats
        ]
        expected = [
            min(
                CHOICES, key=lambda text: plain_nats(model, ids, writer.encode(text), len(writer)) / len(text)
            )
            for ids in read
        ]
        written = []
        for ids in read[1:4]:
            output = model.generate(torch.tensor([ids]), max_new_tokens=len(writer.encode("late")) + 24)
            written.append(tokenizer.decode(output[0, len(ids) :]).removesuffix("<|im_end|>"))
        assert result.task[column].tolist() == expected + [
            text.strip().split("\n")[0].strip() for text in written
        ]
        replies = models.generate(folder, chats[1:4], tokens=len(writer.encode("late")) + 24, greedy=True)
        assert replies.continuation.tolist() == written
    assert result.task.expected.tolist() == CHOICES * 2 + ["late"] * 3 and result.task.prompt[0] == chats[0]
    assert result.accuracy == (result.task.after == result.task.expected).mean()
    assert result.task.changed.any() and result.tokens_saved > 0


@pytest.mark.parametrize(
    ("model_type", "options"),
    [("gpt2", {}), ("bloom", {}), ("gemma2", {"sliding_window": 4}), ("mamba", {})],
)
def test_replies_share_one_reading_of_the_prompt(model_type, options, tmp_path, monkeypatch):
    folder = save_model(tmp_path, model_type, CAUSAL, "gpt", initializer_range=0.3, **options)
    (model, _), loaded = load_model(folder, CAUSAL), runner.open_runner(folder)
    prompt, replies, read = [*range(40, 52)], [[7, 8, 9, 3], [5], [7, 2], [4, 4, 1]], []
    monkeypatch.setattr(ranking, "CACHED_TOKENS", 2 * len(prompt))
    loaded.embedding.register_forward_pre_hook(lambda _, ids: read.extend(ids[0].flatten().tolist()))
    expected = [plain_nats(model, prompt, reply) / np.log(2) for reply in replies]
    assert ranking.reply_bits(loaded, prompt, replies, []) == pytest.approx(expected, rel=1e-4)
    assert read.count(40) == (4 if model_type == "mamba" else 1)


def test_the_conclusion_follows_the_task(easy):
    old, same = learned("gpt2"), learned("gpt2")
    few, many = (models.verdict(old, same, task=task, **QUICK) for task in (easy[:6], easy))
    assert few.usable is None and "too small to tell" in few.conclusion and "more examples" in few.advice
    assert many.usable and many.accuracy == many.original_accuracy > 0.9
    assert str(many).startswith("This model can be used for this task: ")
    harmed = models.verdict(old, moved("gpt2", "noise"), task=easy, **QUICK)
    assert harmed.usable is False and harmed.conclusion.startswith("Do not use this model for this task")
    assert (
        harmed.accuracy_interval[0]
        <= harmed.accuracy - harmed.original_accuracy
        < harmed.accuracy_interval[1]
        < 0
    )
    unknown = [(prompt, "rye", [answer, "rye"]) for prompt, answer, _ in easy]
    guessed = models.verdict(old, same, task=unknown, **QUICK)
    assert guessed.usable is None and "original fails it too" in guessed.conclusion


def test_the_conclusion_follows_the_texts():
    old, noise = learned("gpt2"), moved("gpt2", "noise")
    cases = [(old, HELD_OUT), (old, HELD_OUT[:3]), (noise, HELD_OUT), (noise, HELD_OUT[:4])]
    results = [models.verdict(old, new, texts, **QUICK) for new, texts in cases]
    assert [result.usable for result in results] == [True, None, False, None]
    assert "takes effect in 24 of 24 texts" in str(results[2]) and "as before" not in str(results[2])


def test_a_model_that_copies_worse_is_not_for_quoting(easy, monkeypatch, tmp_path):
    from vocabmove.models.evaluation import comparison, copying

    old, new = learned("gpt2"), vm.extend(learned("gpt2"), ["zz"] * 2, add=1)
    new, texts = (
        models.move_model(old, new, tmp_path / "new", method="mean", read_only=True),
        [*HELD_OUT, "zz a"],
    )
    monkeypatch.setattr(comparison, "compare_repeats", lambda *_: copying.Copying(0.98, 0.7, -0.3, -0.2, 12))
    result = models.verdict(old, new, texts, **QUICK)
    assert result.usable is False and "for quoting or extraction: it copies 70%" in result.conclusion
    result = models.verdict(old, new, texts, task=easy, **QUICK)
    assert result.usable and "for this task, but not for quoting or extraction" in result.conclusion
    assert "read_only=True" not in result.advice
    assert "read_only=True" in models.verdict(old, moved("gpt2", "auto"), HELD_OUT, **QUICK).advice


def test_a_prompt_may_end_in_a_space_or_be_too_long(tmp_path):
    old = learned("gpt2")
    new = models.move_model(old, whole_words("gpt2"), tmp_path / "new", method="mean", read_only=True)
    things = [each[0] for each in THINGS.values()]
    prompts = [
        " today the clerk files the",
        " today the clerk files the ",
        "".join(HELD_OUT) + " today the clerk files the",
    ]
    task = [(prompt, "report", things) for prompt in prompts] + [("<b>$x$ today the", "zz")]
    result = models.verdict(old, new, task=task, **QUICK)
    assert result.task.before[:3].tolist() == ["report"] * 3
    assert "too long lost their start: 1, against 1" in str(result)
    with pytest.raises(vm.VocabMoveError, match="Example 0: an answer must make 1 to 63 tokens"):
        models.verdict(old, new, task=[("today the", "z" * 64)], **QUICK)


@pytest.mark.parametrize(
    "content", ["{{ m.content }}", "{% for part in m.content %}{{ part['text'] }}{% endfor %}"]
)
def test_a_template_gets_text_or_parts_as_it_expects(content, tmp_path):
    save_tokenizer(tmp_path, "chat")
    template = "{% for m in messages %}[" + content + "] {% endfor %}"
    settings = read_json(tmp_path / "tokenizer_config.json") | {"chat_template": template}
    write_json(tmp_path / "tokenizer_config.json", settings)
    prompter = Prompter(vm.load(tmp_path))
    for prompt in ("late", [{"role": "user", "content": [{"type": "text", "text": "late"}]}]):
        assert (prompter.question(prompt).text, prompter.question(prompt).gap) == ("[late]", " ")
    with pytest.raises(vm.VocabMoveError, match="Only text"):
        prompter.chat([{"role": "user", "content": [{"type": "image"}]}])


def test_the_html_keeps_text_as_text():
    result = models.Verdict(None, None, "a <b> & c", conclusion="Yes.")
    assert "<b>Yes.</b>" in result._repr_html_() and "a &lt;b&gt; &amp; c" in result._repr_html_()


def test_a_classifier_is_marked_by_its_labels_names_or_ids(tmp_path):
    auto, names = "AutoModelForSequenceClassification", ["Lost", "late", "other"]
    folder = save_model(
        tmp_path, "bert", auto, "bert", initializer_range=1.0, id2label=dict(enumerate(names))
    )
    model, tokenizer = load_model(folder, auto)
    labels = [int(model(**tokenizer(text, return_tensors="pt")).logits.argmax()) for text in PROMPTS]
    right = [at % 3 for at in range(len(PROMPTS))]
    for answers in (right, [names[at].lower() for at in right]):
        result = models.verdict(folder, folder, task=list(zip(PROMPTS, answers, strict=True)))
        assert result.task.after.tolist() == [names[at] for at in labels]
        assert 0 < result.accuracy == np.mean(np.equal(labels, right)) < 1
    assert len(models.verdict(folder, folder, task=[(PROMPTS[:2], "late")]).task) == 1
    with pytest.raises(vm.VocabMoveError, match="'early' is not one of 'Lost', 'late', 'other'"):
        models.verdict(folder, folder, task=[("the report", "early")])


def test_an_encoder_decoder_ranks_and_answers(tmp_path):
    auto = "AutoModelForSeq2SeqLM"
    folder = save_model(tmp_path, "t5", auto, "t5")
    model, tokenizer = load_model(folder, auto)

    def nats(prompt, choice):
        batch = tokenizer(prompt, text_target=choice, return_tensors="pt")
        return model(**batch).loss.item() * batch.labels.numel() / len(choice)

    expected = [min(CHOICES, key=lambda choice: nats(prompt, choice)) for prompt in PROMPTS[:3]]
    written = model.generate(**tokenizer(PROMPTS[3], return_tensors="pt"), max_new_tokens=25)[0]
    expected.append(tokenizer.decode(written, skip_special_tokens=True).strip())
    task = [(prompt, 0, CHOICES) for prompt in PROMPTS[:3]] + [(PROMPTS[3], "late")]
    assert models.verdict(folder, folder, task=task).task.after.tolist() == expected
    assert models.verdict(folder, folder, task=task[3:]).task.after.tolist() == expected[3:]


def test_what_a_model_cannot_take_is_refused_before_it_loads(monkeypatch, tmp_path):
    chat, strict = (
        [{"role": "user", "content": "today"}],
        shutil.copytree(learned("llama"), tmp_path / "strict"),
    )
    settings = read_json(strict / "tokenizer_config.json") | {"chat_template": "{{ raise_exception('no') }}"}
    write_json(strict / "tokenizer_config.json", settings)
    cases = [
        (learned("bert"), "today", "this is a masked model"),
        (encoder(), "today", "this is a sentence model"),
        (learned("gpt2"), chat, "no chat template"),
        (learned("gpt2"), ["today", "the"], "only a classifier takes a pair"),
        (strict, chat, "template refuses"),
    ]
    monkeypatch.setattr(runner, "load_network", None)
    for folder, prompt, message in cases:
        with pytest.raises(vm.VocabMoveError, match=message):
            models.verdict(folder, folder, task=[(prompt, "the")])
    with pytest.raises(vm.VocabMoveError, match="texts, or a task"):
        models.verdict(strict, strict)
    with pytest.raises(vm.VocabMoveError, match="single chat in a list"):
        models.generate(strict, chat)


@pytest.mark.parametrize(
    ("answers", "reply", "is_right"),
    [
        (["Paris"], "The capital is PARIS.", True),
        (["Paris"], "Parisian", False),
        (["card_arrival"], "Card arrival", True),
        (["4"], "2 + 2 = 4.", True),
        (["4"], "4.5, -4 or 14", False),
        (["A"], "It is a cat", False),
        (["A"], "A cat", False),
        (["A"], "(A) cats", True),
        (["Vitamin A"], "vitamin a", True),
        (["C++"], "C", False),
        (["北京"], "是北京。", True),
        (["?"], "no", False),
        (["spam", "not spam"], "It is not spam", False),
        (["yes", "no", "yes", "no"], "No, not yes", False),
        (["no", "yes", "yes", "no"], "No, not yes", True),
    ],
)
def test_a_reply_is_right_if_it_names_the_answer(answers, reply, is_right):
    replies = Answers([reply] * len(answers), 0, 0)
    assert mark(read_questions([("?", answer) for answer in answers]), replies, replies).after[0] == is_right


@pytest.mark.parametrize(("count", "lost", "gained"), [(20, 0.1, 0.0), (60, 0.02, 0.02), (200, 0.1, 0.06)])
def test_the_paired_interval_covers_the_true_change(count, lost, gained):
    draws = np.random.default_rng(0).choice(3, (1000, count), p=[lost, gained, 1 - lost - gained])
    ends = np.array([TaskScore(row != 1, row != 0, 0).interval() for row in draws])
    assert np.mean((ends[:, 0] <= gained - lost) & (gained - lost <= ends[:, 1])) >= 0.94
    assert np.mean(ends[:, 1] - ends[:, 0]) < 2 * 1.96 * np.sqrt((lost + gained + 2 / count) / count)
