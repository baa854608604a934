"""A verdict's figures as plain sentences.

No sentence calls a model better: a lower loss on the texts that it was fitted for does not show that.
"""

from collections.abc import Iterator, Sequence

from vocabmove.models.evaluation.comparison import ROUNDING, Comparison
from vocabmove.models.evaluation.continuations import Speller
from vocabmove.models.evaluation.prompts import text_of
from vocabmove.models.evaluation.token_diff import TokenDiff, readable
from vocabmove.notebook.markup import words

MOST_NAMED = 5
QUOTED_LENGTH = 50
CLEAR_SPEEDUP = 1.1
TINY = 0.001  # a change that rounds to nothing


def summarise(result: Comparison) -> list[str]:
    """A line on each topic that has something to say, in the order in which they are printed."""
    gains = [_vocabulary, _size, _length, _speed, _tokenization]
    costs = [_task, _agreement, _losses, _copying, _samples, _worst]
    lines = [" ".join(topic(result)) for topic in gains + costs]
    return [*filter(None, lines), *(f"Not measured: {gap}." for gap in result.unmeasured)]


def _named(tokens: Sequence[str]) -> str:
    rest = f" and {len(tokens) - MOST_NAMED:,} more" if len(tokens) > MOST_NAMED else ""
    return " ".join(f"`{token}`" for token in tokens[:MOST_NAMED]) + rest


def _vocabulary(result: Comparison) -> Iterator[str]:
    added, dropped = len(result.vocabulary.added), len(result.vocabulary.dropped)
    size = f"{result.after['vocabulary']:,} tokens against {result.before['vocabulary']:,}"
    yield {
        "same": f"The vocabulary has the same {result.after['vocabulary']:,} tokens.",
        "trim": f"The vocabulary was trimmed: {size}.",
        "terms": f"The vocabulary was extended with named tokens: {size}.",
        "extend": f"The vocabulary was extended: {size}.",
        "trim-extend": f"The vocabulary lost {dropped:,} tokens and gained {added:,}: {size}.",
        "replace": f"The vocabulary was replaced: {size}, with {added:,} new.",
    }[result.job]
    if result.job == "extend":
        yield f"These texts use {len(result.used):,} of the {added:,} added."
    elif result.job == "terms":  # each has a token with a space before it, and one without
        pieces = result.vocabulary.new.pieces
        used, terms = (
            {pieces[id].data.strip() for id in ids} for ids in (result.used, result.vocabulary.added)
        )
        yield f"These texts use {len(used):,} of the {len(terms):,} terms."
    if result.evaluation.continuations and Speller(result.new.source).read_only:
        yield "The model reads new tokens, and writes only old ones."


def _size(result: Comparison) -> Iterator[str]:
    old, new = result.before, result.after
    if new["parameters"] == old["parameters"]:
        count = f"the same {new['parameters']:,} parameters"
    else:
        how = _change(new["parameters"] / old["parameters"] - 1, "more", "fewer")
        count = f"{how} parameters, {new['parameters']:,} against {old['parameters']:,},"
    sizes = [f"{figures['megabytes']:,.1f}" for figures in (new, old)]
    size = f"still takes {sizes[0]} MB" if sizes[0] == sizes[1] else "takes {} MB against {}".format(*sizes)
    yield f"The model has {count} and {size}."


def _length(result: Comparison) -> Iterator[str]:
    old, new = result.before, result.after
    before = f" against {old['tokens']:,}" * (old["tokens"] != new["tokens"])
    yield f"The texts are {_shorter(result.diffs)}: {new['tokens']:,} tokens{before}."
    yield f"General text is {_shorter(result.general_diffs)}."
    if new["lost_bytes"] > old["lost_bytes"]:
        yield (
            f"The vocabulary cannot read {new['lost_bytes']:,} of the texts' {new['bytes']:,} bytes, "
            f"against {old['lost_bytes']:,} before."
        )


