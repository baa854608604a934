"""An activated LoRA's invocation: the ids at which it starts work, which a prompt must hold exactly."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import withheld_ids
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.export.moved_folder import MovedFolder

# What may come before it in a prompt. Encoded alone, a text can gain a space that it has in no prompt.
CONTEXTS = ("\n", "a", ".", "")


def move_invocation(ids: list[int], moved: MovedFolder) -> list[int]:
    """The ids that the new vocabulary gives to the same part of a prompt."""
    if beyond := [id for id in ids if id not in range(len(moved.old))]:
        raise moved.mismatch(f"it is invoked by the id {beyond[0]}, which was no token before the move")
    if dropped := set(ids) & set(withheld_ids(moved.move)):  # the folder does not spell these
        raise _lost(f"the new vocabulary dropped its token {min(dropped)}")
    special = {id for id in ids if moved.old.pieces[id].role}
    runs = [list(run) for _, run in groupby(ids, special.__contains__)]
    found = []
    for run in runs:
        if run[0] in special:
            found += _same_tokens(run, moved)
        else:
            found += _tokenize_again(run, moved, open_left=run is runs[0], open_right=run is runs[-1])
    return found


def _tokenize_again(ids: list[int], moved: MovedFolder, *, open_left: bool, open_right: bool) -> list[int]:
    """An edge is open if no special token guards it, so that a new token could reach across."""
    old, new = moved.old, moved.new
    text = b"".join(old.pieces[id].spaced for id in ids).decode(errors="replace")
    contexts = [before for before in CONTEXTS if _ids_after(old, before, text) == ids]
    if not contexts:  # no text gives these ids, so its users write them by hand
        return _same_tokens(ids, moved)
    for context in contexts:
        if new_ids := _ids_after(new, context, text):
            break
    else:
        raise _lost(f"the new vocabulary joins {text!r} to the text before it")
    for left, right in _overlaps(text, old, new):
        prompt = context + left + text + right
        is_possible = (open_left or not left) and (open_right or not right)
        if is_possible and _holds(old.encode(prompt), ids) and not _holds(new.encode(prompt), new_ids):
            raise _lost(f"in {left + text + right!r}, a new token reaches across the edge of {text!r}")
    return new_ids


def _overlaps(text: str, old: Vocabulary, new: Vocabulary) -> Iterator[tuple[str, str]]:
    """What must stand on each side of the text for a new token to cross an edge of it, between words."""
    for piece in set(new.pieces) - set(old.pieces):
        token = piece.spaced.decode(errors="replace")
        for cut in range(1, len(token)):
            head, tail = token[:cut], token[cut:]
            if (head[-1] + tail[0]).isalnum():
                continue
            if text.startswith(tail) or tail.startswith(text):
                yield head, tail[len(text) :]
            if text.endswith(head):
                yield "", tail


def _ids_after(vocabulary: Vocabulary, context: str, text: str) -> list[int] | None:
    before, whole = vocabulary.encode(context), vocabulary.encode(context + text)
    return whole[len(before) :] if whole[: len(before)] == before else None


def _holds(ids: list[int], part: list[int]) -> bool:
    return any(ids[at : at + len(part)] == part for at in range(len(ids)))


def _same_tokens(ids: list[int], moved: MovedFolder) -> list[int]:
    if gone := [id for id in ids if id not in moved.new_ids]:
        raise _lost(f"the new vocabulary lacks {moved.old.tokens[gone[0]]!r}")
    return [moved.new_ids[id] for id in ids]


def _lost(reason: str) -> VocabMoveError:
    return VocabMoveError(
        f"A prompt could fail to activate this adapter: {reason}. Change the vocabulary, or train the "
        "adapter with alora_invocation_tokens that begin and end with one of the model's special tokens."
    )
