"""Phrases in llama.cpp, which cannot run the regex that joins words.

Its SentencePiece encoder needs none, since it never splits a text. Its byte-level one gets only the merges
from before the phrases, so it reads the old pieces.
"""

from __future__ import annotations

import re

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.moved_folder import MovedFolder
from vocabmove.models.export.notes import Notes
from vocabmove.tokenizer.phrases import phrase_ids, without_phrase_step
from vocabmove.tokenizer.spec import SPLIT_BEFORE_SPACES, Spec, steps
from vocabmove.tokenizer.terms import without_term_matching


def source_spec(vocabulary: Vocabulary) -> Spec:
    """With the pipeline that it had before any term or phrase, which is the one that llama.cpp has."""
    return without_phrase_step(without_term_matching(vocabulary.backend.spec))


def splits_at_spaces(vocabulary: Vocabulary) -> bool:
    listed = steps(source_spec(vocabulary), "pre_tokenizer")
    return any(step.get("split") or step == SPLIT_BEFORE_SPACES for step in listed)


def usable_merges(moved: MovedFolder, encoder: str) -> int:
    """How many of the merges llama.cpp may make. With only some phrases, it would cut text in a third way."""
    old, new = moved.old, moved.new
    phrases = {new.tokens[id] for id in phrase_ids(new.backend.spec)}
    # The regex joins words only where a letter follows the space.
    needs_regex = splits_at_spaces(new) and any(re.search(r"[^▁]▁(?![^\W\d_])", each) for each in phrases)
    if not phrases or (encoder == "llama" and not needs_regex):
        return len(new.merges)
    first = next((at for at, pair in enumerate(new.merges) if "".join(pair) in phrases), len(new.merges))
    return min(first, len(old.merges)) if new.merges[: len(old.merges)] == old.merges else first


def unread_ids(moved: MovedFolder, encoder: str) -> set[int]:
    """The tokens that only the other merges make."""
    new, count = moved.new, usable_merges(moved, encoder)
    unread = {"".join(pair) for pair in new.merges[count:]}
    return {new.ids[token] for token in unread.difference(map("".join, new.merges[:count]))}


def describe(moved: MovedFolder, encoder: str, notes: Notes) -> None:
    if unread := unread_ids(moved, encoder):
        notes.cautions.append(
            f"llama.cpp cannot run the regex that finds phrases. It reads {len(unread):,} tokens as their "
            "old pieces, so text gets no shorter. For short prompts, send llama-server the ids that the "
            "moved folder's tokenizer gives."
        )
