"""What the results of the calls that write a model have in common."""

from dataclasses import dataclass
from pathlib import Path

from vocabmove.notebook import markup


@dataclass(frozen=True, repr=False)
class WrittenModel:
    """A written folder. It can stand wherever a path can."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return str(self.folder)  # from_pretrained calls str() on its argument

    def _repr_html_(self) -> str:
        return markup.paragraphs(repr(self))
