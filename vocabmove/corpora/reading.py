import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path


class Corpus:
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __iter__(self) -> Iterator[str]:
        for file in self.files:
            yield from filter(None, re.split(r"(?<=\n)(?= ?\S)", file.read_text("utf-8-sig")))


def read_corpus(source: str | Path) -> Corpus:
    if source == "python":
        return Corpus(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    if source in ("reports", "pastry", "reports_held_out", "pastry_held_out"):
        return Corpus([Path(__file__).parents[2] / "data" / f"{source}.txt"])
    return Corpus([Path(source)])
