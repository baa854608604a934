import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import random
import re
import tarfile
import zipfile

import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vocabmove as vm
from vocabmove.corpus import files, plain_text

TEXTS = [
    "The café opens at dawn, and we bake.",
    'She said "knead it"; he didn’t.',
    "NA",
    "Two lines\nin one cell.",
    '"Rest," said the baker',
    "Sift 250 g of flour.",
]
TABLE = pd.DataFrame({"id": range(6), "text": TEXTS, "label": "good"})
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
CODE = "def rise(dough):\n    if dough:\n\n        return 2\n\n\nrise(1)\n * one space\n\tand a tab\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def save(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save


@pytest.fixture(scope="module")
def read(save):
    return lambda name, content, **options: list(vm.read_corpus(save(name, content), **options))


def refused(*patterns):
    return pytest.raises(vm.VocabMoveError, match="(?s)" + ".*".join(patterns))


def test_bundled_corpora():
    corpus = vm.read_corpus("reports")
    assert len(list(corpus)) == 18
    assert list(corpus) == list(pickle.loads(pickle.dumps(corpus)))
    assert repr(corpus) == "<Corpus of 1 file: reports.txt>"
    assert {"os.py", "this.py"} <= {path.name for path in vm.read_corpus("python").files}


@pytest.mark.parametrize(
    ("unit", "starts"),
    [("line", ["def", "ris", " * "]), ("paragraph", ["def", "ris"]), ("file", ["def"])],
)
def test_units_of_a_plain_file(read, unit, starts):
    texts = read("code.py", CODE, unit=unit)
    assert [text[:3] for text in texts] == starts
    assert "".join(texts) == CODE


def test_a_line_break_and_its_indentation_reach_a_byte_level_fit(save):
    assert "ĊĠĠĠ" in vm.fit(vm.read_corpus(save("code.py", CODE * 3)), scheme="byte-bpe").tokens


@given(
    st.text("aé😀 \t\n\x0c\u2028").map("a".__add__),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(plain_text.UNITS),
    st.integers(4, 9),
)
def test_line_ends_marks_and_block_sizes_do_not_matter(read, text, newline, encoding, unit, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_text, "LONG_TEXT", 6)
        clean = read("a.txt", text, unit=unit)
        patch.setattr(files, "BLOCK_BYTES", block)
        assert read("a.txt", text.replace("\n", newline).encode(encoding), unit=unit) == clean
    assert "".join(clean) == text


def test_a_file_that_is_all_indented_still_streams(read):
    assert max(map(len, read("a.txt", "    word\n" * 50_000))) < plain_text.LONG_TEXT + 10


def test_joined_files_lose_their_byte_order_marks(read):
    assert read("a.txt", "one\n".encode("utf-8-sig") * 2) == ["one\n", "one\n"]


