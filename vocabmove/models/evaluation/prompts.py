"""A prompt as a model's users give it: plain text, or a chat under the model's own template."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import regex

from vocabmove._support.errors import VocabMoveError
from vocabmove._support.texts import find_surrogate
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.evaluation.continuations import UNSPACED
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.windows import special_ids_around, start_id

Chat = list[dict[str, Any]]
ENDS_OPEN = regex.compile(rf"(?:^|[\s{UNSPACED}\u3000-\u303f\uff00-\uffef\p{{Ps}}\p{{Pi}}])\Z")
MARK = "@reply@"


class Prompt(NamedTuple):
    text: str
    ids: list[int]
    opening: int  # how many of the ids are start tokens
    gap: str  # what stands between the text and a reply

    def within(self, room: int) -> list[int]:
        """The start tokens, and as much of the end as fits."""
        opening = min(self.opening, room - 1)
        return self.ids[:opening] + self.ids[max(len(self.ids) - room, 0) + opening :]


class Prompter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.has_template = bool(vocabulary.backend.settings.get("chat_template"))
        self._before = special_ids_around(vocabulary)[0]

    def plain(self, text: str) -> Prompt:
        """The text after the start tokens that the tokenizer itself adds."""
        ids = self._before + self.vocabulary.encode(text) or [start_id(self.vocabulary)]
        return Prompt(text, ids, len(self._before), "" if ENDS_OPEN.search(text[-1:]) else " ")

    def question(self, prompt: str | Chat) -> Prompt:
        """A prompt that awaits an answer: in a chat, if the model has a template."""
        if not isinstance(prompt, str):
            return self.chat(prompt)
        if self.has_template:
            return self.chat([{"role": "user", "content": prompt}])
        return self.plain(prompt.rstrip(" "))  # a space belongs to the answer's first token

    def chat(self, messages: Chat) -> Prompt:
        if not self.has_template:
            raise VocabMoveError("This model has no chat template, so give its prompts as plain text.")
        messages = [self._as_expected(message) for message in messages]
        is_begun = messages[-1]["role"] == "assistant"
        text = self._render(messages, add_generation_prompt=not is_begun, continue_final_message=is_begun)
        gap = " " * is_begun
        with suppress(VocabMoveError):  # the template shows whether a reply opens with a space
            replied = self._render([*messages, self._as_expected({"role": "assistant", "content": MARK})])
            gap = " " if replied.startswith(f"{text} {MARK}") else gap
        if text.endswith(" "):
            text, gap = text[:-1], " "
        ids = self.vocabulary.encode(text) or [start_id(self.vocabulary)]
        return Prompt(text, ids, int(ids[0] == self.vocabulary.roles.get("bos")), gap)

    def _as_expected(self, message: dict[str, Any]) -> dict[str, Any]:
        """A template takes content as text or as typed parts, and silently garbles the other form."""
        content = message.get("content", "")
        if isinstance(content, list) and not all(isinstance(p, Mapping) and p.get("text") for p in content):
            raise VocabMoveError(
                f"Only text can be given to a model here, and a message has {content!r:.60}."
            )
        text = "".join(map(text_of, content)) if isinstance(content, list) else str(content)
        return message | {"content": [{"type": "text", "text": text}] if self._takes_parts else text}

    @cached_property
    def _takes_parts(self) -> bool:
        with suppress(VocabMoveError):
            return MARK not in self._render([{"role": "user", "content": MARK}])
        with suppress(VocabMoveError):
            return MARK in self._render([{"role": "user", "content": [{"type": "text", "text": MARK}]}])
        return False

    def _render(self, messages: Chat, **options: bool) -> str:
        from jinja2 import TemplateError

        try:
            return self._tokenizer.apply_chat_template(
                messages, tokenize=False, enable_thinking=False, **options
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise VocabMoveError(f"The model's chat template refuses {messages!r:.80}: {error}") from None

    @cached_property
    def _tokenizer(self) -> Any:
        with quiet():
            return self.vocabulary.to_transformers()


def as_chat(given: Any, place: str) -> Chat:
    """The messages as plain dicts, each with a role and with text."""
    messages = given.tolist() if hasattr(given, "tolist") else given
    is_list = isinstance(messages, Sequence) and all(isinstance(each, Mapping) for each in messages)
    if not (is_list and messages and all(isinstance(each.get("role"), str) for each in messages)):
        raise VocabMoveError(
            f'{place} must be text, or a list of messages such as {{"role": "user", "content": "Hello"}}, '
            f"not {given!r:.60}."
        )
    chat = [{key: value for key, value in each.items() if value is not None} for each in messages]
    if not all("content" in each or "tool_calls" in each for each in chat):
        raise VocabMoveError(f'{place} has a message without "content".')
    if surrogate := find_surrogate(text_of(chat)):
        raise VocabMoveError(f"{place} holds a lone surrogate, {surrogate}. Mend or remove it.")
    return chat


def text_of(prompt: Any) -> str:
    """What a prompt says: a chat without its template, or both halves of a pair."""
    if isinstance(prompt, Mapping):
        return text_of(prompt.get("content", prompt.get("text", "")))
    return "\n".join(map(text_of, prompt)) if isinstance(prompt, list | tuple) else str(prompt)