def _speed(result: Comparison) -> Iterator[str]:
    old, new = result.old, result.new
    if not new.read_speeds:
        return
    before, after = result.before["bytes_per_second"], result.after["bytes_per_second"]
    overlap = min(new.read_speeds) < max(old.read_speeds) and min(old.read_speeds) < max(new.read_speeds)
    is_clear = not overlap and max(after / before, before / after) > CLEAR_SPEEDUP
    how = f"{after / before:.1f} times as fast" if is_clear else "which is no clear difference"
    place = "the CPU" if new.device == "cpu" else new.device
    reads = "reads a prompt (prefill) at" if result.evaluation.timed else "reads"
    yield f"On {place} it {reads} {_rounded(after)} bytes a second against {_rounded(before)}, {how}."
    if new.write_speed and old.write_speed:
        yield f"In batches it writes {_rounded(new.write_speed)} against {_rounded(old.write_speed)}."
    before, after = (figures.get("cache_megabytes") for figures in (result.before, result.after))
    if before and after and abs(after / before - 1) >= TINY:
        how = _change(after / before - 1, "larger", "smaller")
        yield f"Its key-value cache is {how}: {after:,.1f} MB for all these texts, against {before:,.1f}."


def _tokenization(result: Comparison) -> Iterator[str]:
    """A trim aims to leave texts as they were, and new tokens aim to change them."""
    is_trim = result.job in ("trim", "same")

    def count(diffs: Sequence[TokenDiff], units: str) -> str:
        found = sum(diff.same if is_trim else not diff.same for diff in diffs)
        return f"{found:,} of {len(diffs):,} {units} ({_share(found / len(diffs))})"

    texts = count(result.diffs, "texts" if result.examples.second_texts is None else "pairs")
    queries = f" and {count(result.query_diffs, 'queries')}" if result.query_diffs else ""
    if is_trim:
        yield f"It tokenizes {texts}{queries} exactly as before."
    else:
        yield f"The new vocabulary takes effect in {texts}{queries}."


def _task(result: Comparison) -> Iterator[str]:
    task, old, new = result.task, result.old.answers, result.new.answers
    if not (task and old and new):
        return
    low, high = task.interval()
    yield (
        f"On the task it gets {task.after.mean():.1%} of {len(task.after):,} right, against "
        f"{task.before.mean():.1%} ({100 * task.change:+.1f} points; 95% interval {100 * low:+.1f} to "
        f"{100 * high:+.1f})."
    )
    if changed := [at for at, answer in enumerate(new.given) if answer != old.given[at]]:
        yield f"Answers that changed: {len(changed):,} ({task.lost:,} became wrong, {task.gained:,} right)."
        at = max(changed, key=lambda at: bool(task.before[at] and not task.after[at]))
        prompt = _quoted(text_of(result.evaluation.questions[at].prompt))
        yield f"One is to {prompt}: {_quoted(old.given[at])} became {_quoted(new.given[at])}."
    if new.tokens != old.tokens:
        how = _change(new.tokens / max(old.tokens, 1) - 1, "longer", "shorter")
        yield f"The task's prompts are {how}."
    if new.cut or old.cut:
        end = "start" if result.kind.name == "causal" else "end"
        yield f"Prompts that were too long lost their {end}: {new.cut:,}, against {old.cut:,} before."


def _copying(result: Comparison) -> Iterator[str]:
    if (found := result.copying) is None:
        return
    yield (
        f"Asked to repeat a passage, it copies {_share(found.after)} of the tokens, against "
        f"{_share(found.before)} (from {found.passages} passage{'s' * (found.passages > 1)})."
    )
    if found.is_worse:
        yield "That is clearly worse, so it is not usable for quoting or extraction."


def _agreement(result: Comparison) -> Iterator[str]:
    if (agreed := result.agreement) is None:
        return
    low, high = agreed.interval()
    interval = f"; 95% interval {_share(low)} to {_share(high)}" if agreed.independent else ""
    counts = f"{agreed.same:,} of {agreed.total:,} {agreed.units}"
    yield f"It {agreed.verb} {counts} ({_share(agreed.share)}{interval})."
    if agreed.remark:
        yield agreed.remark
    for hit, diff in zip(result.hits, result.query_diffs, strict=False):
        if not hit.same:
            yield f"One that changed is {_quoted(hit.query)}{_cause(result, diff)}."
            return


