"""How to run a GGUF: a command for llama.cpp, and a Modelfile for Ollama."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.hub import without_library_warnings

_CONTENT = "VOCABMOVE0CONTENT"  # no template writes this, or changes it
_GO_TEMPLATE = (
    "{{ if .System }}%s{{ .System }}%s{{ else }}%s{{ end }}{{ range .Messages }}"
    '{{ if eq .Role "user" }}{{ .Content }}%s{{ else if eq .Role "assistant" }}{{ .Content }}%s{{ end }}'
    "{{ end }}"
)


class ChatFormat(NamedTuple):
    template: str | None  # in Jinja
    bos: str
    eos: str
    adds_bos: bool  # the runtime does, before any prompt


def llama_command(path: Path, chat: ChatFormat, banned: Iterable[int]) -> str:
    if chat.template:
        words = ["llama-cli", "--model", str(path)]
    else:
        words = ["llama-completion", "--model", str(path), "--predict", "64", "--prompt", "Once upon a time"]
    return shlex.join([*words, *(word for id in sorted(banned) for word in ("--logit-bias", f"{id}-inf"))])


def modelfile(path: Path, chat: ChatFormat) -> str:
    """A Modelfile has quotes but no escapes."""
    if re.search(r'["\n\r]', str(path)):
        raise VocabMoveError(f'A Modelfile cannot name {str(path)!r}. Use a path with no `"` or line break.')
    template = _go_template(chat) if chat.template else None
    return f'FROM "{path}"\n' + (f'TEMPLATE """{template}"""\n' if template else "")


def _go_template(chat: ChatFormat) -> str | None:
    """The template in Ollama's language, for plain chats. Left alone, Ollama takes one that resembles it."""
    first, later = _between(chat, "user"), _between(chat, "user", "assistant", "user")
    if first is None or later is None or [later[0], later[-1]] != first:
        return None
    # Where a template has no form for a system prompt, that goes before the first question.
    system = _between(chat, "system", "user") or [first[0], "\n\n"]
    return _GO_TEMPLATE % tuple(map(_printed, [*system[:2], *first, later[2]]))


def _between(chat: ChatFormat, *roles: str) -> list[str] | None:
    """What the template writes round the messages of such a chat, if it takes one."""
    with without_library_warnings():
        from transformers.utils.chat_template_utils import render_jinja_template

    messages = [{"role": role, "content": _CONTENT} for role in roles]
    options = {"add_generation_prompt": True, "bos_token": chat.bos, "eos_token": chat.eos}
    try:
        (text,), _ = render_jinja_template([messages], chat_template=chat.template, **options)
    except Exception:  # a template refuses the chats that its model has no form for
        return None
    parts = text.removeprefix(chat.bos * chat.adds_bos).split(_CONTENT)
    return parts if len(parts) == len(roles) + 1 else None


def _printed(text: str) -> str:
    """As a Go string, in which neither `{{` nor a Modelfile's quotes mean anything."""
    escaped = "".join(r"\x22" if sign == '"' else json.dumps(sign, ensure_ascii=False)[1:-1] for sign in text)
    return '{{ "' + escaped + '" }}'
