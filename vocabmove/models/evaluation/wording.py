"""A verdict's figures as plain sentences.

No sentence calls a model better: a lower loss on the texts that it was fitted for does not show that.
"""

from collections.abc import Iterator, Sequence

from vocabmove.display.markup import words
from vocabmove.models.evaluation.cuts import Cut, readable
from vocabmove.models.evaluation.evaluation import MEASURES
from vocabmove.models.evaluation.findings import ROUNDING, Findings, share_unchanged

MOST_NAMED = 5
QUOTED_LENGTH = 50
CLEAR_SPEEDUP = 1.1


def sentences(found: Findings) -> list[str]:
    """One line for each finding."""
    parts = [_vocabulary, _size, _length, _speed, _cuts, _agreement, _losses, _samples, _worst]
    lines = [" ".join(part(found)) for part in parts]
    return [*filter(None, lines), *(f"Not measured: {gap}." for gap in found.gaps)]


def _named(tokens: Sequence[str]) -> str:
    rest = f" and {len(tokens) - MOST_NAMED:,} more" if len(tokens) > MOST_NAMED else ""
    return " ".join(f"`{token}`" for token in tokens[:MOST_NAMED]) + rest


def _vocabulary(found: Findings) -> Iterator[str]:
    added, dropped = len(found.vocabularies.added), len(found.vocabularies.dropped)
    size = f"{found.after['vocabulary']:,} tokens against {found.before['vocabulary']:,}"
    yield {
        "same": f"The vocabulary has the same {found.after['vocabulary']:,} tokens.",
        "trim": f"The vocabulary was trimmed: {size}.",
        "terms": f"The vocabulary was extended with named tokens: {size}.",
        "extend": f"The vocabulary was extended: {size}.",
        "trim-extend": f"The vocabulary lost {dropped:,} tokens and gained {added:,}: {size}.",
        "replace": f"The vocabulary was replaced: {size}, with {added:,} new.",
    }[found.job]
    if found.job == "extend":
        yield f"These texts use {len(found.used):,} of the {added:,} added."
    elif found.job == "terms":  # each has a token with a space before it, and one without
        pieces = found.vocabularies.new.pieces
        used, terms = (
            {pieces[id].data.strip() for id in ids} for ids in (found.used, found.vocabularies.added)
        )
        yield f"These texts use {len(used):,} of the {len(terms):,} terms."


def _size(found: Findings) -> Iterator[str]:
    old, new = found.before, found.after
    if new["parameters"] == old["parameters"]:
        count = f"the same {new['parameters']:,} parameters"
    else:
        how = _change(new["parameters"] / old["parameters"] - 1, "more", "fewer")
        count = f"{how} parameters, {new['parameters']:,} against {old['parameters']:,},"
    yield f"The model has {count} and takes {new['megabytes']:,.1f} MB against {old['megabytes']:,.1f}."


def _length(found: Findings) -> Iterator[str]:
    old, new = found.before, found.after
    yield f"The texts are {_shorter(found.cuts)}: {new['tokens']:,} tokens against {old['tokens']:,}."
    yield f"General text is {_shorter(found.general_cuts)}."
    if new["lost_bytes"] > old["lost_bytes"]:
        yield (
            f"The vocabulary cannot read {new['lost_bytes']:,} of the texts' {new['bytes']:,} bytes, "
            f"against {old['lost_bytes']:,} before."
        )


def _speed(found: Findings) -> Iterator[str]:
    old, new = found.old_run, found.new_run
    if not new.reading_speeds:
        return
    before, after = found.before["bytes_per_second"], found.after["bytes_per_second"]
    overlap = min(new.reading_speeds) < max(old.reading_speeds) and min(old.reading_speeds) < max(
        new.reading_speeds
    )
    is_clear = not overlap and max(after / before, before / after) > CLEAR_SPEEDUP
    how = f"{after / before:.1f} times as fast" if is_clear else "which is no clear difference"
    place = "the CPU" if new.device == "cpu" else new.device
    yield f"On {place} it reads {_rounded(after)} bytes a second against {_rounded(before)}, {how}."
    if new.writing_speed and old.writing_speed:
        yield f"In batches it writes {_rounded(new.writing_speed)} against {_rounded(old.writing_speed)}."


def _cuts(found: Findings) -> Iterator[str]:
    def count(cuts: Sequence[Cut], units: str) -> str:
        return f"{sum(cut.same for cut in cuts):,} of {len(cuts):,} {units} ({_share(share_unchanged(cuts))})"

    texts = count(found.cuts, "texts" if found.trial.examples.seconds is None else "pairs")
    queries = f" and {count(found.query_cuts, 'queries')}" if found.query_cuts else ""
    yield f"It cuts {texts}{queries} exactly as before."


def _agreement(found: Findings) -> Iterator[str]:
    if (agreed := found.agreement) is None:
        return
    low, high = agreed.interval()
    interval = f"; 95% interval {_share(low)} to {_share(high)}" if agreed.independent else ""
    counts = f"{agreed.same:,} of {agreed.total:,} {agreed.units}"
    yield f"It {agreed.does} {counts} ({_share(agreed.share)}{interval})."
    yield from agreed.remarks
    for hit, cut in zip(found.hits, found.query_cuts, strict=False):
        if not hit.same:
            yield f"One that changed is {_quoted(hit.query)}{_what_it_lost(found, cut)}."
            return


