"""Text that the model itself puts round the user's survives every edit. transformers is the oracle."""

import calendar
import json
import re
import warnings

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny_models import new_tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import vocabmove as vm
from vocabmove.edit.chat_template import respell_settings

CHAT = [{"role": "user", "content": "hi"}]
EVERY_PLACE = (
    "{# <e> #}<e>{% for m in messages -%}\n  {{ m.content + '<e>' }} <e>\n  {{- \"it's <e>\\n\" }}"
    "{% endfor %}{% raw %}{{ <e> }}\n  <e>\n{% endraw %}{<e>} {{ '\\x3ce>' }}{{ eos_token }}\n"
)


def with_template(vocabulary, template):
    tokenizer = vocabulary.to_transformers()
    tokenizer.chat_template = template
    return vm.load(tokenizer)


@settings(max_examples=25, deadline=None)
@given(st.text("{}%#'\"\\ \nnté-", min_size=1, max_size=6))
@example("{{ 7 * 7 }}")
@example("' ~ 7 * 7 ~ '")
@example("{% endraw %}")
@example("<new>")
def test_a_new_name_stays_text_wherever_the_template_has_it(name):
    def render(chat_template, eos_token):
        return render_jinja_template([CHAT], chat_template=chat_template, eos_token=eos_token)[0][0]

    old = {"chat_template": EVERY_PLACE, "eos_token": "<e>"}
    assert render(**respell_settings(old, {"<e>": name})) == render(**old).replace("<e>", name)


def test_rename_reaches_every_named_template(tmp_path):
    templates = {"default": "{{ 'a<|im_end|>' }}", "tool_use": "b<|im_end|>"}
    old, name = with_template(vm.load(new_tokenizer(tmp_path, "chat")), templates), r"<|user's \turn {{1}}|>"
    new = vm.extend(old, rename={"<|im_end|>": name}).to_transformers()
    written = [new.apply_chat_template(CHAT, chat_template=key, tokenize=False) for key in templates]
    assert written == [f"a{name}", f"b{name}"] and new.eos_token == name


def test_a_name_that_the_template_builds_from_parts_is_refused(tmp_path):
    old = vm.extend(new_tokenizer(tmp_path, "chat"), special=["<|user|>"])
    old = with_template(old, "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}")
    with pytest.raises(vm.VocabMoveError, match="builds that name from parts"):
        vm.extend(old, rename={"<|user|>": "<|human|>"})


TEMPLATES = {
    "default": (
        "{% if messages[0].role != 'system' %}You are Crumb the baker's helper.\n{% endif %}"
        "{% for m in messages %}{% if m.role == 'critic' %}{{ raise_exception('Nobody likes marzipan') }}"
        "{% endif %}<|im_start|>{{ m.role | upper }}:\n{{ m.content }}"
        "{% for call in m.tool_calls or [] %} {{ call.function | tojson }}{% endfor %}"
        "<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>' + 'assistant\\n' }}{% endif %}"
    ),
    "dated": "Written in {{ strftime_now('%B') }} today.{% if brief %}\nAnswer briefly.{% endif %}",
}
CALL = {"type": "function", "function": {"name": "x", "arguments": {"x": "x"}}}
TURNS = [{"role": role, "content": "x"} for role in ("user", "assistant", "tool")]
TURNS[1]["tool_calls"] = [CALL]


def written(vocabulary, **options):
    tokenizer = vocabulary.to_transformers()
    options |= {"tokenize": False, "add_generation_prompt": True}
    return [tokenizer.apply_chat_template(TURNS, chat_template=name, **options) for name in TEMPLATES]


@pytest.fixture(scope="module", params=["byte-bpe", "wordpiece", "sp-bpe", "sp-unigram"])
def base(request, source):
    return vm.extend(source(request.param), special=["<|im_start|>", "<|im_end|>"])


@pytest.fixture(scope="module")
def fluent(base):
    """A chat vocabulary that has tokens for its templates' words, and for others."""
    texts = [*written(with_template(base, TEMPLATES), brief=True), " ".join(calendar.month_name), "sourdough"]
    with warnings.catch_warnings(action="ignore"):
        return with_template(vm.extend(base, texts * 2, add=300), TEMPLATES)


def test_a_trim_keeps_what_every_template_writes(fluent):
    new = vm.trim(fluent, ["x"])
    texts = [
        *written(fluent, brief=True),
        *(f"Written in {month} today." for month in calendar.month_name[1:]),
    ]
    assert list(map(new.tokenize, texts)) == list(map(fluent.tokenize, texts))
    assert len(new.encode("sourdough")) > len(fluent.encode("sourdough"))


def test_drop_spares_what_a_template_writes(fluent):
    with pytest.raises(vm.VocabMoveError, match="chat template or prompts need"):
        vm.trim(fluent, ["x"], drop=["Crumb"])
    new = vm.trim(fluent, ["sourdough"], drop=re.compile("Crumb|sourdough"))
    assert list(map(new.tokenize, written(fluent))) == list(map(fluent.tokenize, written(fluent)))
    assert new.tokenize("sourdough") != fluent.tokenize("sourdough")


def test_learned_tokens_leave_what_a_template_writes(base):
    old = with_template(base, TEMPLATES)
    texts = [*written(old)[:1] * 5, "the Crumb assistant USER", *vm.read_corpus("pastry")]
    new = vm.extend(old, texts * 2, add=80)
    known = [text for text in written(old)[0].split("\n") if old.roles.get("unk") not in old.encode(text)]
    assert len(new) == len(old) + 80 and known and new.encode_batch(known) == old.encode_batch(known)


def test_terms_and_another_vocabulary_leave_what_a_template_writes(base, fluent):
    old = with_template(base, TEMPLATES)
    with pytest.warns(vm.VocabMoveWarning, match=r"would recut.*: 'Crumb', 'assistant'\.$"):
        new = vm.extend(old, tokens=["Crumb", "marzipan", "assistant"])
    assert len(new.encode("marzipan")) == 1
    with pytest.warns(vm.VocabMoveWarning, match="would recut"):
        joined = vm.extend(old, tokens=fluent)
    assert len(joined) > len(old)
    for edited in (new, joined):
        assert edited.encode_batch(written(old)) == old.encode_batch(written(old))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config_sentence_transformers.json", {"prompts": {"query": "parser argument: ", "document": None}}),
        ("config.json", {"task_specific_params": {"summarization": {"prefix": "parser argument: "}}}),
    ],
)
def test_a_folders_prompts_keep_their_tokens(file, content, source, tmp_path):
    plain, text = source("byte-bpe"), "parser argument: x"
    plain.save(tmp_path / "model")
    (tmp_path / "model" / file).write_text(json.dumps(content))
    vm.extend(tmp_path / "model", tokens=["sourdough"]).save(tmp_path / "edited")
    assert vm.trim(plain, ["x"]).tokenize(text) != plain.tokenize(text)
    for model in (tmp_path / "model", vm.load(tmp_path / "model"), tmp_path / "edited"):
        assert vm.trim(model, ["x"]).tokenize(text) == plain.tokenize(text)
