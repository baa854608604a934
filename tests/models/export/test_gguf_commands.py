"""The command and the Modelfile of a moved GGUF."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import Template
from tiny_ggufs import add_weights, convert
from tiny_models import save_tokenizer

import vocabmove as vm
from vocabmove import models
from vocabmove.models.export.gguf.commands import ChatFormat, modelfile

pytestmark = pytest.mark.models


@pytest.mark.parametrize("style", ["gpt", "chat"])
def test_a_shell_runs_the_command_whatever_the_path(style, tmp_path):
    pytest.importorskip("gguf")
    if not shutil.which("llama-cli"):
        pytest.skip("needs llama.cpp's programs on the PATH")
    size, ids = save_tokenizer(tmp_path / "source", style)
    source = add_weights(tmp_path / "source", size, **ids)
    moved = models.move_model(source, vm.trim(source, ["the team"], size=280), tmp_path / "moved")
    result = models.move_gguf(convert(source, tmp_path / "in.gguf"), moved, tmp_path / "it's $HOME; (é).gguf")
    more = " --single-turn --prompt a --predict 2" * (style == "chat")
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 120}
    in_ascii = "--grammar 'root ::= [a-z]+'"  # a random model writes broken UTF-8, at which llama-cli aborts
    subprocess.run(f"{result.command} --threads 1 {in_ascii}{more}", shell=True, check=True, **options)
    assert result.modelfile.startswith(f'FROM "{result.path}"\n')
    assert ("TEMPLATE" in result.modelfile) == (style == "chat") == result.command.startswith("llama-cli")


def strings_of(text):
    """What the template prints of its own. Python reads these escapes as Go does."""
    _, template, end = text.split('"""')
    assert end == "\n"
    return [ast.literal_eval(found) for found in re.findall(r'\{\{ ("[^"\n]*") \}\}', template)]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(['"""', "{{ .System }}", "\\", "\n", "%s", "é", "\x1b", "}}"])).map("".join))
def test_a_templates_text_stays_text(mark):
    source = "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    chat = ChatFormat(source + "[assistant]", "<s>", mark, adds_bos=True)
    turn = Template(chat.template).render(messages=[{"role": "user", "content": "\0"}], eos_token=mark)
    before, after = turn.split("\0")
    found = strings_of(modelfile(Path("a.gguf"), chat))
    assert found == ["[system]", f"{mark}[user]", before, after, f"{mark}[user]"]


def test_what_a_modelfile_cannot_say():
    only_last = ChatFormat("{{ messages[-1].content }}", "", "", adds_bos=False)
    assert modelfile(Path("a.gguf"), only_last) == 'FROM "a.gguf"\n'
    for name in ('a".gguf', "a\nSYSTEM b.gguf"):
        with pytest.raises(vm.VocabMoveError, match="cannot name"):
            modelfile(Path(name), only_last)