FORMS = {
    "a.csv": TABLE.to_csv(index=False),
    "index.csv": TABLE[["text"]].to_csv(),
    "unnamed.csv": pd.Series(TEXTS).to_csv(),
    "one.csv": TABLE[["text"]].to_csv(index=False),
    "one_hint.csv": "sep=,\n" + TABLE[["text"]].to_csv(index=False),
    "one_bare.csv": TABLE[["text"]].to_csv(index=False, header=False),
    "one_named.csv": TABLE[["text"]].to_csv(index=False, header=["Review"]),
    "UPPER.CSV": TABLE.rename(columns=str.upper).to_csv(index=False),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";"),
    "hint.csv": "sep=|\n" + TABLE.to_csv(index=False, sep="|"),
    "notepad.csv": TABLE.to_csv(index=False, sep="\t").replace("\n", "\r\n").encode("utf-16"),
    "excel.csv": TABLE.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "title.csv": "Bakery notes, spring\n\n" + TABLE.to_csv(index=False) + "\n,,\n",
    "title_text.csv": "Text;;\nExported;2024;\n;;\n" + TABLE.to_csv(index=False, sep=";"),
    "title_other.csv": "Notes,,\n" + TABLE.to_csv(index=False, header=["id", "review", "label"]),
    "survey.csv": TABLE.to_csv(index=False, header=["id", "What did you think of the bread?", "label"]),
    "headerless.csv": TABLE.to_csv(index=False, header=False),
    "joined.csv": TABLE[:2].to_csv(index=False) + TABLE[2:].to_csv(index=False),
    "a.tsv": TABLE.to_csv(index=False, sep="\t"),
    "a.jsonl": TABLE.to_json(orient="records", lines=True),
    "blank.jsonl": "\n"
    + TABLE.to_json(orient="records", lines=True).replace("\n", "\r\n \n")
    + '{"text": null}',
    "cases.jsonl": "\n".join(json.dumps({["Text", "TEXT"][n % 2]: text}) for n, text in enumerate(TEXTS)),
    "strings.jsonl": "\n".join(map(json.dumps, TEXTS)),
    "nested.jsonl": "\n".join(json.dumps({"id": 1, "post": {"words": text}}) for text in TEXTS),
    "array.jsonl": TABLE.to_json(orient="records", indent=1),
    "lines.json": TABLE.to_json(orient="records", lines=True),
    "strings.json": json.dumps(TEXTS),
    "lists.json": json.dumps(TABLE.to_dict("list")),
    **{f"{way}.json": TABLE.to_json(orient=way) for way in ["records", "columns", "index", "split", "table"]},
    "a.parquet": TABLE.to_parquet(),
    "other.parquet": TABLE.rename(columns={"text": "review"}).to_parquet(row_group_size=2),
    "nested.parquet": pd.DataFrame({"post": [{"id": 1, "words": text} for text in TEXTS]}).to_parquet(),
}


@pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_its_texts(read, name):
    assert read(name, FORMS[name]) == TEXTS


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
        (".zst", lambda data: b"P*M\x18\4\0\0\0size" + pyarrow.compress(data, "zstd", asbytes=True)),
        (".GZ", gzip.compress),
    ],
)
def test_compressed_files(read, name, suffix, compress):
    packed = compress(FORMS[name].encode())
    assert read(name + suffix, packed) == TEXTS
    with refused(name, "damaged or cut short"):
        read(name + suffix, packed[:-12])


@given(
    st.lists(st.text('ab ,;\t"\n|é', min_size=1).map("x".__add__), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.integers(0, 2),
)
def test_whatever_the_csv_module_writes_comes_back(read, texts, delimiter, others):
    table = io.StringIO()
    rows = [["id"] * others + ["Text"], *([number] * others + [text] for number, text in enumerate(texts))]
    csv.writer(table, delimiter=delimiter).writerows(rows)
    assert read("a.csv", table.getvalue()) == texts


def test_tables_written_without_quoting(read):
    texts = ['"Rest," she said', '"never closed', "Check the title, body, and notes", 'a 9" tin']
    assert read("a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)) == texts
    assert read("a.csv", "\n".join(["text", *texts])) == texts
    assert read("a.tsv", 'id\ttext\n1\t"opens\n2\tcloses"\n') == ['"opens', 'closes"']


REVIEWS = ["The crust was crisp", "I liked the rye", "Too much salt", "A fine loaf"]
CHINESE = ["面团需要醒发一小时", "烤箱要先预热", "面包出炉以后放凉"]
WORDS = ["head", "arm", "leg", "hand", "foot", "body", "knee", "toe"]


def with_labels(texts, labels):
    return [f"{text},{label}" for text, label in zip(texts, labels.split(), strict=True)]


@pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        (["review,mood", *with_labels(REVIEWS, "glad content happy sad")], REVIEWS),
        (with_labels(REVIEWS, "content happy sad content"), REVIEWS),
        (["review,mood", f"{REVIEWS[0]},glad", "", *with_labels(REVIEWS[1:], "content happy sad")], REVIEWS),
        (["review,mood,", *with_labels(REVIEWS, "glad, content, happy, sad,")], REVIEWS),
        (["Spring report", '""', "Text", *REVIEWS], REVIEWS),
        (["code", "def rise():", "    pass"], ["def rise():", "    pass"]),
        ([*REVIEWS, "body", *REVIEWS], [*REVIEWS, "body", *REVIEWS]),
        (CHINESE, CHINESE),
        (CHINESE[::-1], CHINESE[::-1]),
        (with_labels(CHINESE[::-1], "好 中 好"), CHINESE[::-1]),
        (["评论", *CHINESE], CHINESE),
        (["Mix it, then wait.", '"Fold, then rest."', "Shape, slash, bake."], None),
        (["Well, it rose fast", '"Fold, then rest."', "Yes, bake it now"], None),
        (["Well, it rose fast", "Then, we baked it", "Yes, it was good"], None),
        (
            ["id,code", "1,def rise():", "2,    return dough", "3,  pass on"],
            ["def rise():", "    return dough", "  pass on"],
        ),
        (["text,id", "    return dough,1"], ["    return dough"]),
        (["id, review", "1, A fine loaf", '2, "Crisp, and light"'], ["A fine loaf", "Crisp, and light"]),
        (["Author,Jo", "", "text,mood", "A fine loaf,glad"], ["A fine loaf"]),
    ],
)
def test_data_is_not_taken_for_a_header_a_title_or_padding(read, lines, texts):
    assert read("a.csv", "\n".join(lines)) == (texts or [line.strip('"') for line in lines])


