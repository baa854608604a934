"""A moved model's tokenizer files. They keep the source's class wherever that gives the right ids."""

from collections.abc import Iterator, Mapping

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.tokenizer_settings import listing
from vocabmove.tokenizer import m2m, sentencepiece, sentencepiece_writer
from vocabmove.tokenizer.files import read_bytes
from vocabmove.tokenizer.load import RENUMBERED_FILE
from vocabmove.tokenizer.round_trip import first_difference, pipeline_of
from vocabmove.tokenizer.settings import GENERIC_CLASS, ROLE_KEYS, Settings
from vocabmove.tokenizer.spec import steps, with_steps
from vocabmove.tokenizer.terms import term_ids

PLAIN_TOKENIZER = '''\
"""Reads tokenizer.json as it is. Used only with trust_remote_code=True, which this folder does not need."""

from transformers import PreTrainedTokenizerFast


class PlainTokenizer(PreTrainedTokenizerFast):
    pass
'''


def tokenizer_files(
    source: Checkpoint, vocabulary: Vocabulary, config: str, notes: list[str]
) -> Mapping[str, str | bytes]:
    """The first files that pass the round-trip check, beside `config`, the text of the new config.json."""
    old = source.vocabulary
    if source.tokenizer_class.name == m2m.CLASS:
        return _m2m_files(source, vocabulary, notes)
    if source.tokenizer_class.lowercased_outside:
        old, vocabulary = _without_lowercase(old), _without_lowercase(vocabulary)
    written = vocabulary.backend.files()
    # Some classes depart from their own file, as Llama 2's does. An edit is then read as its source is.
    is_edit = old.ids.keys() <= vocabulary.ids.keys() or vocabulary.ids.keys() <= old.ids.keys()
    is_edit = is_edit and pipeline_of(old.backend.spec) == pipeline_of(vocabulary.backend.spec)
    for settings, explanations in _candidates(source, vocabulary.backend.settings):
        files = written | {"tokenizer_config.json": as_json(dict(sorted(settings.items())))}
        if "auto_map" in settings:
            files["tokenization_plain.py"] = PLAIN_TOKENIZER
        difference = first_difference(
            files | {"config.json": config},
            vocabulary.backend,
            pipeline_may_differ=is_edit and settings["tokenizer_class"] != GENERIC_CLASS,
        )
        if difference is None:
            notes += explanations
            return files
    if _needs_its_class(source):
        raise VocabMoveError(
            f"This model needs {source.tokenizer_class.name} for its languages, and that class cannot hold "
            f"the new vocabulary: {difference}. Extend or trim the model's own, and drop no language."
        )
    raise VocabMoveError(
        f"The new tokenizer failed its round trip through AutoTokenizer: {difference}. "
        "Please report this, with the model and the vocabulary."
    )


def _needs_its_class(source: Checkpoint) -> bool:
    return source.architecture.needs_tokenizer_class and source.tokenizer_class.name != GENERIC_CLASS


def _m2m_files(source: Checkpoint, vocabulary: Vocabulary, notes: list[str]) -> Mapping[str, str | bytes]:
    if not (path := source.files.find(m2m.MODEL)):
        raise VocabMoveError(f"{m2m.CLASS} needs {m2m.MODEL} beside the weights. Save the tokenizer there.")
    if term_ids(vocabulary.backend.spec):
        notes.append(f"{m2m.CLASS} finds a term after a space, even where a longer word begins with it.")
    return m2m.to_files(vocabulary.backend, source.vocabulary.backend, read_bytes(path))


def sentencepiece_file(source: Checkpoint, vocabulary: Vocabulary, notes: list[str]) -> dict[str, bytes]:
    """A SentencePiece model with the vocabulary's ids, if the source has one and the format allows."""
    if source.tokenizer_class.name == m2m.CLASS:  # it is one of that class's own files
        return {}
    for name, path in source.files.sentencepiece_model().items():
        old, new = source.vocabulary, vocabulary
        if source.tokenizer_class.lowercased_outside:
            old, new = _without_lowercase(old), _without_lowercase(new)
        try:
            original = read_bytes(path)
            if not sentencepiece.START.match(original):  # Llama 3's file of that name is tiktoken's
                return {}
            data = sentencepiece_writer.to_model(new.backend, old.backend, original)
        except VocabMoveError as error:
            reason = (
                error if isinstance(error, sentencepiece_writer.CannotHold) else "the source's is damaged"
            )
            notes.append(f"Wrote no {name}, since {reason}. Use tokenizer.json.")
            return {}
        if sentencepiece_writer.has_ids_of(original, old.backend):
            return {name: data}
        notes.append(
            f"The SentencePiece model is {RENUMBERED_FILE}, and has the ids of tokenizer.json. "
            f"Programs that read {name} would renumber them."
        )
        return {RENUMBERED_FILE: data}
    return {}


def _without_lowercase(vocabulary: Vocabulary) -> Vocabulary:
    """sentence-transformers adds that step itself, and transformers reads the files without it."""
    spec = vocabulary.backend.spec
    kept = [step for step in steps(spec, "normalizer") if step["type"] != "Lowercase"]
    return Vocabulary(with_steps(spec, normalizer=kept), vocabulary.backend.settings)


def _candidates(source: Checkpoint, settings: Settings) -> Iterator[tuple[Settings, list[str]]]:
    """Each tokenizer_config.json to try, best first, with the notes that go with it."""
    own, notes = source.tokenizer_class, []
    generic = settings | {"tokenizer_class": GENERIC_CLASS}
    if own.name != GENERIC_CLASS:
        # A class would add a token of its own for each role that is left unsaid.
        with_class = dict.fromkeys(ROLE_KEYS) | settings | own.options | {"tokenizer_class": own.name}
        yield with_class, []
        if _needs_its_class(source):
            note = (
                f"`{own.name}` would tokenize by its own rules, so tokenizer_config.json has the key "
                "`trust_remote_code`, which there makes it read tokenizer.json as it is. It runs no code. "
                "save_pretrained drops the key, so copy tokenizer_config.json into any later checkpoint."
            )
            yield with_class | {"trust_remote_code": True}, [note]
            return
        notes.append(
            f"The tokenizer's class is `{GENERIC_CLASS}`, since `{own.name}` would not always give the right "
            "ids. That class's own arguments and methods are gone."
        )
        if options := [key for key, value in own.options.items() if value is not None]:
            notes.append(
                f"Dropped the options from which that class built its pipeline: {listing(options, 9)}."
            )
    yield generic, notes

    # For a few model types AutoTokenizer ignores `tokenizer_class`, unless there is an `auto_map`.
    note = (
        "AutoTokenizer would tokenize by the rules of this model type's own class, so tokenizer_config.json "
        "has an `auto_map` that stops it. Loading needs no `trust_remote_code`. To load a later checkpoint "
        "with that option anyway, copy tokenization_plain.py into it."
    )
    yield (
        generic | {"auto_map": {"AutoTokenizer": [None, "tokenization_plain.PlainTokenizer"]}},
        [*notes, note],
    )
