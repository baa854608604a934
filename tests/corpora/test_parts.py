import gzip

import pytest

import vocabmove as vm
from vocabmove.corpora import parts

TEXT = "one\n  indented\r\n\n%PDF-1 é\n\u3000wide\n中文\n\xa0x\n\ufeff marked\nすし\n two\n" * 200


@pytest.mark.parametrize(
    "data, options, is_parted",
    [
        (TEXT.encode(), {}, True),
        (TEXT.encode("utf-8-sig"), {}, True),
        (TEXT.encode(), {"unit": "paragraph"}, False),
        (TEXT.encode("utf-16"), {}, False),
        (TEXT.encode("cp1252", "ignore"), {"encoding": "cp1252"}, False),
        (gzip.compress(TEXT.encode(), 0), {}, False),
        (b"one line " * 1000, {}, False),
    ],
    ids=range(7),
)
def test_the_shards_of_one_file_hold_its_texts(tmp_path, monkeypatch, data, options, is_parted):
    monkeypatch.setattr(parts, "MIN_PART_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(data)
    corpus = vm.read_corpus(tmp_path / "a.txt", **options)
    assert (len(corpus.shards()) > 1) == is_parted
    assert [text for shard in corpus.shards() for text in shard] == list(corpus)


def test_a_fault_in_a_part_is_reported_by_its_line_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MIN_PART_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(b"line\n" * 100_000 + b"caf\xe9 au lait\n")
    with pytest.raises(vm.VocabMoveError, match="line 100001"):
        list(vm.read_corpus(tmp_path / "a.txt").shards()[-1])