@pytest.mark.parametrize(
    ("lines", "heading"),
    [
        (["Delicious", *REVIEWS], "Delicious"),
        (["好吃", *CHINESE], "好吃"),
        (["What did you think of it?", *REVIEWS], "What did you think of it?"),
        (["Notes from our spring survey", "It rose.", "It fell."], "Notes from our spring survey"),
        (["Spring report", "Review", *REVIEWS], "Spring report"),
        (WORDS, "head"),
        (["body", *WORDS[:4]], "body"),
        (["Our best loaf", "text", *REVIEWS], "text"),
        (["page", "text", "word"], "text"),
        ([*REVIEWS, "text", *REVIEWS], "text"),
        (with_labels(REVIEWS, "glad content happy sad"), REVIEWS[0]),
    ],
)
def test_a_row_that_may_be_a_header_or_data_is_settled_by_column(read, lines, heading):
    with refused("may be a header or data", re.escape(f"column='{heading}'"), "column=1"):
        read("a.csv", "\n".join(lines))
    cells = [line.split(",")[0] for line in lines]
    assert read("a.csv", "\n".join(lines), column=1) == cells
    assert read("a.csv", "\n".join(lines), column=heading) == cells[cells.index(heading) + 1 :]


def test_a_title_that_looks_like_a_header_is_not_taken_for_it(read):
    table = "Title,Spring report\n" + TABLE[["id", "text"]].to_csv(index=False)
    with refused("line 2 may be a header"):
        read("a.csv", table)
    assert read("a.csv", table, column="text") == TEXTS


@pytest.mark.parametrize("title", ["Notes\n", "Notes from our spring survey\n\n"])
def test_a_title_above_no_header_does_not_hide_the_columns(read, title):
    with refused("line 1 may be a header"):
        read("a.csv", title + FORMS["headerless.csv"])


def test_a_number_does_not_turn_a_header_into_data(read):
    with refused("no column '2'", "'id', 'text'"):
        read("a.csv", FORMS["a.csv"], column=2)


def test_a_cell_of_data_is_not_taken_for_the_asked_heading(read):
    with refused("no column 'text'", "'id', 'kind', 'review'"):
        read("a.csv", "id,kind,review\n1,text,A fine loaf\n2,photo,Too dark\n", column="text")


def test_a_repeated_heading_hides_no_column(read):
    table = "text,text\nWhy knead it?,For the gluten.\n"
    with refused(r"'text \(1\)', 'text \(2\)'"):
        read("a.csv", table)
    assert read("a.csv", table, column="text (2)") == ["For the gluten."]


def test_a_corpus_shows_the_columns_of_a_table(save):
    shown = repr(vm.read_corpus(save("title.csv", FORMS["title.csv"])))
    assert shown.endswith("title.csv; column 'text', not 'id', 'label'>")


@pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")
@pytest.mark.parametrize(
    "form",
    [
        *["a.csv", "a.tsv", "notepad.csv", "semicolons.csv", "title.csv", "headerless.csv"],
        *["a.jsonl", "array.jsonl", "records.json", "columns.json", "strings.json"],
    ],
)
def test_a_table_that_is_named_txt_is_read_as_a_table(read, form):
    assert read("table.txt", FORMS[form]) == TEXTS


