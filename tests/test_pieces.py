import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from vocabmove.core.pieces import Markers, Piece, name_bytes, spell

END, INNER = Markers(end="</w>"), Markers(inner="##")
BYTES, METASPACE = Markers(space="Ġ", byte_level=True), Markers(space="▁", byte_fallback=True)


@pytest.mark.parametrize(
    ("markers", "token", "piece"),
    [
        (END, "low</w>", Piece(b"low", None, True)),
        (END, "lo", Piece(b"lo", None, False)),
        (END, "a</w></w>", Piece(b"a</w>", None, True)),
        (INNER, "##est", Piece(b"est", False)),
        (INNER, "###", Piece(b"#", False)),
        (INNER, "##", Piece(b"##", True)),
        (BYTES, "ĠtÃ©", Piece("té".encode(), True)),
        (BYTES, "Ã", Piece(b"\xc3", False)),
        (BYTES, "ĠĠ", Piece(b"  ", False)),
        (BYTES, "ĠĊ", Piece(b" \n", False)),
        (METASPACE, "▁the", Piece(b"the", True)),
        (METASPACE, "<0x0A>", Piece(b"\n", False)),
        (Markers(space="▁"), "<0x0A>", Piece(b"<0x0A>", False)),
    ],
)
def test_spellings_become_pieces(markers, token, piece):
    assert markers.read(token) == piece


@given(st.text(min_size=1))
def test_byte_names_are_the_librarys(text):
    [(named, _)] = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    assert name_bytes(text.encode()) == named


@given(st.lists(st.binary(min_size=1)))
def test_byte_level_pieces_keep_every_byte(parts):
    assert spell(BYTES.read(name_bytes(part)) for part in parts) == b"".join(parts)


def test_a_merge_never_forges_a_marker():
    assert END.join("a</w", ">") is None
    assert END.join("a</w", "></w>") == "a</w></w>"
    assert INNER.join("#", "###") is None
    assert METASPACE.join("<0x0A", ">") is None
