"""Text that the model itself puts round the user's survives every edit. transformers is the oracle."""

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
