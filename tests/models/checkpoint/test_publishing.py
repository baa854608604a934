"""A written folder is ready to publish: its card, its licence files and its SentencePiece model."""

import json
import re

import pytest
from huggingface_hub import ModelCard
from sample_texts import CODE, SCRIPTS, train_sentencepiece
from sentencepiece import SentencePieceProcessor
from tiny_models import (
    NEW_TEXT,
    OLD_TEXT,
    fingerprint,
    load_model,
    new_tokenizer,
    read_json,
    save_checkpoint,
    save_model,
    write_json,
)

import vocabmove as vm
from vocabmove import models

CARD = (
    "---\nlicense: other\nlicense_name: house-1\nlicense_link: Rules.pdf\nlanguage: [fr]\n---\n# Old card\n"
)
LEGAL = [
    "LICENSE.txt",
    "licence.md",
    "MODEL_LICENSE",
    "NOTICE",
    "USE_POLICY.md",
    "Rules.pdf",
    "LICENSES/MIT.txt",
]
TEXTS = [*SCRIPTS[:9], *map(str.strip, CODE[:400]), NEW_TEXT]


def publish(folder):
    for name in [*LEGAL, "terms.txt", "policy.pt", "license_check.py"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"The text of {name}")
    (folder / "README.md").write_text(CARD)
    return folder


def test_the_card_counts_what_changed_and_the_licence_goes_along(tmp_path):
    source = publish(save_checkpoint(tmp_path / "private-name"))
    new = vm.extend(source, tokens=["Nightjar"], special=["<heron>"])
    moved = models.move_model(source, new, tmp_path / "moved", method="mean")
    card, size = ModelCard.load(moved.folder / "README.md"), len(vm.load(source))
    assert (card.data.license, card.data.license_name, card.data.language) == ("other", "house-1", None)
    assert f"from {size} to {len(new)} tokens: {len(new) - size} added, 0 dropped" in card.text
    assert "not trained" in card.text and "house-1" in card.text
    assert not re.search(f"Nightjar|heron|private-name|{re.escape(tmp_path.name)}", str(card))
    before, after = fingerprint(source), fingerprint(moved.folder)
    assert {name for name in before if before[name] == after.get(name)} == set(LEGAL)


@pytest.mark.parametrize("card", [None, "# No metadata", "---\nlicense: [\n---\n", "---\n- a list\n---\n"])
def test_a_licence_that_is_not_known_is_not_invented(tmp_path, card):
    source = save_checkpoint(tmp_path / "source")
    if card:
        (source / "README.md").write_text(card)
    written = ModelCard.load(models.move_model(source, source, tmp_path / "moved").folder / "README.md")
    assert written.data.license is None and "Check its terms" in written.text


def test_a_subfolder_has_its_repositorys_licence(tmp_path):
    source = save_checkpoint(tmp_path / "repository" / "small")
    publish(source.parent)
    (source / "NOTICE").write_text("another")
    moved = models.move_model(source.parent, source, tmp_path / "moved", subfolder="small").folder
    assert {*LEGAL, "small-NOTICE"} <= fingerprint(moved).keys()
    assert ModelCard.load(moved / "README.md").data.license_name == "house-1"


def test_only_an_edited_card_outlives_an_overwrite(tmp_path):
    source, card = save_checkpoint(tmp_path / "source"), tmp_path / "moved" / "README.md"

    def trim(size):
        return models.move_model(source, vm.trim(source, ["the"], size=size), card.parent, overwrite=True)

    trim(280), trim(275)
    edited = card.read_text() + "My results."
    assert "to 275 tokens" in edited
    card.write_text(edited)
    assert any("Kept your README.md" in note for note in trim(270).notes)
    assert card.read_text() == edited and len(vm.load(card.parent)) == 270


def test_no_record_keeps_the_text_of_a_dropped_token(tmp_path):
    source = save_checkpoint(tmp_path / "source")
    first = models.move_model(source, vm.extend(source, special=["<nightjar>"]), tmp_path / "first")
    assert "nightjar" in (first.folder / "vocabmove.json").read_text()
    second = models.move_model(first, source, tmp_path / "second")
    for text in (
        repr(second),
        *((second.folder / name).read_text() for name in ("vocabmove.json", "README.md")),
    ):
        assert "nightjar" not in text


