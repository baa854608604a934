"""Text that a model itself puts round the user's: chat templates and stored prompts. No edit may recut it."""

from collections.abc import Sequence
from itertools import chain, pairwise

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.chat_template import literals, sample_chats, templates_of
from vocabmove.tokenizer.prompts import PROMPTS, TEMPLATES


def prompts_of(vocabulary: Vocabulary) -> list[str]:
    """The stored prompts, and each template's sample chats, or its literal text if it accepts none."""
    settings = vocabulary.backend.settings
    prompts = [prompt + end for prompt in settings.get(PROMPTS, ()) for end in ("", "x")]
    for template in _templates(vocabulary):
        prompts += sample_chats(template, settings) or literals(template)
    return prompts


def possible_prompts(vocabulary: Vocabulary) -> list[str]:
    """The templates' literal text, at each place in a line. It covers branches that no sample chat takes."""
    texts = list(chain.from_iterable(map(literals, _templates(vocabulary))))
    # transformers drops a line break after a tag.
    joined = [
        first + form for first, second in pairwise(texts) for form in {second, second.removeprefix("\n")}
    ]
    return joined + [
        before + form + after
        for text in texts
        for form in {text, text.strip()}
        for before in ("", "x ", "x\n", "x.")
        for after in ("", "x", "\n")
    ]


def _templates(vocabulary: Vocabulary) -> list[str]:
    return [*templates_of(vocabulary.backend.settings), *vocabulary.backend.settings.get(TEMPLATES, ())]


def ids_in(vocabulary: Vocabulary, texts: Sequence[str]) -> set[int]:
    return set(chain.from_iterable(vocabulary.backend.engine.encode_all(texts, skip_unlisted=True)))
