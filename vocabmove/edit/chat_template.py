"""Chat templates: the text that they write, and new spellings for the tokens in them.

A template is somebody's code. It is read with Jinja's lexer, and run only in transformers' sandbox.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import permutations, product
from typing import Any

from vocabmove._support.errors import VocabMoveError
from vocabmove.tokenizer.hub import without_library_warnings
from vocabmove.tokenizer.settings import NAMED, ROLE_KEYS, Settings
from vocabmove.tokenizer.trie import trie_of

_PLAIN = re.compile(r"""[^\s{}%#'"\\]+""")  # means nothing to Jinja, wherever it is put
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r"})
_TODAY = re.compile(r"""strftime_now\(\s*(['"])([^'"\\]*)\1\s*\)""")
_DATES = [date(2024 + n % 12, (n + 6) % 12 + 1, n + 1) for n in range(31)]  # every day, month and weekday
_OTHER_ROLES = ("developer", "function", "ipython", "observation")
_ARGUMENTS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "X."}},
    "required": ["x"],
}
_TOOL = {"type": "function", "function": {"name": "x", "description": "X.", "parameters": _ARGUMENTS}}
# What closes a call's JSON depends on its last argument.
_CALLS = [
    {"type": "function", "id": "x" * 9, "function": {"name": "x", "arguments": arguments}}
    for arguments in ({"x": "x"}, {"x": "x", "y": 1}, {"x": 1, "y": ["x"]}, {})
]


def templates_of(settings: Settings) -> list[str]:
    """The source of each chat template, named ones included."""
    found = settings.get("chat_template") or []
    if isinstance(found, str):
        return [found]
    return list(found.values()) if isinstance(found, Mapping) else [entry["template"] for entry in found]


def sample_chats(template: str, settings: Settings) -> list[str]:
    """What the template writes round messages of one letter, in each kind of chat that it accepts."""
    with without_library_warnings():
        from transformers.utils.chat_template_utils import render_jinja_template

    def many_dates(call: re.Match[str]) -> str:
        return _quoted(" ".join(day.strftime(call[2]) for day in _DATES))

    tokens = {key: settings[key] for key in ROLE_KEYS if key in settings} | settings.get(NAMED, {})
    written, source = [], _TODAY.sub(many_dates, template)
    for (chat, options), answers in product(_chats(template), (True, False)):
        with suppress(Exception):  # a template refuses the chats that its model has no form for
            (text,), _ = render_jinja_template(
                [chat], chat_template=source, add_generation_prompt=answers, **options, **tokens
            )
            if "{'type': 'text'" not in text:  # it printed a list of parts, having no form for one
                written.append(text)
    return list(dict.fromkeys(written))


def literals(template: str) -> list[str]:
    """The text and the strings in a template, on every branch."""
    texts = (_unquoted(text) if kind == "string" else text for kind, text in _lex(template, "data", "string"))
    return list(dict.fromkeys(texts))


def respell_settings(settings: Settings, names: Mapping[str, str]) -> Settings:
    """The settings with these tokens under their new names. In a chat template a name stays text."""
    if not names:
        return settings
    respell = partial(re.compile(trie_of(names)).sub, lambda found: names[found[0]])
    new = {key: _each_string(value, respell) for key, value in settings.items()}
    if templates := templates_of(settings):
        respelled = {template: _respell_source(template, respell, names) for template in templates}
        new["chat_template"] = _each_string(settings["chat_template"], lambda text: respelled.get(text, text))
        for before, after in respelled.items():
            expected = sample_chats(before, settings)
            if list(map(respell, expected)) != sample_chats(after, new):
                name = next((name for name in names if any(name in text for text in expected)), min(names))
                raise VocabMoveError(
                    f"{name!r} cannot become {names[name]!r}: the chat template builds that name from parts, "
                    "or computes with it. Keep the name, or first set a template that spells it out."
                )
    return new


def _chats(template: str) -> Iterator[tuple[list[dict[str, Any]], dict[str, Any]]]:
    def turns(*roles: str, content: Any = "X.") -> list[dict[str, Any]]:
        return [{"role": role, "content": content} for role in roles]

    result = {"role": "tool", "name": "x", "tool_call_id": _CALLS[0]["id"], "content": "x"}
    thought = {"role": "assistant", "content": "X.", "reasoning_content": "X."}
    for start in ([], turns("system")):
        for content in ("X.", "x", "X?", [{"type": "text", "text": "X."}]):
            yield start + turns("user", content=content), {}
            yield start + turns("user", "assistant", "user", "assistant", content=content), {}
        for medium in ("image", "video", "audio"):
            for parts in (
                permutations([{"type": medium}, {"type": "text", "text": "X."}]) if medium in template else ()
            ):
                yield start + turns("user", content=list(parts)), {}
        asked = start + turns("user")
        yield asked, {"documents": [{"title": "X", "text": "X."}]}
        for thinks in (True, False):
            yield asked, {"enable_thinking": thinks}
            yield [*asked, thought], {"enable_thinking": thinks}
        if "tool" in template:
            yield asked, {"tools": [_TOOL]}
            for calls in (*([call] for call in _CALLS), _CALLS):
                call = {"role": "assistant", "content": "", "tool_calls": calls}
                yield [*asked, call, result, *turns("assistant")], {"tools": [_TOOL]}
    yield turns("user", "assistant", "tool"), {}
    for role in _OTHER_ROLES:
        if re.search(f"""['"]{role}['"]""", template):
            yield turns(role, "user"), {}
            yield turns("user", "assistant", role), {}


def _respell_source(template: str, respell: Callable[[str], str], names: Mapping[str, str]) -> str:
    mention, parts, is_raw = re.compile(rf"(\{{?)({trie_of(names)})"), [], False

    def as_text(found: re.Match[str]) -> str:
        brace, name = found[1], names[found[2]]  # a brace before `{{` would become part of it
        if _PLAIN.fullmatch(name):
            return brace + name
        written = "{{ " + _quoted(brace + name) + " }}"
        return "{%+ endraw %}" + written + "{% raw %}" if is_raw else written

    lexed = _lex(template)
    for kind, text in lexed:
        is_raw = kind == "raw_begin" or (is_raw and kind != "raw_end")
        if kind == "string" and mention.search(value := _unquoted(text)):
            is_plain = all(map(_PLAIN.fullmatch, names.values())) and _unquoted(respell(text)) == respell(
                value
            )
            parts.append(respell(text) if is_plain else _quoted(respell(value)))
        else:
            parts.append(mention.sub(as_text, text) if kind == "data" else text)
    # The lexer drops the spaces beside a `{%-`, so a template that names none of them is left as it is.
    return template if parts == [text for _, text in lexed] else "".join(parts)


def _lex(template: str, *kinds: str) -> list[tuple[str, str]]:
    from jinja2 import Environment, TemplateSyntaxError

    try:
        lexed = list(Environment(keep_trailing_newline=True).lex(template))
    except TemplateSyntaxError:
        lexed = [(0, "data", template)]  # nothing can run it, so all of it is text
    return [(kind, text) for _, kind, text in lexed if not kinds or kind in kinds]


def _quoted(text: str) -> str:
    return f"'{text.translate(_ESCAPES)}'"


def _unquoted(literal: str) -> str:
    from jinja2 import Environment, TemplateSyntaxError

    with suppress(TemplateSyntaxError):
        return next(Environment().lexer.tokenize(literal, state="variable")).value
    return literal


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _each_string(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_each_string(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
