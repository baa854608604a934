"""What an export tells its user."""

import warnings

from vocabmove._support.errors import VocabMoveWarning


class Notes(list[str]):
    """A sentence for each decision. A caution is also a warning, but only once the output is written."""

    def __init__(self) -> None:
        self.cautions: list[str] = []

    def finish(self) -> tuple[str, ...]:
        for caution in self.cautions:
            warnings.warn(caution, VocabMoveWarning, stacklevel=3)
        return (*self, *self.cautions)
