import base64
import json
import shutil
import unicodedata

import pytest
import tiktoken
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from sample_texts import CODE, FOUR_WORDS, MIXED, SCRIPTS, TOKENIZERS, published, train_sentencepiece
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import vocabmove as vm
from vocabmove.tokenizer import files

TEXTS = [*SCRIPTS, *CODE[:300], "".join(CODE[300:600]), ""]
GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-cased", "google-t5/t5-small"
# Possessive repeats and `$` mean something else in the regex engine that we use.
PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


def fetch(name, folder, *filenames):
    return [shutil.copy(hf_hub_download(name, filename), folder / filename) for filename in filenames]


@pytest.mark.hub
@pytest.mark.models
@pytest.mark.parametrize("name", [*TOKENIZERS, "sentence-transformers/all-MiniLM-L6-v2"])
def test_ids_and_roles_are_those_of_transformers(name, tmp_path):
    from transformers import AutoTokenizer

    theirs, ours = AutoTokenizer.from_pretrained(name), published(name)
    expected = theirs(TEXTS, add_special_tokens=False).input_ids
    assert len(ours) == len(theirs)
    assert ours.encode_batch(TEXTS) == expected
    for role, id in ours.roles.items():
        assert getattr(theirs, f"{role}_token_id") == id
    if len(ours) < 100_000:
        assert vm.load(theirs).encode_batch(TEXTS) == expected
        ours.save(tmp_path)
        saved = AutoTokenizer.from_pretrained(tmp_path)
        assert saved(TEXTS[0], TEXTS[1]).input_ids == theirs(TEXTS[0], TEXTS[1]).input_ids
        assert (len(saved), vm.load(tmp_path)) == (len(ours), ours)


@pytest.mark.hub
@pytest.mark.parametrize("name", TOKENIZERS)
def test_ids_on_news_text_are_the_librarys(name, shared):
    texts = [(shared / f"corpora/{corpus}.txt").read_text()[:30_000] for corpus in ("french", "russian")]
    theirs = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    assert published(name).encode_batch(texts) == [
        theirs.encode(t, add_special_tokens=False).ids for t in texts
    ]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "filenames"),
    [
        (GPT2, ["vocab.json", "merges.txt"]),
        ("FacebookAI/roberta-base", ["merges.txt", "vocab.json"]),
        (BERT, ["vocab.txt"]),
        ("distilbert/distilbert-base-uncased", ["vocab.txt"]),
        (T5, ["tokenizer.json"]),
    ],
)
def test_bare_files_give_what_the_whole_repository_gives(name, filenames, tmp_path):
    whole, bare = published(name), vm.load(fetch(name, tmp_path, *filenames)[0])
    assert (bare.tokens, bare.merges, bare.roles) == (whole.tokens, whole.merges, whole.roles)
    assert bare.encode_batch(TEXTS) == whole.encode_batch(TEXTS)
    assert (
        bare.backend.engine._library.encode("a", "b").ids
        == whole.backend.engine._library.encode("a", "b").ids
    )


@pytest.mark.hub
def test_a_revision_is_honoured():
    commit = hf_hub_download(GPT2, "config.json").replace("\\", "/").split("/")[-2]
    assert vm.load(GPT2, revision=commit) == published(GPT2)
    with pytest.raises(vm.VocabMoveError, match="no-such-branch"):
        vm.load(GPT2, revision="no-such-branch")


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {"model_type": "unigram", "byte_fallback": True, "user_defined_symbols": ["self.", "<b>"]},
        {"model_type": "bpe"},
        {"model_type": "bpe", "add_dummy_prefix": False, "user_defined_symbols": ["self.", "<b>"]},
        {  # as Llama 2 was trained
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
            "allow_whitespace_only_pieces": True,
            "split_digits": True,
        },
    ],
)
def test_sentencepiece_ids_are_its_own(options, tmp_path):
    theirs = train_sentencepiece(tmp_path / "sp.model", **options)
    ours = vm.load(tmp_path / "sp.model")
    texts = [*TEXTS, "a </s> <unk> <0x41> x<b>y <b> ☃☃ ﬁne", " "]
    for mine, expected in zip(ours.encode_batch(texts), theirs.encode(texts), strict=True):
        # The same tokens in another order score the same, and each library's rounding settles that tie.
        tied = options["model_type"] == "unigram" and sorted(mine) == sorted(expected)
        assert mine == expected or (tied and theirs.decode(mine) == theirs.decode(expected))
    assert ours.decode(ours.encode(SCRIPTS[0])) == SCRIPTS[0]
    assert dict(ours.roles) == {"eos": 2, "bos": 1, "unk": 0}
    ours.save(tmp_path / "saved")
    assert vm.load(tmp_path / "saved").encode_batch(texts) == ours.encode_batch(texts)