def test_a_unit_says_that_a_txt_file_is_plain_text(read):
    pairs = "Why knead it?\tFor the gluten.\nHow hot is it?\tVery hot.\n"
    with refused("column="):
        read("a.txt", pairs)
    assert read("a.txt", pairs, column=2) == ["For the gluten.", "Very hot."]
    assert "".join(read("a.txt", pairs, unit="line")) == pairs


@pytest.mark.parametrize(
    "text",
    [
        "Well, it rose\nThen, we baked it\nYes, it was good\n",
        "First, read the text\nThen, the body\n",
        "\tAn indented line.\n\tAnd another.\n",
        "It cost 1,200 francs.\nWe sold 3,400 loaves.\nAll 5,000 went.\n",
        '["A remark"] opens this line.\nMore prose.\n',
        "text\nA word list\n",
    ],
)
def test_prose_is_not_taken_for_a_table(read, text):
    assert "".join(read("a.txt", text)) == text


@pytest.mark.parametrize("name", ["a [1].txt", "a*.txt", "zip::a.txt", "file:a.txt"])
def test_a_name_is_only_ever_a_local_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("mine")
    assert list(vm.read_corpus(name)) == ["mine"]
    with refused("local files only"):
        vm.read_corpus("memory://a.txt")


def test_a_cell_past_the_csv_modules_own_limit(read):
    assert read("a.csv", "id,text\n1," + "a" * 200_000) == ["a" * 200_000]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", pd.DataFrame.to_csv),
        ("a.json", pd.DataFrame.to_json),
        ("a.parquet", pd.DataFrame.to_parquet),
    ],
)
def test_choosing_a_column(read, name, write):
    content = write(
        pd.DataFrame({"Question": ["Why knead?", "How hot?"], "Answer": ["For gluten.", "Very hot."]})
    )
    with refused(name, "'Question', 'Answer'", "column="):
        read(name, content)
    with refused("no column 'reply'", "'Question', 'Answer'"):
        read(name, content, column="reply")
    assert read(name, content, column="answer") == ["For gluten.", "Very hot."]