def _losses(found: Findings) -> Iterator[str]:
    old, new, kind = found.before, found.after, found.trial.kind
    if found.new_run.loss is None:
        return
    if kind == "sentence":
        yield (
            f"Its embeddings have a mean cosine of {1 - new['loss_change']:.3f} with the original's, "
            f"and {1 - found.changes.max():.3f} at the lowest. On general text the mean is "
            f"{1 - new['general_change']:.3f}."
        )
        if new["neighbours"] >= 0:
            yield f"The texts keep {_share(new['neighbours'])} of their nearest neighbours."
        return
    where = "these texts"
    if kind == "seq2seq":
        where = "the original's own outputs" if found.trial.examples.seconds is None else "the targets"
    name = MEASURES[kind]
    yield _loss(where, name, old[name], new[name], new["change_low"], new["change_high"])
    if "general_loss" in new:
        losses = old["general_loss"], new["general_loss"]
        yield _loss("general text", name, *losses, new["general_low"], new["general_high"])
    if new["change_high"] < -ROUNDING and found.job == "trim":
        yield "A trim lowers the loss on texts that it suits merely by ruling other tokens out."
    elif new["change_high"] < -ROUNDING and kind == "masked" and new["tokens_saved"] > 0:
        yield "The masked loss favours longer tokens, so the fall does not show that the model gained."
    elif new["change_high"] < -ROUNDING:
        yield "A fall on these texts may come from learning their domain, and not from the vocabulary."


def _loss(where: str, measure: str, before: float, after: float, low: float, high: float) -> str:
    change, unit = after / before - 1, measure.replace("_", " ")
    if abs(change) < ROUNDING:
        return f"On {where} the loss is unchanged, at {after:.3f} {unit}."
    how = _change(change, "worse", "lower")
    doubt = (
        f"95% interval {low:+.1%} to {high:+.1%}"
        if low * high > 0
        else "too few texts to be sure of the direction"
    )
    return f"On {where} the loss is {how}: {after:.3f} {unit} against {before:.3f} ({doubt})."


def _samples(found: Findings) -> Iterator[str]:
    if not found.new_strays:
        return
    old, new = found.before["strays"], found.after["strays"]
    counts = f"in {new} of its {len(found.new_strays)} samples, against {old} of the original's"
    opening = "Its writing strays: characters" if found.strays_more else "Characters"
    yield f"{opening} foreign to these texts appear {counts}."
    if new > old:
        examples = list(dict.fromkeys("".join(found.new_strays)))[:MOST_NAMED]
        shown = _named([words(character).text for character in examples])
        totals = [len("".join(strays)) for strays in (found.new_strays, found.old_strays)]
        yield f"They number {totals[0]:,} against {totals[1]:,}, and include {shown}."
        if not found.strays_more:
            yield "So few samples cannot show whether it strays more: read `samples`, or raise samples=."
    before, after = (sum(not text.strip() for text in run.samples) for run in (found.old_run, found.new_run))
    if after > before:
        yield f"Blank samples rose from {before} to {after}."


def _worst(found: Findings) -> Iterator[str]:
    if found.worst and found.changes[found.worst[0]] > ROUNDING:
        at = found.worst[0]
        text = _quoted(" | ".join(found.trial.examples.parts[at]))
        cause = _what_it_lost(found, found.cuts[at])
        if found.outputs and found.cuts[at].same:
            (output,) = found.vocabularies.cut([(found.outputs[at],)])
            cause = cause if output.same else _what_it_lost(found, output, "whose output")
        yield f"The text that changed most is {text}{cause}."


def _what_it_lost(found: Findings, cut: Cut, subject: str = "which") -> str:
    vocabularies = found.vocabularies
    if dropped := [id for id in cut.lost if id in vocabularies.dropped]:
        return f", {subject} lost {_named(readable(vocabularies.old, dropped))}"
    if added := [id for id in cut.gained if id in vocabularies.added]:
        return f", {subject} now uses {_named(readable(vocabularies.new, added))}"
    return ", though it is cut as before" if cut.same else ""


def _shorter(cuts: Sequence[Cut]) -> str:
    before, after = sum(cut.before for cut in cuts), sum(cut.after for cut in cuts)
    return "the same length" if before == after else _change(after / max(before, 1) - 1, "longer", "shorter")


def _change(change: float, up: str, down: str) -> str:
    size = f"{abs(change):.1%}" if abs(change) >= 0.001 else "under 0.1%"
    return f"{size} {up if change > 0 else down}"


def _share(share: float) -> str:
    """Rounding never makes it all or none."""
    if 0.99 < share < 1 - 1e-9 or 1e-9 < share < 0.01:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def _rounded(speed: float) -> str:
    """A timing deserves two digits at most."""
    return f"{float(f'{speed:.2g}'):,.0f}" if speed >= 10 else f"{speed:.1f}"


def _quoted(text: str) -> str:
    line = " ".join(text.split())
    return f'"{words(line[:QUOTED_LENGTH].strip()).text}{"…" * (len(line) > QUOTED_LENGTH)}"'
