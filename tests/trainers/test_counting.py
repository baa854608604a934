import json
import multiprocessing
import os
import tracemalloc
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import vocabmove as vm
from vocabmove.tokenizer.pipelines import BLANKS, FALLBACK_BLANK, PATTERNS
from vocabmove.tokenizer.pre_tokenizer import MAX_WORD, PreTokenizer
from vocabmove.tokenizer.tiktoken_ranks import _to_oniguruma
from vocabmove.trainers import chunk_counts, fast_pre_tokenizer, word_counts
from vocabmove.trainers import count as counting
from vocabmove.trainers.fast_pre_tokenizer import REGEXES, FastPreTokenizer

LLAMA_3 = PATTERNS["llama3"]
(GPT_4O,) = (regex for regex in REGEXES if r"\p{Lu}" in regex)
GPT2 = p.ByteLevel(add_prefix_space=False)
BYTES = p.ByteLevel(add_prefix_space=False, use_regex=False)


def pipeline(normalizer, pre_tokenizer, *added):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_tokens(list(added))
    return json.loads(tokenizer.to_str())


def token(content, **flags):
    return AddedToken(content, **{"normalized": False, **flags})


def by_pattern(*patterns):
    return p.Sequence([*(p.Split(Regex(pattern), "isolated") for pattern in patterns), BYTES])


SENTENCEPIECE = [n.Prepend("▁"), n.Replace(" ", "▁")]
BEFORE_SPACES = p.Split(Regex("▁+"), "merged_with_next")
PIPELINES = {
    **BLANKS,
    "gpt2": pipeline(None, GPT2, token("<s>", normalized=True)),
    "roberta": pipeline(None, GPT2, token("<s>", lstrip=True), token("re", single_word=True)),
    "prefix space": pipeline(n.NFKC(), p.ByteLevel(add_prefix_space=True), token("<s>")),
    "llama 3": pipeline(None, p.Sequence([p.Split(Regex(LLAMA_3), "isolated"), BYTES]), token("<s>")),
    "qwen": pipeline(n.NFC(), p.Sequence([p.Split(Regex(LLAMA_3.replace("{1,3}", "")), "isolated"), BYTES])),
    "smollm": pipeline(None, p.Sequence([p.Digits(individual_digits=True), GPT2]), token("<s>")),
    "pythia": pipeline(n.NFC(), GPT2, token("<s>"), *(token(" " * k, normalized=True) for k in (3, 2))),
    "bert": pipeline(n.BertNormalizer(), p.BertPreTokenizer(), token("<s>")),
    "metaspace": pipeline(n.Lowercase(), p.Metaspace(), token("<s>", lstrip=True)),
    "metaspace first": pipeline(None, p.Metaspace(prepend_scheme="first"), token("<s>")),
    "marks": pipeline(None, by_pattern(PATTERNS["marks"])),
    "possessive": pipeline(None, by_pattern(r"\p{L}++|\p{N}{1,3}|\s++$|\s")),
    "gpt-4o": pipeline(None, by_pattern(GPT_4O)),
    "mistral": pipeline(n.Sequence(SENTENCEPIECE), BEFORE_SPACES, token("<s>")),
    "mistral first": pipeline(
        None,
        p.Sequence([p.Metaspace(prepend_scheme="first", split=False), BEFORE_SPACES]),
        token("<s>"),
        token("re", rstrip=True, normalized=True),
    ),
    "normalised token": pipeline(n.Sequence(SENTENCEPIECE), BEFORE_SPACES, token("<s>", normalized=True)),
    "t5": pipeline(
        n.Sequence([n.Nmt(), n.NFKC(), n.Strip(left=False), n.Replace(Regex(" {2,}"), "▁")]),
        p.Sequence([p.WhitespaceSplit(), p.Metaspace()]),
    ),
    "xlm-r": pipeline(
        n.Sequence([n.NFKC(), n.Replace(Regex(" {2,}"), " ")]), p.Metaspace(), token("<s>", lstrip=True)
    ),
    "gemma": pipeline(
        n.Replace(" ", "▁"),
        p.Sequence([p.Split(" ", "merged_with_previous"), BEFORE_SPACES]),
        *map(token, ["\n", "\n\n", "▁▁"]),
    ),
    "fallback": FALLBACK_BLANK,
    "own pattern": pipeline(None, p.Sequence([p.WhitespaceSplit(), p.Split(Regex(r"\b."), "isolated")])),
    "falcon": pipeline(None, p.Sequence([p.Punctuation("contiguous"), GPT2, p.Digits()])),
    "words": pipeline(None, p.Sequence([p.Whitespace(), p.CharDelimiterSplit("a")])),
    "scripts": pipeline(n.ByteLevel(), p.Sequence([p.Digits(), p.UnicodeScripts()])),
    "first, but late": pipeline(None, p.Sequence([p.Digits(), p.Metaspace(prepend_scheme="first")])),
    "llama 2": pipeline(
        n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]), p.Metaspace(prepend_scheme="never")
    ),
    "strips right": pipeline(None, GPT2, token("<s>", rstrip=True)),
    "phrase": pipeline(None, GPT2, token("a a")),
    "phrase in whitespace": pipeline(None, p.WhitespaceSplit(), token("a a")),
    "deletes accents": pipeline(n.Sequence([n.NFD(), n.StripAccents()]), GPT2),
    "strips ends": pipeline(n.Strip(), GPT2),
    "unsplit": pipeline(None, p.Metaspace(split=False)),
    "other pattern": pipeline(None, p.Split(Regex(r"\w+ \w+"), "isolated")),
    "back-reference": pipeline(None, p.Split(Regex(r"(\w)\1|\b."), "isolated")),
}
PARTS = [
    *"aaAsStdm'''  \n\n\t\r.1#▁é中😀²\0\x1c\x85\xa0\u3000\u0301¨Σſ",
    "  ",
    "re",
    "ll",
    "ve",
    "<s>",
    "##",
    "a a",
]
texts = st.lists(
    st.lists(st.sampled_from(PARTS), max_size=30).map("".join) | st.text(st.characters(max_codepoint=0x7FF)),
    max_size=4,
)


