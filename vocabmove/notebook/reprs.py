"""What a notebook shows for a vocabulary, a text's tokens, a move or a search."""

from collections.abc import Mapping
from typing import Any

from vocabmove._support.html import HoldsTokens, as_html
from vocabmove.core.move import Move
from vocabmove.core.vocabulary import Tokens, Vocabulary
from vocabmove.notebook import markup
from vocabmove.notebook.markup import MOST_TOKENS, token_chips
from vocabmove.notebook.move_stats import SOUND, outcomes_of
from vocabmove.notebook.tables import frame_grid, move_rows

EXAMPLES, MOST_ROWS = 8, 60
_REST_OF_VOCABULARY = 'Search with .find("text"), or see them all in .tokens.'
_REST_OF_MOVE = 'Search with .find("text"), or see every row in .to_frame().'


@as_html.register
def vocabulary_html(vocabulary: Vocabulary) -> str:
    ids, merges = range(len(vocabulary)), len(vocabulary.merges)
    title = f"<b>{vocabulary.scheme}</b>: {len(ids):,} tokens" + (f", {merges:,} merges" if merges else "")
    if len(ids) <= MOST_TOKENS:
        shown = token_chips(vocabulary, ids, MOST_TOKENS)
        return markup.block(
            f"{title}<br>{shown.html}" + f"<br>{markup.small(_REST_OF_VOCABULARY)}" * shown.cut
        )
    middle, count = len(ids) // 2 - 15, 30
    parts = [
        f"<br><small>from id {start:,}:</small> {token_chips(vocabulary, ids[start:][:count], count).html} "
        for start in (0, middle, len(ids) - count)
    ]
    return markup.block(f"{title}{'…'.join(parts)}<br>{markup.small(_REST_OF_VOCABULARY)}")


@as_html.register
def reading_html(reading: Tokens) -> str:
    tokens, ids = reading.vocabulary.tokens, reading.ids
    unedited = list(reading) == [tokens[id] for id in ids]  # it is a list, so it may have been changed
    shown = token_chips(reading.vocabulary, ids, MOST_TOKENS) if unedited else markup.spellings(reading)
    count = f"{len(reading):,} token{'s' * (len(reading) != 1)}" + "; list() of this shows all" * shown.cut
    return markup.block(f"{shown.html} <small>({count})</small>")


@as_html.register
def move_html(move: Move) -> str:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{int(count):,} {name}" for name, count in counts.items() if count) or "none"

    summary = move.summary()
    names = {"special": "special", "copied": "copied", "reread": "read again", "nothing": "with nothing"}
    routes = listed({name: summary[route] for route, name in names.items()})
    flaws = listed(outcomes_of(move).value_counts(sort=False).drop(list(SOUND)))
    title = f"<b>{len(move.old):,} old rows to {len(move.new):,} new</b>, in {move.via} mode"
    head = f"{title}<br>Routes: {routes}<br>Flawed rows among them, each by its worst flaw: {flaws}"
    reread = [id for id, route in enumerate(move.routes) if route == "reread"]
    if not reread:
        return markup.block(f"{head}<br>{markup.small(_REST_OF_MOVE)}")
    examples = move_rows(move, f"id in {reread[:: -(-len(reread) // EXAMPLES)]}")
    return (
        markup.block(f"{head}<br>Examples of tokens read again:")
        + examples.html
        + markup.block(markup.small(_REST_OF_MOVE))
    )


@as_html.register(HoldsTokens)
def frame_html(frame: Any) -> str:
    return frame_grid(frame, MOST_ROWS, more="display.table(frame, rows=) shows more").html
