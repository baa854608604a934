from collections.abc import Iterable, Iterator

from vocabmove.errors import VocabMoveError


def as_texts(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise VocabMoveError("Pass [text] for one text, or read_corpus(path) for a file.")
    return iter(texts)


def split_corpus(texts: Iterable[str], *, held_out: float = 0.1) -> tuple[list[str], list[str]]:
    train = list(as_texts(texts))
    wanted, held = held_out * sum(map(len, train)), []
    while wanted > 0 and len(train) > 1:
        held.append(train.pop())
        wanted -= len(held[-1])
    return train, held[::-1]