def count_words(*arguments, **options):
    return counting.count_words(*arguments, **options).as_dict()


def by_the_library(corpus, spec):
    return Counter(word for words in PreTokenizer(spec).split(corpus) for word in words)


@pytest.mark.parametrize("name", PIPELINES)
def test_the_pre_tokenizer_gives_the_words_that_the_model_gets(name):
    spec, corpus = PIPELINES[name], ["It's  a a <s> Cafe\u0301<s>中文 1234\n    ##x\0unknown\0 ", "", "<s>"]
    words = PreTokenizer(spec).split(corpus)
    # A model that knows exactly those words, and for which any other word is an error.
    known = sorted({word for found in words for word in found})
    model = {"type": "WordLevel", "vocab": {word: id for id, word in enumerate(known)}, "unk_token": "absent"}
    encodings = Tokenizer.from_str(json.dumps({**spec, "model": model})).encode_batch(corpus)
    assert [[known[id] for id in encoding.ids if id < len(known)] for encoding in encodings] == words


@pytest.mark.parametrize("name", PIPELINES)
@settings(max_examples=25)
@given(texts)
def test_counts_are_the_librarys(name, corpus):
    assert count_words(corpus, PIPELINES[name]) == by_the_library(corpus, PIPELINES[name])


@pytest.mark.parametrize("name", PIPELINES)
def test_every_short_arrangement_of_awkward_characters(name):
    corpus = list(map("".join, product([*"a'1. \n\xa0\u0301", "s", "<s>"], repeat=4)))[::3]
    assert count_words(corpus, PIPELINES[name]) == by_the_library(corpus, PIPELINES[name])


NORMALISERS = [
    *(n.NFC(), n.NFD(), n.NFKC(), n.Lowercase(), n.StripAccents(), n.BertNormalizer(), n.Nmt(), n.Strip()),
    *SENTENCEPIECE,
    *(n.Replace(Regex(" {2,}"), " "), n.Replace(Regex(" {2,}"), "▁"), n.Replace(Regex(r"\A | \z"), "")),
]
STEPS = [
    *(p.Split(Regex(regex), "isolated") for regex in REGEXES),
    *(p.Split(Regex(regex), "removed", invert=True) for regex in (LLAMA_3, r"--|\p{P}")),
    *(GPT2, BYTES, p.ByteLevel(add_prefix_space=True), p.Digits(individual_digits=True)),
    *(p.Metaspace(prepend_scheme=how, split=split) for how in ("always", "never") for split in (True, False)),
    *(p.WhitespaceSplit(), p.BertPreTokenizer(), BEFORE_SPACES, p.Split(" ", "merged_with_previous")),
    *(p.Split(Regex(regex), "isolated") for regex in (r"--|\p{P}", r"(?<!\S)\w+|. ")),
    p.Punctuation(),  # which has no twin
]
FLAGS = st.fixed_dictionaries(dict.fromkeys(["normalized", "lstrip", "rstrip", "single_word"], st.booleans()))
SHORT_TEXTS = ["".join(parts) for parts in product([*"a1. \n\0", "<s>"], repeat=4)][::23]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(NORMALISERS), max_size=3),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    st.dictionaries(st.sampled_from(["<s>", "re", "1.", " a", "  ", "a", "é"]), FLAGS, max_size=2),
    texts,
)
def test_any_sequence_of_the_steps_that_have_twins(normalisers, steps, added, corpus):
    tokens = [AddedToken(content, **flags) for content, flags in added.items()]
    spec = pipeline(n.Sequence(normalisers) if normalisers else None, p.Sequence(steps), *tokens)
    # The library is not reliable where the normaliser erases an added token, or makes two alike.
    names = set(map(PreTokenizer({"normalizer": spec["normalizer"]}).normalise, added))
    assume(len(names - {""}) == len(added))
    corpus = corpus + SHORT_TEXTS
    try:
        expected = by_the_library(corpus, spec)
    except BaseException as error:  # the library itself panics over the offsets of some replaced texts
        assume(type(error).__name__ != "PanicException")
        raise
    assert count_words(corpus, spec) == expected


