import gzip
import json
import pickle
import warnings
from concurrent.futures import Future

import pandas as pd
import pytest

import vocabmove as vm
from vocabmove.corpus import shards as sharding

TEXT = "one\n  indented\r\n\n%PDF-1 é\n\u3000wide\n中文\n\xa0x\n\ufeff marked\nすし\n two\n" * 200


@pytest.mark.parametrize(
    "data, options, is_parted",
    [
        (TEXT.encode(), {}, True),
        (TEXT.encode("utf-8-sig"), {}, True),
        (TEXT.encode(), {"unit": "paragraph"}, False),
        (TEXT.encode("utf-16"), {}, False),
        (TEXT.encode("cp1252", "ignore"), {"encoding": "cp1252"}, False),
        (gzip.compress(TEXT.encode(), 0), {"suffix": ".gz"}, False),
        (b"one line " * 1000, {}, False),
    ],
    ids=range(7),
)
def test_the_shards_of_one_file_hold_its_texts(tmp_path, monkeypatch, data, options, is_parted):
    monkeypatch.setattr(sharding, "MIN_PART_BYTES", 100)
    options = dict(options)
    path = tmp_path / f"a.txt{options.pop('suffix', '')}"
    path.write_bytes(data)
    corpus = vm.read_corpus(path, **options)
    assert (len(corpus.shards()) > 1) == is_parted
    assert [text for shard in corpus.shards() for text in shard] == list(corpus)


def test_a_fault_in_a_part_is_reported_by_its_line_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "MIN_PART_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(b"line\n" * 100_000 + b"caf\xe9 au lait\n")
    with pytest.raises(vm.VocabMoveError, match="line 100001"):
        list(vm.read_corpus(tmp_path / "a.txt").shards()[-1])


@pytest.mark.parametrize("sizes", [[40_000], [4_000] * 10, [100] * 400, [30_000, 100, 100, 9_800]])
def test_shards_are_few_and_the_last_are_smaller(tmp_path, monkeypatch, sizes):
    monkeypatch.setattr(sharding, "MIN_PART_BYTES", 100)
    monkeypatch.setattr(sharding.os, "cpu_count", lambda: 2)
    for number, size in enumerate(sizes):
        (tmp_path / f"{number:03}.txt").write_text(f"file {number:04}\n" * (size // 10))
    corpus = vm.read_corpus(tmp_path)
    shards = ["".join(shard) for shard in corpus.shards()]
    assert "".join(shards) == "".join(corpus)
    assert list(map(len, shards)) == pytest.approx([15_000, 15_000, 5_000, 5_000], abs=2_000)


class Elsewhere:
    """As in another process, a task works on copies, and only its result comes back."""

    def submit(self, task, *arguments):
        future = Future()
        with warnings.catch_warnings(action="ignore"):
            future.set_result(task(*pickle.loads(pickle.dumps(arguments))))
        return future


@pytest.mark.parametrize(
    ("suffix", "column"), [("jsonl", None), ("jsonl", "text"), ("csv", None), ("parquet", None)]
)
def test_the_caller_hears_of_records_that_a_worker_would_skip(tmp_path, suffix, column):
    records = [{"text": "one two"}] * 300 + [{"story": "lost words"}] * 7
    for path in (tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"):
        if suffix == "jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        else:
            getattr(pd.DataFrame(records), f"to_{suffix}")(path, index=False)
    corpus = vm.read_corpus(tmp_path, column=column)
    with pytest.warns(vm.VocabMoveWarning) as caught:
        assert "lost</w>" not in vm.fit(corpus, executor=Elsewhere()).tokens
    assert [str(warning.message).partition(" record")[0] for warning in caught] == [
        f"{path}: skipped 7" for path in corpus.files
    ]
    both = vm.read_corpus(tmp_path, column=["text", "story"])
    assert sum(len(list(shard)) for shard in both.shards()) == 614