def test_rows_without_the_text_are_reported(read):
    with pytest.warns(vm.VocabMoveWarning, match="1 record.*line 3"):
        assert read("a.csv", "id,text\n1,a b\nTotal\n") == ["a b"]
    with pytest.warns(vm.VocabMoveWarning, match="1 record.*line 2"):
        assert read("a.jsonl", '{"text": "a b"}\n{"id": 2}\n') == ["a b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b}\n{"text": "c"}', "line 3 is not valid JSON"),
        ("a.jsonl", '{"text": "a\n{"text": "c"}', "line 1 is not valid JSON"),
        ("a.json", '[\n"a",\n"b" "c"]', "line 3 is not valid JSON"),
        ("a.json", "[" * 200_000, "nested too deeply"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud83d"}', r"line 2 holds a lone surrogate, U\+D83D"),
        ("a.jsonl", '{"text": "a"}\n{"text": true}', "line 2 holds a bool"),
        ("a.txt", LFS_POINTER, "Git LFS pointer"),
        ("a.parquet", LFS_POINTER, "Git LFS pointer"),
        ("a.csv", "name,sequence\nShort one,MKTAY\nOther one,GIVEQ\n", "column="),
        ("a.csv", "name,chain\nShort one," + "MKTAY" * 9, "column='chain'"),
        ("a.arrow", "id,text\n1,a\n", "not a readable Arrow|damaged"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,c\n', "line 3 is not valid CSV"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "line 3 has 3 cells"),
        ("a.csv", "id,review\n1,a, b\n2,b, c, d\n3,e, f\n", "line 2 has 3 cells"),
        ("a.parquet", "id,text\n1,a\n", "not what its suffix says"),
        ("a.txt", random.Random(0).randbytes(4000), "binary"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("a.txt", b"fine\n" * 100_000 + b"\0\0\1\2", "binary.*line 100001"),
        ("a.pdf", b"%PDF-1.7\n", "PDF"),
        ("a.xlsx", b"PK\3\4\0\0", "damaged"),
        ("a.txt", gzip.compress(b"text", mtime=0), r"name in \.gz"),
        ("a.txt.gz", "not compressed", "not what its suffix says"),
        ("a.txt", "text".encode("utf-32"), "UTF-32"),
        ("a.txt", "é é é é\n".encode() * 9 + b"caf\xe9 noir", "line 10, after 'caf'"),
        ("a.txt", "one\ntwo".encode("utf-16")[:-1], "line 2.*cut short"),
        ("a.txt", " \n\n", "holds no text"),
        ("a.csv", "", "holds no text"),
        ("a.csv", "id,text\n", "holds no text"),
        ("a.json", "\n", "holds no text"),
        ("a.parquet", TABLE[:0].to_parquet(), "holds no text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 and value.isprintable() else "",
)
def test_a_fault_is_named_with_its_file_and_place(read, name, content, message):
    with refused(name, message):
        read(name, content)


def test_archives_are_to_be_unpacked(tmp_path, save):
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped,
        tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tarred,
    ):
        zipped.writestr("a.txt", "text")
        tarred.add(save("a.txt", "text"))
    for name in "a.zip", "a.tar.gz":
        with refused(name, "Unpack"):
            vm.read_corpus(tmp_path / name)


RUSSIAN = "Тесто должно отдохнуть один час в тёплом месте, а потом его надо снова замесить.\n" * 5
JAPANESE = "生地を一時間休ませてから、もう一度こねて、オーブンで焼きます。\n" * 5


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Plain line\nLa crème brûlée coûte 5 € à l’étage.\n"),
        ("latin-1", "Plain line\ncafé"),
        ("cp1251", "Plain line\n" + RUSSIAN),
        ("koi8-r", "Plain line\n" + RUSSIAN),
        ("shift_jis", "Plain line\n" + JAPANESE),
        ("utf-16-le", RUSSIAN),
        ("utf-16-be", "Plain line\n"),
    ],
    ids=lambda value: value[:10],
)
def test_a_legacy_encoding_is_refused_until_it_is_named(read, encoding, text):
    with refused(r"a\.txt", r"line \d", "encoding="):
        read("a.txt", text.encode(encoding))
    assert "".join(read("a.txt", text.encode(encoding), encoding=encoding)) == text


def test_the_place_of_a_late_fault_is_exact(read):
    with refused("line 100001, after 'caf'"):
        read("a.txt", b"fine\r\n" * 100_000 + b"caf\xe9 noir")


def test_a_byte_order_mark_overrules_the_encoding(read):
    assert read("a.txt", "café".encode("utf-8-sig"), encoding="cp1252") == ["café"]


@pytest.mark.parametrize(("encoding", "above"), [("cp1252", 0), ("latin-1", 60_000), ("cp1251", 1)])
def test_utf8_is_not_garbled_by_another_encoding(read, encoding, above):
    with refused("is UTF-8", "without encoding="):
        read("a.txt", "plain\n" * above + "café", encoding=encoding)


def test_accents_follow_the_normaliser(read):
    composed, decomposed = read("a.txt", "café\ncafe\u0301\n")
    assert composed != decomposed
    assert {"é</w>", "\u0301</w>"} <= set(vm.fit([composed, decomposed]).tokens)


@pytest.mark.parametrize(
    ("name", "content", "unit", "what"),
    [
        ("a.txt.gz", gzip.compress(b"ok\n" + b"a" * 10**6), "line", "line 2"),
        ("a.txt", "a\n" * 1000, "file", "the file"),
        ("a.json", "[" + '"a",\n' * 1000, "line", "the file"),
    ],
    ids=["line", "file", "json"],
)
def test_input_past_the_limit_is_refused(read, monkeypatch, name, content, unit, what):
    monkeypatch.setattr(files, "MAX_TEXT", 1000)
    with refused(f"{what} is longer than the limit of 1,000"):
        read(name, content, unit=unit)


@pytest.fixture
def tree(tmp_path):
    files = {"b.txt": "b", "a/c.jsonl": '"c"', "a/d [1].txt": "d", ".git/x": "\0", "__pycache__/x.pyc": "\0"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    return tmp_path


def test_folders_globs_and_lists(tree):
    assert list(vm.read_corpus(tree)) == list(vm.read_corpus(f"{tree}/**")) == ["c", "d", "b"]
    assert list(vm.read_corpus(tree / "**/*.txt")) == ["d", "b"]
    assert list(vm.read_corpus([tree / "b.txt", tree / "a/d [1].txt"])) == ["b", "d"]


@pytest.mark.filterwarnings("error::vocabmove.VocabMoveWarning")
def test_a_code_folder_is_read_without_its_pictures_and_settings(tmp_path):
    strays = {
        "logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "native.so": random.Random(0).randbytes(9000),
        "package.json": b'{"name": "oven", "description": "Bakes things", "files": ["a"]}',
        "tsconfig.json": b'{\n// strict\n"strict": true}',
    }
    for name, content in (strays | {"rise.py": CODE.encode()}).items():
        (tmp_path / name).write_bytes(content)
    for source in (tmp_path, tmp_path / "**"):
        corpus = vm.read_corpus(source)
        assert "".join(corpus) == CODE and [path.name for path in corpus.skipped] == list(strays)
    assert "skipped 4 files: logo.png (binary)" in repr(corpus)
    with refused("logo.png", "binary"):
        list(vm.read_corpus([tmp_path / "rise.py", tmp_path / "logo.png"]))
    (tmp_path / "keys.json").write_text("// mine\n[]")
    (tmp_path / "paper.pdf").write_text("%PDF-1.7")
    with pytest.warns(vm.VocabMoveWarning, match=r"keys\.json.*paper\.pdf"):
        assert "".join(vm.read_corpus(tmp_path)) == CODE


@pytest.mark.parametrize(
    ("name", "content"),
    [("z.json", b'[{"text": "cut'), ("z.txt", "a b".encode("utf-16-le")), ("z.txt", LFS_POINTER.encode())],
)
def test_text_in_a_folder_that_cannot_be_read_is_not_skipped(tree, name, content):
    (tree / name).write_bytes(content)
    with refused(name):
        list(vm.read_corpus(tree))


def test_a_binary_file_of_no_known_kind_is_not_skipped_in_silence(tree):
    (tree / "part-0").write_bytes(gzip.compress(b"text"))
    with pytest.warns(vm.VocabMoveWarning, match="part-0"):
        assert list(vm.read_corpus(tree)) == ["c", "d", "b"]


def test_a_file_that_is_named_like_a_bundled_corpus(tree, monkeypatch):
    monkeypatch.chdir(tree)
    (tree / "reports").write_text("mine")
    with pytest.warns(vm.VocabMoveWarning, match="'./reports'"):
        assert len(list(vm.read_corpus("reports"))) == 18
    assert list(vm.read_corpus("./reports")) == ["mine"]


def test_a_glob_of_folders(tree):
    assert list(vm.read_corpus(tree / "a*")) == ["c", "d"]


def test_a_corpus_survives_a_change_of_folder_and_names_a_lost_file(tree, monkeypatch):
    monkeypatch.chdir(tree)
    corpus = vm.read_corpus("b.txt")
    monkeypatch.chdir("a")
    assert list(corpus) == ["b"]
    os.remove(tree / "b.txt")
    with refused(r"Could not read .*b\.txt"):
        list(corpus)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("reprots", {}, "Did you mean 'reports'"),
        ("nowhere/*.txt", {}, "No file or folder matches"),
        ("word " * 100, {}, "No file or folder matches"),
        ("One line.\nAnother.", {}, "straight to fit"),
        (None, {}, "takes the name of a file"),
        ("", {}, "takes the name of a file"),
        ([], {}, "empty list"),
        ("reports", {"column": "text"}, "applies to tables"),
        ("reports", {"encoding": "ansi-ish"}, "not a text encoding"),
        ("reports", {"encoding": "hex"}, "not a text encoding"),
        ("reports", {"unit": "page"}, "line, paragraph, file"),
    ],
)
def test_bad_arguments(source, options, message):
    with refused(message):
        vm.read_corpus(source, **options)
