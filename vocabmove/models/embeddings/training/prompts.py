"""Training text that the original writes: prompts that hold new tokens, and general text to replay.

The templates are model-written. They only have to hold a token, so they serve terms of any field.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, cycle, islice

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.embeddings.training.alignment import Aligner, Pair, in_batches
from vocabmove.models.embeddings.training.budget import Budget
from vocabmove.models.embeddings.training.data import MOST_EPOCHS, PairData
from vocabmove.models.runtime.generate import greedy_ids, prompt_ids, sample_ids, text_after
from vocabmove.models.runtime.load import quiet
from vocabmove.models.runtime.runner import Runner

AT_ONCE, FEW_AT_ONCE = 64, 12  # texts; a large model on a CPU writes few, to keep its cache small
CONTINUED_TOKENS = 10
REPLAY_TOKENS = 64  # in each text

# {0} is the token's text, and {1} the same with a capital. An echo is a later mention of it.
QUESTIONS = (
    "What is {0}?",
    "Tell me about {0}.",
    "Why does {0} matter?",
    "Explain {0} to a beginner.",
    "How is {0} used?",
    "Write a sentence about {0}.",
    "What should I know about {0} first?",
    "Is {0} common?",
    "Define {0} briefly.",
    "I read about {0} today. What does it do?",
    "What are the risks of {0}?",
    "Describe how {0} works.",
    "Can you give me a fact on {0}, please?",
)
ECHOES = ("{1}", "", "{1}", "The term {0}", "{1}", "", "In short, {0}", "{1}", 'The word "{0}"', "Well, {0}")
STATEMENTS = (
    "The {0} is one of the",
    "They wrote about {0} and its history.",
    "A study of {0} found that it was",
    "We had no {0}, so we asked for help.",
    "This is called {0}. It can be",
    "People with {0} often say that",
    "She said that {0} was the main reason.",
    "There are several kinds of {0} in use.",
    "After {0}, the results were clear.",
    "He prefers {0} to anything else.",
    "Is {0} good or bad for you?",
    "New work on {0} has begun.",
)
# What stands between a text and its repetition. The verdict measures copying in none of these.
GAPS = (" ", "\n", "\nAgain: ", " I repeat: ")
# What stands before a token that has no space of its own, where the template's space would hide it.
LEADS = ('"', "\n", "(", " re", " 1")
OTHER_QUESTIONS = (
    "Who built the first railway?",
    "How do I boil rice?",
    "What is a prime number?",
    "Write a short poem on rain.",
    "Explain gravity to a child.",
    "Write a Python function that adds two numbers.",
    "What is insulin?",
    "Hello! How are you?",
    "Name three rivers.",
    "Tell me about owls.",
    "What causes a headache?",
    "Suggest a name for my shop.",
    "Why do prices rise?",
    "What is 12 times 4?",
    "Give me advice for a job interview.",
    "Summarise the plot of a famous play.",
)


class TextGenerator:
    """Writes with the runner's model as it is loaded, and in its chat format too, if it has one."""

    def __init__(self, runner: Runner, budget: Budget, seed: int) -> None:
        self.runner, self.budget, self.seed = runner, budget, seed
        self._written = 0
        self.chat = _chat_format(runner.vocabulary) if runner.kind == "causal" else None

    def prompts(self, new: Vocabulary, wanted: dict[int, int], continued: bool) -> list[str]:
        """So many texts for each new id. They are statements, or questions that the model answers."""
        draw, texts = random.Random(self.seed), []
        for id, count in wanted.items():
            questions, echoes, statements = (
                islice(cycle(options), draw.randrange(len(options)), None)
                for options in (QUESTIONS, ECHOES, STATEMENTS)
            )
            term = new.pieces[id].data.decode(errors="replace")
            for number in range(count):
                if not continued:
                    template = next(statements)
                elif self.chat and number % 4 != 3:
                    template = next(questions).join(map(_escaped, self.chat)) + next(echoes)
                else:
                    template = f"{next(questions)} {next(echoes)}".rstrip()
                texts += _holding(new, id, template, term, number)
        return self._continued(texts, CONTINUED_TOKENS, "prompts") if continued else texts

    def repetitions(self, new: Vocabulary, wanted: dict[int, int]) -> list[str]:
        """So many texts for each new id, each said again as far as the token.

        A question comes first, so that by then the teacher is sure to write the term.
        """
        draw, texts = random.Random(self.seed), []
        for id, count in wanted.items():
            term = new.pieces[id].data.decode(errors="replace")
            for number in range(count):
                template = f"{draw.choice(OTHER_QUESTIONS)} {draw.choice(STATEMENTS + QUESTIONS)}"
                for text in _holding(new, id, template, term, number):
                    texts.append(text + draw.choice(GAPS) + text[: text.rindex(term) + len(term)])
        return texts

    def general_text(self, tokens: int, stage: str) -> list[str]:
        """A sample of the text that the model knows."""
        length = min(max(tokens // 8, 16), REPLAY_TOKENS)  # a short run cannot wait for long texts
        count = -(-tokens // length)
        asked = [question.join(self.chat) for question in OTHER_QUESTIONS] if self.chat else []
        prompts = chain.from_iterable(zip(cycle([""]), cycle(asked or [""])))
        return self._continued(list(islice(prompts, count)), length, stage)

    def outputs(self, aligner: Aligner, data: PairData, tokens: int) -> PairData:
        """For an encoder-decoder: what the original writes for some pairs, under its tasks' prefixes."""
        runner, old, (before, after) = self.runner, aligner.move.old, aligner.special_ids
        tasks = getattr(runner.network.config, "task_specific_params", None) or {}
        prefixes = cycle([task["prefix"] for task in tasks.values() if "prefix" in task] or [""])

        def prompted(pairs: Sequence[Pair]) -> list[Pair]:
            texts = (
                old.decode(pair.teacher_ids[len(before) : len(pair.teacher_ids) - len(after)])
                for pair in pairs
            )
            return list(aligner.pairs(next(prefixes) + text for text in texts))

        sources = prompted(data.sample(tokens // (MOST_EPOCHS // 2), random.Random(self.seed)))
        forced = runner.network.generation_config.forced_bos_token_id  # such as the language to write
        opening, found = [runner.decoder_start, *[forced] * bool(before and forced is not None)], []
        for _, batch in self.budget.steps("outputs", in_batches(sources, 1024)):
            longest = min(max(len(pair.teacher_ids) for pair in batch) * 3 // 2, aligner.room - 1)
            for source, ids in zip(
                batch, greedy_ids(runner, [pair.teacher_ids for pair in batch], longest), strict=True
            ):
                for pair in aligner.pairs([old.decode(ids)]):
                    found.append(_for_the_decoder(pair, source, opening))
        return PairData(found, prompted(data.validation))

    def _continued(self, prompts: Sequence[str], tokens: int, stage: str) -> list[str]:
        """The prompts that time allows, each with what the model writes after it."""
        runner, texts = self.runner, []
        tokens = min(tokens, runner.positions // 2)
        size = FEW_AT_ONCE if runner.saves_memory else AT_ONCE
        for _, at in self.budget.steps(stage, range(0, len(prompts), size)):
            batch = prompts[at : at + size]
            readings = [prompt_ids(runner, prompt, tokens) for prompt in batch]
            added = sample_ids(runner, readings, tokens, self.seed + self._written)
            self._written += len(batch)
            texts += [
                prompt + text_after(runner.vocabulary, *ids)
                for prompt, *ids in zip(batch, readings, added, strict=True)
            ]
        return texts + [prompt for prompt in prompts[len(texts) :] if prompt]


def _for_the_decoder(pair: Pair, source: Pair, opening: list[int]) -> Pair:
    """The text after the decoder's opening tokens, less its end token, since it may have been cut short."""
    ends = [(0, 0), *((theirs + 1, ours + 1) for theirs, ours in pair.ends[:-1])]
    old, ids = ([*opening, *text[len(opening) - 1 :]] for text in (pair.teacher_ids, pair.ids))
    return Pair(old[: ends[-1][0] + 1], ids[: ends[-1][1] + 1], ends, source=source)


def _holding(new: Vocabulary, id: int, template: str, term: str, number: int) -> list[str]:
    """The template filled so that the token is really read there, or nothing if no way is found."""
    turn = number % 3
    for lead in (" ", *LEADS[turn:3], *LEADS[:turn], *LEADS[3:]):
        slot = {'"': ' "{0}"', "(": " ({0})"}.get(lead, lead + "{0}")
        text = template.replace(" {0}", slot, 1).format(term, term[:1].upper() + term[1:])
        if id in new.encode(text):
            return [text]
    return []


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _chat_format(vocabulary: Vocabulary) -> list[str] | None:
    """What stands before a user's message, and what stands between it and the answer."""
    if not vocabulary.backend.settings.get("chat_template"):
        return None
    from jinja2 import TemplateError

    mark, found = "@message@", []
    with quiet():
        tokenizer = vocabulary.to_transformers()
    # A long default system message would cost more than the rest of a prompt, so a short one is tried too.
    for opening in ([], [{"role": "system", "content": "Be helpful."}]):
        with suppress(TemplateError, TypeError, ValueError):
            messages = [*opening, {"role": "user", "content": mark}]
            found.append(
                str(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))
            )
    return min(
        (text.split(mark) for text in found if text.count(mark) == 1),
        key=lambda parts: len(parts[0]),
        default=None,
    )
