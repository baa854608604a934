"""The result of `models.verdict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vocabmove.models.evaluation.advice import advise
from vocabmove.models.evaluation.cuts import Cut, Job, readable
from vocabmove.models.evaluation.findings import Findings, share_unchanged
from vocabmove.models.evaluation.wording import sentences

if TYPE_CHECKING:
    import pandas as pd

MOST_WORST = 20


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Prints as plain sentences. A figure that was not measured is None, or for `loss_change` NaN.

    Attributes:
        original: The original's figures: its row of `compare`, and its size, speed and general loss.
        moved: The same for the moved model.
        advice: What to try next.
        job: What the two vocabularies show was done: trim, extend, terms, trim-extend, replace or same.
        unchanged: The share of the texts that are cut into the same tokens.
        agreement: The share of labels, tags, answers, outputs or top hits that are the original's.
        worst: The texts that changed most, worst first, with the tokens that they lost and gained.
        hits: Each query's top hit before and after the move.
        samples: What both models wrote after each prompt, and the stray characters in it.
        unmeasured: What could not be measured, and why.
    """

    original: pd.Series
    moved: pd.Series
    advice: str
    job: Job | None = None
    unchanged: float | None = None
    agreement: float | None = None
    worst: pd.DataFrame | None = None
    hits: pd.DataFrame | None = None
    samples: pd.DataFrame | None = None
    unmeasured: tuple[str, ...] = ()
    _sentences: tuple[str, ...] = ()

    @property
    def tokens_saved(self) -> float:
        """A share of the original's tokens. It is negative if the texts got longer."""
        return float(self.moved["tokens_saved"])

    @property
    def parameters_saved(self) -> int:
        """A number of parameters. It is negative if the model grew."""
        return int(self.original["parameters"] - self.moved["parameters"])

    @property
    def megabytes_saved(self) -> float:
        return float(self.original["megabytes"] - self.moved["megabytes"])

    @property
    def bytes_per_second(self) -> float | None:
        """How fast the moved model reads."""
        return self.moved.get("bytes_per_second")

    @property
    def speedup(self) -> float | None:
        """Its reading speed as a multiple of the original's."""
        return self.bytes_per_second and self.bytes_per_second / self.original["bytes_per_second"]

    @property
    def loss_change(self) -> float:
        """On the texts, as a share of the original's loss; for a sentence encoder, the cosine distance."""
        return float(self.moved["loss_change"])

    @property
    def general_change(self) -> float | None:
        """The same on general text."""
        return self.moved.get("general_change")

    @property
    def strays(self) -> int | None:
        """How many of the moved model's samples hold characters that are foreign to the texts."""
        return self.moved.get("strays")

    @property
    def original_strays(self) -> int | None:
        return self.original.get("strays")

    def __repr__(self) -> str:
        return "\n".join([*self._sentences, f"Next: {self.advice}"])


def report(found: Findings) -> Verdict:
    import pandas as pd

    return Verdict(
        pd.Series(found.before, dtype=object),
        pd.Series(found.after, dtype=object),
        advise(found),
        job=found.job,
        unchanged=share_unchanged(found.cuts),
        agreement=found.agreement.share if found.agreement else None,
        worst=_worst(found),
        hits=pd.DataFrame(found.hits).assign(**_tokens(found, found.query_cuts)) if found.hits else None,
        samples=_samples(found) if found.new_strays else None,
        unmeasured=tuple(found.gaps),
        _sentences=tuple(sentences(found)),
    )


def _worst(found: Findings) -> pd.DataFrame:
    import pandas as pd

    examples, agreed, worst = found.trial.examples, found.agreement, found.worst[:MOST_WORST]
    whole: dict[str, Any] = {"text": examples.texts, "second": examples.seconds, "change": found.changes}
    if agreed and agreed.before:
        whole |= {"before": agreed.before, "after": agreed.after}
    columns = {name: [values[at] for at in worst] for name, values in whole.items() if values is not None}
    columns |= _tokens(found, [found.cuts[at] for at in worst])
    return pd.DataFrame(columns, index=pd.Index([examples.places[at] for at in worst], dtype=int))


def _tokens(found: Findings, cuts: Sequence[Cut]) -> dict[str, list]:
    return {
        "tokens_before": [cut.before for cut in cuts],
        "tokens_after": [cut.after for cut in cuts],
        "lost": [readable(found.vocabularies.old, cut.lost) for cut in cuts],
        "gained": [readable(found.vocabularies.new, cut.gained) for cut in cuts],
    }


def _samples(found: Findings) -> pd.DataFrame:
    import pandas as pd

    written = {
        "prompt": found.trial.prompts,
        "original": found.old_run.samples,
        "moved": found.new_run.samples,
    }
    return pd.DataFrame(written | {"original_strays": found.old_strays, "strays": found.new_strays})