@pytest.fixture(scope="module", params=["nmt_nfkc", "nmt_nfkc_cf"])
def normalising(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "sp.model"
    theirs = train_sentencepiece(
        path, model_type="bpe", byte_fallback=True, normalization_rule_name=request.param
    )
    return theirs, vm.load(path)


# Letters, with marks that compose in only one order, half-width kana, Hangul's parts, and what rules replace.
MARKED = (
    "aeE êơªｅ™\u00a0\r\n\x01\u0301\u0302\u0323\ufe0f\u200dﾃﾞカ\u3099가\u1100\u1161\u11a8ㄱㅏب\u0651\u064e"
)


@given(
    st.text(MARKED, max_size=12) | st.sampled_from([unicodedata.normalize("NFD", text) for text in SCRIPTS])
)
def test_sentencepiece_ids_are_its_own_on_decomposed_text(normalising, text):
    theirs, ours = normalising
    assert ours.encode(text) == theirs.encode(text)


def test_a_sentencepiece_rule_that_no_tokenizer_json_holds_is_refused(tmp_path):
    (tmp_path / "rules.tsv").write_text("63 6B\t6B\n")
    train_sentencepiece(tmp_path / "sp.model", normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    with pytest.raises(vm.VocabMoveError, match="turns 'ck' into 'k'"):
        vm.load(tmp_path / "sp.model")


def test_runs_of_spaces_whose_scores_tie_are_cut_as_sentencepiece_cuts_them(tmp_path):
    from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

    options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    train_sentencepiece(tmp_path / "sp.model", model_type="bpe", **options)
    proto = sentencepiece_model_pb2.ModelProto.FromString((tmp_path / "sp.model").read_bytes())
    for length in range(2, 17):  # as in Llama 2
        proto.pieces.add(piece="▁" * length, score=-1e9)
    theirs = SentencePieceProcessor(model_proto=proto.SerializeToString())
    texts = [f"if{' ' * length}self" for length in range(40)]
    assert vm.load(theirs).encode_batch(texts) == theirs.encode(texts)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "filename"), [(T5, "spiece.model"), (TOKENIZERS[-1], "sentencepiece.bpe.model")]
)
def test_published_sentencepiece_files(name, filename):
    import sentencepiece

    path = hf_hub_download(name, filename)
    assert vm.load(path).encode_batch(TEXTS) == sentencepiece.SentencePieceProcessor(model_file=path).encode(
        TEXTS
    )


@pytest.mark.hub
@pytest.mark.models
def test_a_folder_with_only_a_sentencepiece_file_keeps_its_classs_sentinels(tmp_path):
    fetch(T5, tmp_path, "spiece.model", "tokenizer_config.json", "config.json")
    assert vm.load(tmp_path).tokens == published(T5).tokens


