import itertools

import pytest
from sample_texts import train_sentencepiece
from tiny_models import NEW_TEXT, OLD_TEXT, STYLES, TEMPLATE, save_tokenizer
from tokenizers import Tokenizer

import vocabmove as vm
from vocabmove.models.checkpoint.special_tokens import carry_special_tokens


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    found = {}
    for style, (age, text) in itertools.product(STYLES, {"old": OLD_TEXT, "new": NEW_TEXT}.items()):
        folder = tmp_path_factory.mktemp(style)
        save_tokenizer(folder, style, text)
        found[age, style] = vm.load(folder)
    found["new", "own"] = vm.fit([NEW_TEXT] * 2)
    found["new", "preset"] = vm.from_tokens(sorted(set(NEW_TEXT.split())), separators=[" "])
    return found


def library(vocabulary):
    return Tokenizer.from_str(vocabulary.backend.files()["tokenizer.json"])


def framing_of(vocabulary):
    """The ids and segments that the library adds round a pair of empty texts."""
    encoding = library(vocabulary).encode("", "")
    return encoding.ids, encoding.type_ids


@pytest.mark.parametrize("new_style", [*STYLES, "own", "preset"])
@pytest.mark.parametrize("old_style", STYLES)
def test_the_ids_are_the_new_vocabularys_and_the_frame_is_the_models(vocabularies, old_style, new_style):
    old, new = vocabularies["old", old_style], vocabularies["new", new_style]
    untouched = new.backend.files()
    framing = carry_special_tokens(old, new)
    framed, counterparts = framing.vocabulary, framing.counterparts

    assert new.backend.files() == untouched
    assert framed.tokens[: len(new)] == new.tokens and framed.encode(NEW_TEXT) == new.encode(NEW_TEXT)
    assert library(framed).get_vocab() == {token: id for id, token in enumerate(framed.tokens)}
    old_ids, segments = framing_of(old)
    assert framing_of(framed) == ([counterparts[id] for id in old_ids], segments)
    assert len(set(counterparts.values())) == len(counterparts)
    roles = {role: counterparts[id] for role, id in old.roles.items() if role != "unk"}
    if (old_style, new_style) == ("gpt", "chat"):  # it has the model's token, and chose others for its roles
        roles = {role: new.roles[role] for role in roles}
    assert roles.items() <= framed.roles.items()
    assert framed.backend.settings["model_input_names"] == old.backend.settings["model_input_names"]
    assert (len(framed) > len(new)) == any(note.startswith("Added") for note in framing.notes)


@pytest.mark.parametrize("style", STYLES)
def test_a_vocabulary_of_the_same_kind_needs_no_decision(vocabularies, style):
    framing = carry_special_tokens(vocabularies["old", style], vocabularies["new", style])
    assert framing.vocabulary.tokens == vocabularies["new", style].tokens
    assert [note for note in framing.notes if "chat template" not in note] == []


@pytest.mark.parametrize("style", [*STYLES, "own"])
def test_a_fixed_padding_id_changes_two_ids_at_most(vocabularies, style):
    old, new = vocabularies["old", "roberta"], vocabularies["new", style]
    free, fixed = (
        carry_special_tokens(old, new).vocabulary,
        carry_special_tokens(old, new, padding_stays=1).vocabulary,
    )
    assert fixed.roles["pad"] == 1 == library(fixed).token_to_id(fixed.tokens[1])
    assert sum(a != b for a, b in zip(free.tokens, fixed.tokens, strict=True)) == (
        0 if style == "roberta" else 2
    )
    assert fixed.tokenize(NEW_TEXT + ' "é"') == free.tokenize(NEW_TEXT + ' "é"')


def test_sentinels_keep_their_spelling_and_count_down_from_the_last_id(vocabularies):
    framed = carry_special_tokens(vocabularies["old", "t5"], vocabularies["new", "gpt"]).vocabulary
    assert framed.encode("<extra_id_0> <extra_id_1> <extra_id_2>") == [
        len(framed) - step for step in (1, 2, 3)
    ]


def test_a_mask_is_matched_in_text_and_leaves_no_stray_space(vocabularies):
    for style in ("gpt", "own"):
        framed = carry_special_tokens(vocabularies["old", "bert"], vocabularies["new", style]).vocabulary
        assert framed.encode("the [MASK]") == [*framed.encode("the"), framed.roles["mask"]]


def test_the_models_template_stays_and_a_model_with_none_takes_the_new_one(vocabularies):
    kept = carry_special_tokens(vocabularies["old", "chat"], vocabularies["new", "bert"]).vocabulary
    assert kept.backend.settings["chat_template"] == TEMPLATE and kept.encode("<|im_end|>") == [
        kept.roles["eos"]
    ]
    assert (kept.backend.settings["padding_side"], kept.backend.settings["model_max_length"]) == ("left", 48)
    borrowed = carry_special_tokens(vocabularies["old", "gpt"], vocabularies["new", "chat"]).vocabulary
    assert not {"padding_side", "model_max_length"} & borrowed.backend.settings.keys()
    assert borrowed.backend.settings["chat_template"] == TEMPLATE


def test_a_templates_token_is_still_matched_inside_a_word_under_a_prepending_normaliser(tmp_path):
    plain = library(vm.fit([OLD_TEXT], scheme="byte-bpe"))
    plain.add_tokens(["<think>"])
    loaded = vm.load(plain)
    old = vm.Vocabulary(
        loaded.backend.spec, loaded.backend.settings | {"chat_template": "{{ messages[0].content }}<think>"}
    )
    new = vm.load(train_sentencepiece(tmp_path / "sp.model", model_type="bpe", byte_fallback=True))
    assert carry_special_tokens(old, new).vocabulary.tokenize("a<think>")[-1] == "<think>"