def _losses(result: Comparison) -> Iterator[str]:
    old, new, kind = result.before, result.after, result.kind
    if result.new.loss is None:
        return
    if kind.metric == "cosine_distance":
        yield (
            f"Its embeddings have a mean cosine of {1 - new['loss_change']:.3f} with the original's, "
            f"and {1 - result.changes.max():.3f} at the lowest. On general text the mean is "
            f"{1 - new['general_change']:.3f}."
        )
        if new["neighbours"] >= 0:
            yield f"The texts keep {_share(new['neighbours'])} of their nearest neighbours."
        return
    where = "these texts"
    if kind.second_text == "target":
        where = "the original's own outputs" if result.examples.second_texts is None else "the targets"
    name = kind.metric
    loss = "the loss on what follows a prompt" if result.evaluation.continuations else "the loss"
    yield _loss(f"{where} {loss}", name, old[name], new[name], new["change_low"], new["change_high"])
    if "general_loss" in new:
        losses = old["general_loss"], new["general_loss"]
        yield _loss("general text the loss", name, *losses, new["general_low"], new["general_high"])
    if new["change_high"] < -ROUNDING and result.job == "trim":
        yield "A trim lowers the loss on texts that it suits merely by ruling other tokens out."
    elif new["change_high"] < -ROUNDING and kind.metric == "bits_per_word" and new["tokens_saved"] > 0:
        yield "The masked loss favours longer tokens, so the fall does not show that the model gained."
    elif new["change_high"] < -ROUNDING:
        yield "A fall on these texts may come from learning their domain, and not from the vocabulary."


def _loss(subject: str, metric: str, before: float, after: float, low: float, high: float) -> str:
    change, unit = after / before - 1, metric.replace("_", " ")
    if abs(change) < TINY or f"{before:.3f}" == f"{after:.3f}":
        how = "unchanged" if abs(change) < ROUNDING else "all but unchanged"
        return f"On {subject} is {how}, at {after:.3f} {unit}."
    how = _change(change, "worse", "lower")
    doubt = (
        f"95% interval {low:+.1%} to {high:+.1%}"
        if low * high > 0
        else "too few texts to be sure of the direction"
    )
    return f"On {subject} is {how}: {after:.3f} {unit} against {before:.3f} ({doubt})."


def _samples(result: Comparison) -> Iterator[str]:
    if not result.new_strays:
        return
    old, new = result.before["strays"], result.after["strays"]
    counts = f"in {new} of its {len(result.new_strays)} samples, against {old} of the original's"
    opening = "Its writing strays: characters" if result.strays_more else "Characters"
    yield f"{opening} foreign to these texts appear {counts}."
    if new > old:
        examples = list(dict.fromkeys("".join(result.new_strays)))[:MOST_NAMED]
        shown = _named([words(character).text for character in examples])
        totals = [len("".join(strays)) for strays in (result.new_strays, result.old_strays)]
        yield f"They number {totals[0]:,} against {totals[1]:,}, and include {shown}."
        if not result.strays_more:
            yield "So few samples cannot show whether it strays more: read `samples`, or raise samples=."
    before, after = (sum(not text.strip() for text in run.samples) for run in (result.old, result.new))
    if after > before:
        yield f"Blank samples rose from {before} to {after}."


def _worst(result: Comparison) -> Iterator[str]:
    if result.worst and result.changes[result.worst[0]] > ROUNDING:
        at = result.worst[0]
        text = _quoted(" | ".join(result.examples.rows[at]))
        cause = _cause(result, result.diffs[at])
        if result.outputs and result.diffs[at].same:
            (output,) = result.vocabulary.tokenize([result.outputs[at]])
            cause = cause if output.same else _cause(result, output, "whose output")
        yield f"The text that changed most is {text}{cause}."


def _cause(result: Comparison, diff: TokenDiff, subject: str = "which") -> str:
    """A clause that names the tokens behind a change."""
    vocabulary = result.vocabulary
    if dropped := [id for id in diff.lost if id in vocabulary.dropped]:
        return f", {subject} lost {_named(readable(vocabulary.old, dropped))}"
    if added := [id for id in diff.gained if id in vocabulary.added]:
        return f", {subject} now uses {_named(readable(vocabulary.new, added))}"
    return ", though it is tokenized as before" if diff.same else ""


def _shorter(diffs: Sequence[TokenDiff]) -> str:
    before, after = sum(diff.before for diff in diffs), sum(diff.after for diff in diffs)
    return "the same length" if before == after else _change(after / max(before, 1) - 1, "longer", "shorter")


def _change(change: float, up: str, down: str) -> str:
    size = f"{abs(change):.1%}" if abs(change) >= TINY else "under 0.1%"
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