def test_tiktoken_ids_are_its_own(tmp_path):
    fitted = vm.fit([*MIXED, "123456 123456 \n \n"], scheme="byte-bpe", size=1500)
    ranks = {piece.spaced: rank for rank, piece in enumerate(fitted.pieces)} | {b"unreached": 1500}
    specials = {"<|endoftext|>": 1503}
    theirs = tiktoken.Encoding("test", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=specials)
    path = tmp_path / "tokenizer.model"
    path.write_bytes(
        b"".join(b"%s %d \r\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    )
    texts = [*TEXTS, "unreached<|endoftext|>", "a  \n  \nb \n"]
    expected = [theirs.encode(text, allowed_special="all") for text in texts]
    for ours in (vm.load(tmp_path, pattern=PATTERN, special_tokens=specials), vm.load(theirs)):
        assert ours.encode_batch(texts) == expected
        assert (len(ours), ours.roles["eos"]) == (1504, 1503)
    assert len(vm.fit(MIXED, like=ours, size=500)) == 500
    with pytest.raises(vm.VocabMoveError, match="pattern="):
        vm.load(path)


def test_a_live_tokenizer_is_read_and_left_alone():
    theirs = Tokenizer(models.BPE(unk_token="[UNK]"))
    theirs.pre_tokenizer = pre_tokenizers.Whitespace()
    theirs.train_from_iterator(
        CODE, trainers.BpeTrainer(vocab_size=300, special_tokens=["[UNK]"], show_progress=False)
    )
    theirs.add_tokens(["ferry"])
    expected = [theirs.encode(text).ids for text in TEXTS]
    theirs.enable_padding(length=128)
    assert vm.load(theirs).encode_batch(TEXTS) == expected
    assert theirs.padding is not None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_token_list_as_editors_save_it(encoding, newline, tmp_path):
    tokens = ("[UNK]", "é", "##é", "null", "\u2028")
    (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n  \n", encoding=encoding, newline=newline)
    assert vm.load(tmp_path).tokens == tokens


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("tokenizer.json", b"", "is empty"),
        ("tokenizer.json", b'{"model": {"vocab": {"a"', "not valid JSON"),
        ("tokenizer.json", b"[" * 100_000, "not valid JSON"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("tokenizer.json", b'{"model": {}}', "not laid out"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 0, "b": 0}}}', "distinct"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 4000000000}}}', "few gaps"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 0}, "merges": ["a b"]}}', "not valid.*`b`"),
        ("tokenizer.json", b'{"version": "2.0", "model": {"vocab": {"a": 0}}}', "version 2.0.*tokenizers 1"),
        ("config.json", b'{"model_type": "gpt2"}', "neither"),
        ("vocab.json", b'{"a": 0}', "merges.txt"),
        ("vocab.txt", b"[UNK]\na\na\n", "line 3 repeats"),
        ("vocab.txt", b"[UNK]\n\xe9\n", "not UTF-8"),
        ("corpus.txt", b"just some text\n", "read_corpus"),
        ("sp.model", b"\x0a\x0e\x0a\x05<unk", "cut short"),
        ("ranks.tiktoken", b"YQ== 0\nnot a rank\n", "line 2"),
        ("cc.fr.300.vec", b"2 3\nle 0.1 -0.2 0.3\nla 0.4 0.5 0.6\n", "word vectors.*from_tokens"),
        ("glove.txt", b"the 0.418 -0.24968 1.2e-05\n", "word vectors"),
        ("tokenizer.pkl", b"\x80\x04", "not a tokenizer file"),
    ],
)
def test_a_broken_file_is_named(filename, content, message, tmp_path):
    (tmp_path / filename).write_bytes(content)
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.load(tmp_path / filename)


def test_what_is_no_tokenizer_is_named(tmp_path):
    for source, message in [
        (tmp_path, "holds no tokenizer"),
        (tmp_path / "gone", "no file"),
        (["a"], "from_tokens"),
    ]:
        with pytest.raises(vm.VocabMoveError, match=message):
            vm.load(source)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "tokenizer.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(vm.VocabMoveError, match="limit of 256 MB"):
        vm.load(tmp_path)


def test_added_tokens_listed_only_in_an_older_file_keep_their_ids(tmp_path):
    vm.fit(FOUR_WORDS, merges=10).save(tmp_path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"second": 23, "first": 22}))
    assert vm.load(tmp_path).encode("first second") == [22, 23]


@pytest.mark.parametrize("name", ["tokenizer.model.v3", "spm.bin"])
def test_a_sentencepiece_file_is_known_under_any_name(name, tmp_path):
    theirs = train_sentencepiece(tmp_path / "sp.model", model_type="bpe")
    path = (tmp_path / "sp.model").rename(tmp_path / name)
    for source in (path, tmp_path) if name.startswith("tokenizer") else (path,):
        assert vm.load(source).encode_batch(SCRIPTS) == theirs.encode(SCRIPTS)


def test_appended_pieces_that_sentencepiece_cuts_otherwise_are_refused(tmp_path):
    from sentencepiece import sentencepiece_model_pb2

    train_sentencepiece(tmp_path / "sp.model", model_type="bpe")
    proto = sentencepiece_model_pb2.ModelProto.FromString((tmp_path / "sp.model").read_bytes())
    for piece in ["甲", "乙", "丙", "乙丙", "甲乙"]:
        proto.pieces.add(piece=piece, score=1)
    (tmp_path / "sp.model").write_bytes(proto.SerializeToString())
    with pytest.raises(vm.VocabMoveError, match=r"scores tie.*甲乙丙"):
        vm.load(tmp_path / "sp.model")


@pytest.mark.parametrize(
    "option", [{"revision": "v2"}, {"pattern": "."}, {"special_tokens": {}}, {"subfolder": "a"}]
)
def test_an_option_that_would_be_ignored_is_refused(option, tmp_path):
    fitted = vm.fit(FOUR_WORDS, merges=3)
    fitted.save(tmp_path)
    for source in (
        tmp_path,
        tmp_path / "tokenizer.json",
        fitted,
        Tokenizer.from_file(f"{tmp_path}/tokenizer.json"),
    ):
        with pytest.raises(vm.VocabMoveError, match=next(iter(option))):
            vm.load(source, **option)
