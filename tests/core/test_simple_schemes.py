"""Stream BPE, word-level and preset vocabularies: their sources' figures, and what any vocabulary must do."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import tiny_models
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove import models

GRAPHS = ["2,7|4,1|4,3|1,9|3,5|4,2/4,7=", "31,41|31,15/31,15=31,15"]
GRAPH_IDS = [
    [2, 7, 50, 4, 1, 50, 4, 3, 50, 1, 9, 50, 3, 5, 50, 4, 2, 52, 4, 7, 51],
    [31, 41, 50, 31, 15, 52, 31, 15, 51, 31, 15],
]
AMINO_ACIDS = list("ACDEFGHIKLMNPQRSTVWYUO")


def path_star():
    return vm.from_tokens([*map(str, range(50)), "|", "=", "/"], separators=[","], padding_side="left")


def merged_stream(text, steps):
    """Merge the commonest pair of neighbours, the first seen among equals."""
    symbols = list(text)
    for _ in range(min(steps, len(text))):
        if len(symbols) < 2:
            break
        pair, merged = Counter(pairwise(symbols)).most_common(1)[0][0], []
        while symbols:
            width = 2 if tuple(symbols[:2]) == pair else 1
            merged.append("".join(symbols[:width]))
            del symbols[:width]
        symbols = merged
    return symbols


@pytest.fixture(scope="module", params=["stream-bpe", "word", "path-star", "amino acids"])
def vocabulary(request):
    if request.param == "path-star":
        return path_star()
    if request.param == "amino acids":
        return vm.from_tokens(AMINO_ACIDS)
    return vm.fit(vm.read_corpus("pastry"), scheme=request.param, size=60)


def test_stream_bpe_gives_the_published_symbol_counts_and_cuts(shared):
    text = (shared / "essay" / "stream_example.txt").read_text().rstrip("\n")
    source = (shared / "sources" / "byte-pair-encoding.txt").read_text()
    printed = re.findall(r"^Step \d+ .*sentence: (.*?) ?$", source, re.MULTILINE)
    # The source's step 0 is printed after its first merge.
    cuts = [vm.fit([text], scheme="stream-bpe", merges=step + 1).tokenize(text) for step in range(0, 21, 4)]
    assert [len(set(cut)) for cut in cuts] == [25, 29, 32, 31, 30, 29]
    assert ["_".join(cut) for cut in cuts] == printed


@pytest.mark.filterwarnings("ignore::vocabmove.VocabMoveWarning")
@given(st.text("ab \n", max_size=30).filter(str.strip), st.integers(0, 12))
def test_stream_bpe_merges_as_described_and_loses_nothing(text, merges):
    stream = vm.fit([text], scheme="stream-bpe", merges=merges)
    assert stream.tokenize(text) == merged_stream(text, merges)
    assert stream.decode(stream.encode(text)) == text


def test_stream_bpe_merges_pairs_seen_once_in_the_order_seen():
    assert vm.fit(["zy xw"], scheme="stream-bpe", merges=2).merges == (("z", "y"), ("zy", " "))


@pytest.mark.parametrize("scheme", ["byte-bpe", "stream-bpe"])
def test_tokens_that_span_words_keep_their_spaces_in_a_move(scheme):
    old = vm.fit(vm.read_corpus("reports"), scheme=scheme, merges=40)
    new = vm.fit(vm.read_corpus("pastry"), scheme="stream-bpe", merges=80)
    assert sum(" " in token[1:-1] for token in new.tokens) >= 5
    for token, sources in list(zip(new.tokens, vm.move(old, new).sources, strict=True))[1:]:
        assert old.decode(sources) == token


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [("bpe", ["s</w>", "of</w>", "t"]), ("wordpiece", ["##s", "of", "t"])],
)
def test_a_space_inside_a_token_becomes_the_old_word_marks(scheme, expected):
    old = vm.fit(["of of of bits sat to"], scheme=scheme, merges=1 if scheme == "bpe" else 0)
    old = old if "of" in old.tokens or scheme == "bpe" else vm.extend(old, ["of of"], add=1)
    new = vm.fit(["s of t"], scheme="stream-bpe", merges=5)
    assert [old.tokens[id] for id in vm.move(old, new).sources[new.tokens.index("s of t")]] == expected


def test_word_level_gives_the_published_ids():
    words = vm.fit(["hello world"], scheme="word")
    assert words.tokens == ("hello", "world", "<|unk|>")
    assert words.encode("world there hello") == [1, 2, 0]
    assert words.decode([0, 2, 1]) == "hello <|unk|> world"


def test_word_level_splits_punctuation_off_and_puts_it_back():
    text = "Well, is it baked? Yes: twice; enough!"
    words = vm.fit([text], scheme="word")
    assert words.tokenize(" Well,\tis\n\nit?") == ["Well", ",", "is", "it", "?"]
    assert words.decode(words.encode(text)) == text
    assert words.decode(words.encode("Well, is it fried?")) == "Well, is it <|unk|>?"


@given(st.lists(st.text("abc", min_size=1, max_size=2), min_size=1, max_size=30), st.data())
def test_word_level_keeps_the_commonest_words(text, data):
    counts = Counter(text)
    kept = data.draw(st.integers(1, len(counts)))
    words = vm.fit([" ".join(text)], scheme="word", size=kept + 1)
    unknown = words.encode(" ".join(text)).count(words.roles["unk"])
    assert (len(words), unknown) == (kept + 1, len(text) - sum(n for _, n in counts.most_common(kept)))


def test_path_star_gives_the_published_ids():
    graphs = path_star()
    assert graphs.encode_batch(GRAPHS) == GRAPH_IDS
    assert dict(graphs.roles) == {"pad": 53, "unk": 54}
    assert [graphs.decode(ids) for ids in GRAPH_IDS] == GRAPHS


def test_a_node_out_of_range_is_unknown_not_two_nodes():
    assert path_star().encode("49,50|123") == [49, 54, 50, 54]


@pytest.mark.models
def test_path_star_is_padded_on_the_left_by_transformers():
    batch = path_star().to_transformers()(GRAPHS, padding=True)
    assert batch["input_ids"] == [GRAPH_IDS[0], [53] * 10 + GRAPH_IDS[1]]
    assert batch["attention_mask"][1] == [0] * 10 + [1] * 11


def test_an_alphabet_is_read_a_letter_at_a_time():
    protein = vm.from_tokens(AMINO_ACIDS)
    assert protein.tokenize("MKV\nLXA") == ["M", "K", "V", "L", "[UNK]", "A"]
    assert protein.decode(protein.encode("MKV\nLA")) == "MKVLA"


@given(st.lists(st.text("a1.*[\\$(é-", min_size=1, max_size=3), min_size=1, unique=True), st.booleans())
def test_every_listed_token_is_reached_between_separators(tokens, whole_words):
    preset = vm.from_tokens(tokens, separators=["|"], whole_words=whole_words)
    assert preset.encode("|".join(tokens)) == list(range(len(tokens)))


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ("ACGT", {}, "must be a list"),
        ([], {}, "empty"),
        (["a", "a"], {}, "listed 2 times"),
        ([1, 2], {}, "must be strings"),
        (["a,b"], {"separators": [","]}, "holds the separator"),
        (["a"], {"padding_side": "top"}, "left, right"),
    ],
)
def test_a_bad_token_list_is_refused(tokens, options, message):
    with pytest.raises(vm.VocabMoveError, match=message):
        vm.from_tokens(tokens, **options)


TEXT = f"the dough, MKV {GRAPHS[0]} 中 [PAD] [UNK] <|unk|>"


def test_saving_keeps_everything(vocabulary, tmp_path):
    vocabulary.save(tmp_path / "saved")
    again = vm.load(tmp_path / "saved")
    assert (again.scheme, again.pieces, again.roles) == (
        vocabulary.scheme,
        vocabulary.pieces,
        vocabulary.roles,
    )
    assert again.encode(TEXT) == vocabulary.encode(TEXT)
    plain = TEXT.partition("[")[0]
    assert Tokenizer.from_file(str(tmp_path / "saved" / "tokenizer.json")).encode(plain).ids == again.encode(
        plain
    )


@pytest.mark.models
def test_plain_autotokenizer_gives_the_same_ids_and_text(vocabulary, tmp_path):
    from transformers import AutoTokenizer

    vocabulary.save(tmp_path / "saved")
    tokenizer, ids = AutoTokenizer.from_pretrained(tmp_path / "saved"), vocabulary.encode(TEXT)
    assert (tokenizer(TEXT)["input_ids"], len(tokenizer)) == (ids, len(vocabulary))
    assert tokenizer.decode(ids) == vocabulary.decode(ids)


@pytest.mark.parametrize("via", ["fragment", "text"])
def test_as_the_target_of_a_move(vocabulary, via):
    old = vm.fit(vm.read_corpus("reports"), scheme="byte-bpe")
    moved = vm.move(old, vocabulary, via=via)
    for token, piece, sources in zip(vocabulary.tokens, vocabulary.pieces, moved.sources, strict=True):
        assert piece.role or old.decode(sources).strip() == token.strip()
    assert np.isfinite(moved.apply(np.ones((len(old), 3)))).all()


def test_as_the_source_of_a_move(vocabulary):
    assert vm.move(vocabulary, vocabulary).sources == tuple((id,) for id in range(len(vocabulary)))
    new = vm.fit([*vm.read_corpus("pastry"), TEXT, TEXT])
    frame = vm.move(vocabulary, new).to_frame().query("route != 'special'")
    assert 0 < frame.reaches_unknown.sum() < len(frame)
    for row in frame.query("not (reaches_unknown or lost_bytes or no_rows)").itertuples():
        assert "".join(row.old_tokens).strip() == row.token.removesuffix("</w>")


def test_a_checkpoint_moves_onto_a_preset_vocabulary(tmp_path):
    tiny_models.save_checkpoint(tmp_path / "old")
    moved = models.move_model(tmp_path / "old", path_star(), tmp_path / "new", method="mean")
    assert vm.load(moved.folder).encode_batch(GRAPHS) == GRAPH_IDS
    before, after = (
        tiny_models.read_tensors(tmp_path / n)["model.embed_tokens.weight"] for n in ("old", "new")
    )
    old = vm.load(tmp_path / "old")
    np.testing.assert_allclose(after[31], before[old.encode(" 31")].mean(axis=0), rtol=1e-6)


@pytest.mark.models
def test_a_model_on_a_preset_vocabulary_runs_on_a_padded_batch(tmp_path):
    tiny_models.save_model(tmp_path / "old", "gpt2", "AutoModelForCausalLM", "gpt")
    folder = models.move_model(tmp_path / "old", path_star(), tmp_path / "new", method="mean").folder
    model, tokenizer = tiny_models.load_model(folder, "AutoModelForCausalLM")
    batch = tokenizer(GRAPHS, padding=True, return_tensors="pt")
    assert batch["input_ids"].tolist() == [GRAPH_IDS[0], [53] * 10 + GRAPH_IDS[1]]
    logits = model(**batch).logits
    assert logits.shape == (2, 21, len(tokenizer)) and logits.isfinite().all()