@pytest.mark.parametrize("regex", REGEXES, ids=range(len(REGEXES)))
def test_each_listed_regex_and_its_cuts_on_every_four_kinds_of_character(regex):
    spec = pipeline(None, by_pattern(regex))
    corpus = [*map("".join, product("sA'1. \n\u0301", repeat=4)), "I'LL 'ſ x\t\r\n/ 12345²é\xa0 \x1c"]
    assert count_words(corpus, spec) == by_the_library(corpus, spec)


REGEX_PARTS = [
    *"aas' .|||??**++^$",
    *(
        r"\w",
        r"\W",
        r"\d",
        r"\s",
        r"\S",
        r"\n",
        r"\.",
        r"\\",
        r"\[",
        r"\b",
        r"\h",
        r"\z",
        r"\p{L}",
        r"\P{Ll}",
    ),
    *(r"[^\s\]]", r"[\w&&[^a]]", r"[\w]", "[[:alpha:]]", "{1,2}", "{2}", "{0,}", "{,2}", "(?i)", "(a)"),
    *(r"(?!\S)", r"(?<=\w)", "(?=$)", "(?:a|)", r"(?:\s|as?)", r"(?:.\w)", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(REGEX_PARTS), min_size=1, max_size=6).map("".join))
def test_any_regex_splits_as_the_library_does(regex):
    try:
        spec = pipeline(None, by_pattern(regex))
    except Exception:  # the library's class for a regex that is not valid
        return
    corpus = ["aas as'S 'ſ a.a\n\n ²1٣\\z[a]\r\x1c\u0301 \n", "a", " s", ""]
    assert count_words(corpus, spec) == by_the_library(corpus, spec)


def test_an_ordinary_regex_of_ones_own_needs_no_library(monkeypatch):
    monkeypatch.delattr(PreTokenizer, "split")
    spec = pipeline(None, by_pattern(LLAMA_3.replace("{1,3}", "{1,2}")))
    assert count_words(["in 2024", "in"], spec) == {"in": 2, "Ġ": 1, "20": 1, "24": 1}


def test_tiktokens_regexes_are_listed(monkeypatch):
    published = pytest.importorskip("tiktoken_ext.openai_public")
    monkeypatch.setattr(published, "load_tiktoken_bpe", lambda *arguments, **options: {})
    for encoding in published.r50k_base, published.cl100k_base, published.o200k_base:
        assert _to_oniguruma(encoding()["pat_str"]) in REGEXES


@pytest.mark.parametrize("name", ["gpt2", "llama 3", "marks", "gpt-4o", "smollm", "qwen", "bert", "t5"])
def test_characters_from_all_over_unicode(name):
    letters = [chr(code) for code in range(0, 0x20000, 61) if not 0xD800 <= code < 0xE000]
    corpus = [f"a{letter}\n {letter}1 .{letter}  '{letter}s" for letter in letters]
    assert count_words(corpus, PIPELINES[name]) == by_the_library(corpus, PIPELINES[name])


@pytest.mark.parametrize(
    "name",
    [
        *("bpe", "wordpiece", "word", "fallback", "gpt2", "roberta", "llama 3", "qwen", "marks", "gpt-4o"),
        *("smollm", "pythia", "bert", "t5", "xlm-r", "mistral", "mistral first", "gemma"),
    ],
)
def test_known_pipelines_take_the_fast_route(name, monkeypatch):
    monkeypatch.delattr(PreTokenizer, "split")
    assert len(count_words(["one two"], PIPELINES[name])) == 2
    chunks = chunk_counts.ChunkCounts()
    FastPreTokenizer(PIPELINES[name]).count_chunks(["one two two two"], chunks)
    assert sorted(count for _, counts in chunks.batches(99) for count in counts) == [1, 3]


