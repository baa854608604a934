"""A moved model's tokenizer files. They keep the source's class wherever that gives the right ids."""

from collections.abc import Iterator

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.tokenizer_settings import listing
from vocabmove.tokenizer.round_trip import first_difference, pipeline_of
from vocabmove.tokenizer.settings import GENERIC_CLASS, ROLE_KEYS, Settings

PLAIN_TOKENIZER = '''\
"""Reads tokenizer.json as it is. Used only with trust_remote_code=True, which this folder does not need."""

from transformers import PreTrainedTokenizerFast


class PlainTokenizer(PreTrainedTokenizerFast):
    pass
'''


def tokenizer_files(
    source: Checkpoint, vocabulary: Vocabulary, config: str, notes: list[str]
) -> dict[str, str]:
    """The first files that pass the round-trip check, beside `config`, the text of the new config.json."""
    old, written = source.vocabulary, vocabulary.backend.files()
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
    raise VocabMoveError(
        f"The new tokenizer failed its round trip through AutoTokenizer: {difference}. "
        "Please report this, with the model and the vocabulary."
    )


def _candidates(source: Checkpoint, settings: Settings) -> Iterator[tuple[Settings, list[str]]]:
    """Each tokenizer_config.json to try, best first, with the notes that go with it."""
    own, notes = source.tokenizer_class, []
    generic = settings | {"tokenizer_class": GENERIC_CLASS}
    if own.name != GENERIC_CLASS:
        # A class would add a token of its own for each role that is left unsaid.
        yield dict.fromkeys(ROLE_KEYS) | settings | own.options | {"tokenizer_class": own.name}, []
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
