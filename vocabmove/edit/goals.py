"""Learning towards the goal of an `extend`: a number of tokens, or a share of tokens saved."""

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from numbers import Real
from typing import NamedTuple

from vocabmove._support.errors import VocabMoveError, require_count, require_flag
from vocabmove._support.texts import Texts, as_texts, is_counts
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.corpus.held_out import split_corpus
from vocabmove.corpus.passages import as_passages
from vocabmove.edit.learned_tokens import default_min_frequency, learn_tokens
from vocabmove.edit.phrases import FEWEST_PASSAGES, MOST_PIECES, PhraseRules, count_chunks
from vocabmove.edit.saving import fewest_that_save, head, savings
from vocabmove.tokenizer.phrases import with_phrase_step, without_phrase_step
from vocabmove.trainers.count import count_for, count_words
from vocabmove.trainers.rules import rules_of, warn_of_cut_marks


class Goal(NamedTuple):
    """The arguments of `extend` that say what to learn."""

    add: int | None
    save: float | None
    phrases: bool
    max_pieces: int | None
    min_frequency: int | None
    max_token_length: int | None

    def check(self) -> None:
        require_flag("phrases", self.phrases)
        for name, least in (("add", 0), ("max_pieces", 2), ("min_frequency", 1)):
            if (value := getattr(self, name)) is not None:
                require_count(name, value, least)
        if self.max_pieces is not None and not self.phrases:
            raise VocabMoveError("max_pieces limits phrases. Pass phrases=True too, or leave it out.")
        if self.save is None:
            return
        if self.add is not None:
            raise VocabMoveError("Give add=, a number of tokens, or save=, a share to save, but not both.")
        if not isinstance(self.save, Real) or not 0 < self.save < 1:
            raise VocabMoveError(f"save is a share between 0 and 1, such as 0.2, not {self.save!r}.")


def learn(
    old: Vocabulary,
    texts: Texts,
    goal: Goal,
    prompts: Sequence[str],
    general_words: Collection[str],
    executor: Executor | None,
) -> tuple[Vocabulary, list[str]]:
    """The vocabulary with the learned tokens, and a message if there are fewer than were asked for."""
    if old.scheme == "word":
        raise VocabMoveError(
            "A word vocabulary has no pieces to merge. Name the new words with tokens=, or use fit."
        )
    if is_counts(texts) and (goal.phrases or goal.save):
        raise VocabMoveError("phrases=True and save= need running text, not word counts. Pass the texts.")
    base = Vocabulary(with_phrase_step(old.backend.spec), old.backend.settings) if goal.phrases else old
    if goal.save:
        texts, set_aside = split_corpus(as_passages(list(as_texts(texts))))

    if goal.phrases:
        counts, passages = count_chunks(base, list(as_texts(texts)))
        phrases = PhraseRules(passages, goal.max_pieces or MOST_PIECES, goal.max_token_length)
        least = goal.min_frequency or FEWEST_PASSAGES
    else:
        counted = count_for(old.backend, texts, executor)
        warn_of_cut_marks(counted, old.markers, stacklevel=4)
        counts, phrases = counted.as_dict(), None
        least = goal.min_frequency or default_min_frequency(counts, old.markers.space or " ")
    new = learn_tokens(
        base,
        counts,
        goal.add,
        min_frequency=least,
        rules=rules_of(old.backend, max_token_length=goal.max_token_length),
        prompt_words=count_words(prompts, base.backend.counting_spec()).as_dict() if prompts else (),
        general_words=general_words,
        phrases=phrases,
    )
    added, messages = len(new) - len(old), []
    if goal.save:
        saved = savings(base, new, set_aside)
        if (needed := fewest_that_save(saved, added, goal.save)) > added:
            raise VocabMoveError(
                f"save={goal.save} is out of reach. The ceiling is {int(saved(added) * 1000) / 10}% on the "
                f"texts set aside, with all {added:,} tokens that can be learned: {_why(old, goal, least)}"
            )
        new = head(new, len(old) + needed)
    elif goal.add and added < goal.add:
        messages.append(
            f"The corpus ran out of things to learn after {added:,} of {goal.add:,} new tokens: "
            + _why(old, goal, least)
        )
    if goal.phrases and not new.has_phrases:
        new = Vocabulary(without_phrase_step(new.backend.spec), new.backend.settings)
    return new, messages


def _why(old: Vocabulary, goal: Goal, least: int) -> str:
    """Why nothing more could be learned, and the ways to more."""
    floor = FEWEST_PASSAGES if goal.phrases else 2
    ways = ["more text", *["a lower min_frequency="] * (least > floor)]
    ways += ["a higher max_token_length="] * (goal.max_token_length is not None)
    ways += ["a higher max_pieces="] * goal.phrases
    where = f" and in {FEWEST_PASSAGES} different passages" * goal.phrases
    reason = f"nothing else allowed occurs {least:,} or more times{where}."
    if not goal.phrases and old.backend.model_type == "BPE" and old.markers.space.strip():
        return (
            f"{reason} These tokens stay inside words, and most English words are one token already. "
            f"Pass phrases=True to learn across words. For more inside words, give {' or '.join(ways)}."
        )
    return f"{reason} For more, give {' or '.join(ways)}."