@pytest.mark.models
def test_a_model_in_memory_and_its_calibration_get_a_card_whose_example_runs(tmp_path):
    source = publish(save_model(tmp_path / "source", "llama", "AutoModelForCausalLM", "chat"))
    write_json(source / "vocabmove.json", {"source": "some/base", "revision": "0" * 40})
    model, tokenizer = load_model(source, "AutoModelForCausalLM")
    new = vm.extend(source, [NEW_TEXT] * 12, add=3)
    moved = models.move_model(model, new, tmp_path / "moved", tokenizer=tokenizer, method="mean")
    folder = models.calibrate(moved, [NEW_TEXT, OLD_TEXT] * 8, tmp_path / "calibrated", 128).folder
    card = ModelCard.load(folder / "README.md")
    assert (card.data.base_model, card.data.license) == ("some/base", "other")
    assert re.search(r"(?s)3 added.*trained further", card.text) and set(LEGAL) <= fingerprint(folder).keys()
    found = {}
    exec(card.text.split("```")[1].removeprefix("python").replace('"..."', json.dumps(str(folder))), found)
    assert len(found["tokenizer"]) == found["model"].config.vocab_size == len(new)


class Saved:
    """A vocabulary where `save_checkpoint` takes a live tokenizer."""

    bos_token_id, eos_token_id, pad_token_id = 1, 2, None

    def __init__(self, vocabulary):
        self.vocabulary, self.save_pretrained = vocabulary, vocabulary.save

    def __len__(self):
        return len(self.vocabulary)


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def with_pieces(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("pieces") / "tokenizer.model"
    options = {"byte_fallback": request.param == "bpe", "user_defined_symbols": ["Nightjar"]}
    train_sentencepiece(path, model_type=request.param, **options)
    source = save_checkpoint(path.with_name("source"), style=Saved(vm.load(path)))
    path.rename(source / path.name)
    return source


JOBS = {
    "same": vm.load,
    "trim": lambda source: vm.trim(source, TEXTS[:60], drop=["Nightjar"]),
    "extend": lambda source: vm.extend(source, [NEW_TEXT] * 12, add=12),
    "special": lambda source: vm.extend(source, roles={"pad": "<pad>"}),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_sentencepiece_model_gives_the_folders_ids(tmp_path, with_pieces, job):
    moved = models.move_model(with_pieces, JOBS[job](with_pieces), tmp_path / "moved", method="mean")
    data = (moved.folder / "tokenizer.model").read_bytes()
    theirs = SentencePieceProcessor(model_proto=data)
    assert theirs.encode(TEXTS) == vm.load(moved).encode_batch(TEXTS)
    assert theirs.id_to_piece(list(range(len(theirs)))) == list(moved.vocabulary.tokens)
    assert (theirs.eos_id(), theirs.pad_id()) == (2, moved.vocabulary.roles.get("pad", -1))
    assert (b"Nightjar" in data) == (job != "trim")


@pytest.mark.parametrize("job", ["terms", "bytes"])
def test_where_that_format_cannot_hold_the_vocabulary_a_note_says_why(tmp_path, with_pieces, job):
    new = vm.extend(with_pieces, tokens=["ferry pier"]) if job == "terms" else new_tokenizer(tmp_path, "gpt")
    moved = models.move_model(with_pieces, new, tmp_path / "moved", method="mean")
    reason = "other ids" if job == "terms" else "only BPE and Unigram"
    assert any(note.startswith("Wrote no tokenizer.model") and reason in note for note in moved.notes)
    assert not list(moved.folder.glob("*.model"))


@pytest.mark.models
def test_a_model_whose_class_renumbers_its_pieces_gets_a_name_that_no_class_reads(tmp_path):
    from transformers import XLMRobertaTokenizer

    pieces = train_sentencepiece(tmp_path / "sp.model")
    vocab = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    vocab += [(pieces.id_to_piece(id), pieces.get_score(id)) for id in range(3, len(pieces))]
    source = save_checkpoint(tmp_path / "source", style=XLMRobertaTokenizer(vocab=[*vocab, ("<mask>", 0.0)]))
    (tmp_path / "sp.model").rename(source / "sentencepiece.bpe.model")
    texts = [text for text in TEXTS[9:60] if text]
    moved = models.move_model(source, vm.trim(source, texts), tmp_path / "moved")
    (path,) = moved.folder.glob("*.model")
    assert (
        path.name == "pieces.model" and "pieces.model" in read_json(moved.folder / "vocabmove.json")["files"]
    )
    assert SentencePieceProcessor(str(path)).encode(texts) == moved.vocabulary.encode_batch(texts)