@pytest.mark.parametrize("name", ["llama 3", "t5", "possessive"])
@given(texts)
def test_each_texts_words_are_the_librarys(name, corpus):
    assert counting.words_of_each(corpus, PIPELINES[name]) == PreTokenizer(PIPELINES[name]).split(corpus)


def test_chunks_that_find_no_slot_are_still_counted(monkeypatch):
    monkeypatch.setattr(chunk_counts, "_MIXERS", 0 * chunk_counts._MIXERS)
    corpus = [" ".join(letter * size for letter in "abé" for size in range(1, 80))] * 2
    assert count_words(corpus, BLANKS["bpe"]) == Counter(" ".join(corpus).split())


@pytest.mark.parametrize("name", ["bpe", "byte-bpe", "pythia", "stream-bpe"])
def test_batches_do_not_matter(name, monkeypatch):
    corpus = list(vm.read_corpus("python"))[:150]
    for limit in "BATCH_CHARACTERS", "LIBRARY_CHARACTERS", "WAITING_BYTES":
        monkeypatch.setattr(counting, limit, 3000)
    for module in fast_pre_tokenizer, counting, word_counts:
        monkeypatch.setattr(module, "BLOCK", 501)
    corpus.append("é中 😀" * 400)
    assert count_words(iter(corpus), PIPELINES[name]) == by_the_library(corpus, PIPELINES[name])


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m", "google-t5/t5-small"],
)
def test_published_pipelines(name):
    spec = vm.load(name).backend.spec
    corpus = [*list(vm.read_corpus("python"))[:150], "Ça va <|endoftext|> très bien</s>  中文 ", ""]
    corpus += map("".join, product(PARTS, repeat=2))
    assert count_words(corpus, spec) == by_the_library(corpus, spec)


def test_a_mapping_counts_like_repeated_texts():
    counts = {"low lower": 3, " newest,": 2, "never": 0}
    repeated = [text for text, count in counts.items() for _ in range(count)]
    for spec in BLANKS.values():
        assert list(count_words(counts, spec).items()) == list(count_words(repeated, spec).items())


def test_counts_that_would_overflow_are_refused():
    with pytest.raises(vm.VocabMoveError, match="common factor"):
        count_words({"a" * 10_000: 10**15}, BLANKS["bpe"])


def test_order_matters_only_to_a_stream():
    assert list(count_words(["b c", "a"], BLANKS["bpe"])) == ["a", "b", "c"]
    assert list(count_words(["b c", "a", "b c"], BLANKS["stream-bpe"]).items()) == [("b c", 2), ("a", 1)]


@pytest.mark.parametrize("scheme", BLANKS)
def test_a_word_past_the_limit_is_refused(scheme):
    with pytest.raises(vm.VocabMoveError, match=f"The limit is {MAX_WORD:,}"):
        count_words(["a" * (MAX_WORD + 1)], BLANKS[scheme])


