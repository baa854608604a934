"""Training data for a model that reads new tokens and writes old ones.

A low loss can hide a model that cannot quote its prompt. So two fifths of the data are echoes: a text in the
new tokens, and then the same text in the old ones. The frames are model-written.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, cycle

from vocabmove.models.embeddings.training.alignment import Aligner, Pair, spelled_from, with_echoes_spelled
from vocabmove.models.embeddings.training.data import PairData, first_tokens, richest_snippets
from vocabmove.models.embeddings.training.schedule import Schedule
from vocabmove.models.runtime.passages import passages as cut_into_passages
from vocabmove.models.runtime.sampling import set_aside
from vocabmove.models.runtime.windows import special_ids_around

# Shares of the tokens. The rest is the corpus's own text, whose end is in old tokens, as an answer would be.
ECHOES, SHUFFLED_ECHOES = 0.25, 0.16
LENGTHS, ECHO_LENGTHS = (100, 250, 500, 500, 1000), (80, 160, 300, 450)  # characters
SHUFFLED_TOKENS = (8, 20)
# Only its first tokens show that an echo has begun, so there the teacher is followed. A model that is left
# free there learns to repeat any prompt that ends like a frame, such as a question before `Answer:`.
ECHO_LEAD = 2
# What stands before a text, and between it and its echo. The verdict measures copying in none of these.
FRAMES = (
    ("", " "),
    ("", "\n"),
    ("", "\n\n"),
    ("", "\nAgain: "),
    ("Text: ", "\nCopy: "),
    ('She wrote: "', '"\n\nI quote her: "'),
    ("Repeat the following.\n\n", "\n\n"),
    ("Original:\n", "\n\nTranscript:\n"),
    ("Context: ", "\nQuestion: What does it say?\nAnswer: "),
)
REQUESTS = ("Repeat this exactly: ", "Copy the text below.\n\n", "Quote this back to me.\n")


class ReadingData:
    """`chat` is what stands before a user's message, and between it and the answer."""

    def __init__(self, aligner: Aligner, chat: Sequence[str] | None, draw: random.Random) -> None:
        self.aligner, self.chat, self.draw = aligner, chat, draw
        self._adds_start = bool(special_ids_around(aligner.move.old)[0])

    def gather(
        self, passages: Sequence[str], general: Sequence[str], prompted: PairData, schedule: Schedule
    ) -> PairData:
        """`general` text keeps the model right on other subjects. `prompted` stands in for a corpus."""
        learn, aside = set_aside(passages)
        learn_general, aside_general = set_aside(general)
        parts = [
            (learn, learn_general, prompted.training, schedule.reading),
            (aside, aside_general[:2], prompted.validation, schedule.validation),
        ]
        training, validation = (self._mix(*part) for part in parts)
        return PairData(training or validation, validation or training[:4])

    def _mix(
        self, passages: Sequence[str], general: Sequence[str], prompted: Sequence[Pair], tokens: int
    ) -> list[Pair]:
        aligner, draw = self.aligner, self.draw
        found = [with_echoes_spelled(pair) for pair in prompted if pair.scored_from]
        found += chain.from_iterable(map(self._continued, general))
        quoted = cut_into_passages(general[::3], length=ECHO_LENGTHS[1])
        found += chain.from_iterable(map(self._echo, quoted))
        tokens = max(tokens - sum(len(pair.ids) for pair in found), tokens // 2)

        plain = richest_snippets(
            aligner, passages, int(tokens * (1 - ECHOES - SHUFFLED_ECHOES)), LENGTHS, draw
        )
        found += chain.from_iterable(map(self._continued, plain))
        # The echo is in the old tokens, so it is longer than its text.
        quoted = richest_snippets(aligner, passages, int(tokens * ECHOES / 2.5), ECHO_LENGTHS, draw)
        found += chain.from_iterable(map(self._echo, quoted))
        room = min(int(tokens * SHUFFLED_ECHOES), sum(len(pair.ids) for pair in found))
        shuffled = (
            pair for text in self._shuffled(plain, room // SHUFFLED_TOKENS[0]) for pair in self._echo(text)
        )
        return found + first_tokens(shuffled, room)

    def _continued(self, text: str) -> Iterator[Pair]:
        """The text goes on in the old tokens from a word in its second half."""
        is_chat = bool(self.chat and text.startswith(self.chat[0]))
        text = text.lstrip() if self.draw.random() < 0.7 else text
        gaps = [
            gap.start() for gap in re.finditer(r"(?<=\S)\s", text) if 0.45 < gap.start() / len(text) < 0.85
        ]
        at = self.draw.choice(gaps or [len(text)])
        if self.chat and is_chat:
            at = text.find(self.chat[1]) + len(self.chat[1])
        elif self.chat and self.draw.random() < 0.3:
            return self._pair(text[:at].join(self.chat), text[at:].lstrip())
        return self._pair(text[:at], text[at:])

    def _echo(self, text: str) -> Iterator[Pair]:
        """Some echoes start in the middle, so that the model must find its place."""
        text, (before, between) = text.strip(), self.draw.choice(FRAMES)
        if self.chat and self.draw.random() < 0.4:
            before, between = self.chat[0] + self.draw.choice(REQUESTS), self.chat[1]
        words = text.split(" ")
        skipped = self.draw.randrange(len(words) // 2 + 1) if self.draw.random() < 0.35 else 0
        prompt = before + text + between
        gap = prompt[len(prompt.rstrip(" ")) :]  # it belongs to the echo's first word
        return self._pair(prompt.removesuffix(gap), gap + " ".join(words[skipped:]), is_echo=True)

    def _shuffled(self, texts: Sequence[str], count: int) -> Iterator[str]:
        """New tokens in no order. The model cannot guess them, so it must read each one's spelling."""
        new, trainable = self.aligner.move.new, self.aligner.change.trainable.tolist()
        uses = Counter(chain.from_iterable(new.encode_batch(texts)))
        pool = [id for id in trainable for _ in range(round((uses[id] + 1) ** 0.4))]
        ids = cycle(self.draw.sample(pool, len(pool)))
        for _ in range(count):
            pieces = (new.pieces[next(ids)] for _ in range(self.draw.randint(*SHUFFLED_TOKENS)))
            yield "".join(piece.spaced.decode(errors="ignore") for piece in pieces)

    def _pair(self, prompt: str, answer: str, *, is_echo: bool = False) -> Iterator[Pair]:
        read = self.aligner.move.old.encode(prompt)
        for pair in self.aligner.pairs([prompt + answer] if read else []):
            has_start = pair.teacher_ids[0] != read[0]  # a chat brings its own
            end = has_start + len(read) - 1
            pair = spelled_from(pair, end)
            if is_echo:
                pair = pair._replace(scored_from=end, echo_from=end + ECHO_LEAD)
            if has_start and not self._adds_start and self.draw.random() < 0.6:
                pair = _without_start(pair)
            if pair.scored:
                yield pair


def _without_start(pair: Pair) -> Pair:
    """Where the tokenizer adds no start token, a new token may come first, and be the attention sink."""
    ends = [(theirs - 1, ours - 1) for theirs, ours in pair.ends if ours > 1]
    pair = pair._replace(teacher_ids=pair.teacher_ids[1:], ids=pair.ids[1:], ends=ends)
    return pair._replace(
        scored_from=max(pair.scored_from - 1, 0), echo_from=pair.echo_from and pair.echo_from - 1
    )