@pytest.mark.parametrize("scheme", ["byte-bpe", "wordpiece"])
def test_a_line_may_be_longer_than_a_word(scheme):
    assert sum(count_words([" abcdefg" * (MAX_WORD // 7)], BLANKS[scheme]).values()) == MAX_WORD // 7


@pytest.mark.parametrize("name", ["byte-bpe", "bert"])
def test_memory_follows_the_distinct_words(name, monkeypatch):
    monkeypatch.setattr(counting, "BATCH_CHARACTERS", 20_000)

    def peak(lines):
        tracemalloc.start()
        count_words(
            (f"line {number % 50} of a long corpus " * 20 for number in range(lines)), PIPELINES[name]
        )
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(5000) < 1.5 * peak(500)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    corpus = list(vm.read_corpus("python"))[:240]
    for number in range(12):
        (folder / f"{number:02}.txt").write_text("".join(corpus[number::12]), encoding="utf-8")
    return vm.read_corpus(folder)


@pytest.mark.parametrize("scheme", ["bpe", "byte-bpe", "wordpiece", "stream-bpe"])
@pytest.mark.parametrize("workers", [1, 3])
def test_workers_give_the_same_counts_in_the_same_order(shards, scheme, workers, monkeypatch):
    monkeypatch.setattr(counting, "SHARD_CHARACTERS", 20_000)
    monkeypatch.setattr(counting, "SHARDS_IN_FLIGHT", 4)
    alone = list(count_words(shards, BLANKS[scheme]).items())
    with ThreadPoolExecutor(workers) as executor:
        assert list(count_words(shards, BLANKS[scheme], executor=executor).items()) == alone
        assert list(count_words(iter(shards), BLANKS[scheme], executor=executor).items()) == alone


@pytest.mark.parametrize("name", ["bpe", "llama 3", "bert", "stream-bpe"])
@pytest.mark.parametrize("shards", [1, 2, 3, 5])
def test_no_shard_loses_a_word_of_any_length(name, shards, monkeypatch):
    monkeypatch.setattr(counting, "SHARD_CHARACTERS", 1)
    monkeypatch.setattr(counting, "SHARDS_IN_FLIGHT", 3)
    sizes = [1, 8, 9, 33, 64, 65, 200]  # for each table, and too long for any
    words = [[letter * size for size in sizes] for letter in "abcdé"[-shards:]]
    # The last shard has only long words of its own, which no table shows.
    corpus = [*(" ".join([*own, "z" * 70]) for own in words[:-1]), " ".join(words[-1][-2:])]
    with ThreadPoolExecutor(1) as executor:
        counts = count_words(corpus, PIPELINES[name], executor=executor)
    assert counts == by_the_library(corpus, PIPELINES[name])


def test_zero_bytes_are_not_taken_for_an_empty_slot(monkeypatch):
    monkeypatch.setattr(counting, "SHARD_CHARACTERS", 1)
    corpus = ["a b b c c c", "a", "\0" * 8 + " b"]
    with ThreadPoolExecutor(1) as executor:
        assert count_words(corpus, BLANKS["bpe"], executor=executor) == Counter(" ".join(corpus).split())


def test_the_order_of_shards_does_not_matter(shards):
    backwards = vm.read_corpus(shards.files[::-1])
    assert vm.fit(backwards, size=400).merges == vm.fit(shards, size=400).merges


def test_a_process_pool_that_loses_a_worker(shards):
    class LosesItsWorker(ProcessPoolExecutor):
        submitted = 0

        def submit(self, function, *arguments):
            self.submitted += 1
            return (
                super().submit(os._exit, 1) if self.submitted == 4 else super().submit(function, *arguments)
            )

    with LosesItsWorker(1, multiprocessing.get_context("spawn")) as executor:
        with pytest.warns(vm.VocabMoveWarning, match="lost a worker"):
            counts = count_words(shards, BLANKS["byte-bpe"], executor=executor)
        assert counts == count_words(shards, BLANKS["byte-bpe"])
        with pytest.warns(vm.VocabMoveWarning, match="lost a worker"):
            assert count_words(["a b a"], BLANKS["bpe"], executor=executor) == {"a": 2, "b": 1}


def test_dask_with_any_number_of_workers_and_one_killed(shards):
    distributed = pytest.importorskip("distributed")
    alone = vm.fit(shards, scheme="byte-bpe", size=500)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        executor = client.get_executor()
        assert vm.fit(shards, scheme="byte-bpe", size=500, executor=executor).merges == alone.merges

        fuse = str(shards.files[0].parent / ".fuse")

        def die_once(function, *arguments):
            try:
                os.mkdir(fuse)
            except FileExistsError:
                return function(*arguments)
            os._exit(1)

        class Unlucky:
            def submit(self, *call):
                return executor.submit(die_once, *call)

        before = set(client.run(os.getpid).values())
        assert vm.fit(shards, scheme="byte-bpe", size=500, executor=Unlucky()).merges == alone.merges
        client.wait_for_workers(2)
        assert len(before - set(client.run(os.getpid).values())) == 1


def test_a_workers_error_names_the_file(tmp_path):
    (tmp_path / "a.txt").write_text("fine")
    (tmp_path / "b.jsonl").write_text('{"text": "fine"}\n{"text": ')
    with ThreadPoolExecutor(2) as executor, pytest.raises(vm.VocabMoveError, match=r"b\.jsonl: line 2"):
        vm.fit(vm.read_corpus(tmp_path), executor=executor)


def test_an_interrupt_cancels_the_shards_that_wait(shards):
    futures = []

    class Interrupted(Future):
        def result(self, timeout=None):
            raise KeyboardInterrupt

    class Idle:
        def submit(self, *call):
            futures.append(Interrupted())
            return futures[-1]

    with pytest.raises(KeyboardInterrupt):
        count_words(shards, BLANKS["bpe"], executor=Idle())
    assert len(futures) > 1
    assert all(future.cancelled() for future in futures)


def test_a_number_is_not_an_executor():
    with pytest.raises(vm.VocabMoveError, match="ProcessPoolExecutor"):
        vm.fit(["a"], executor=4)
