"""A moved model's tokenizer files: under the source's class wherever that gives the right ids."""

import json
from collections.abc import Mapping

from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint import witness
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.tokenizer import classes
from vocabmove.tokenizer.classes import CLASSES, GENERIC_CLASS, Rules
from vocabmove.tokenizer.configured import frame_of
from vocabmove.tokenizer.engine import pipeline
from vocabmove.tokenizer.live import PROBES
from vocabmove.tokenizer.settings import GUESSED, ROLE_KEYS, SENTINEL, Settings

PLAIN_TOKENIZER = '''\
"""Reads tokenizer.json as it is. Used only with trust_remote_code=True, which this folder does not need."""

from transformers import PreTrainedTokenizerFast


class PlainTokenizer(PreTrainedTokenizerFast):
    pass
'''
QWEN2 = CLASSES["Qwen2Tokenizer"]


def tokenizer_files(
    source: Checkpoint, vocabulary: Vocabulary, config: str, ids: Mapping[int, int], notes: list[str]
) -> dict[str, str]:
    """`config` is the text of the new config.json, and `ids` has the new id of each old token."""
    files = vocabulary.backend.files()
    settings = json.loads(files["tokenizer_config.json"])
    ways = [_generic(source, vocabulary, settings)]
    if _may_keep_class(source, vocabulary):
        ways.insert(0, _under_own_class(source, vocabulary, settings))
    chosen = 0
    if source.tokenizer_class.witness is not None:
        folders = [files | changed | {"config.json": config} for changed, _ in ways]
        chosen = witness.first_that_holds(folders, source, vocabulary, ids)
    notes += ways[chosen][1]
    return files | ways[chosen][0]


def with_qwen2s_splitter(source: Checkpoint, vocabulary: Vocabulary) -> Vocabulary | None:
    """The vocabulary as a Qwen2 folder will read it, if GPT-2's splitter and Qwen2's cut its tokens alike.

    That saves the `auto_map`, which a checkpoint saved from the folder would inherit without its file.
    """
    spec = vocabulary.backend.spec
    if _reader(source, vocabulary, GENERIC_CLASS) != "Qwen2Tokenizer" or _may_keep_class(source, vocabulary):
        return None
    if source.tokenizer_class.name == GENERIC_CLASS and _has_own_pipeline(source, vocabulary):
        return None
    if not classes.reads_as_written(CLASSES["GPT2Tokenizer"], {}, spec):
        return None
    rebuilt = Vocabulary(classes.as_built(QWEN2, {}, spec), vocabulary.backend.settings)
    words = [piece.spaced.decode(errors="ignore") for piece in vocabulary.pieces]
    texts = [*PROBES, *words, *(f"{word}a" for word in words if word.isspace())]
    return rebuilt if rebuilt.encode_batch(texts) == vocabulary.encode_batch(texts) else None


def _reader(source: Checkpoint, vocabulary: Vocabulary, stated: str | None) -> str:
    """The class that AutoTokenizer would pick for the new folder."""
    return classes.resolve(stated, source.config.get("model_type"), vocabulary.backend.spec) or GENERIC_CLASS


def _stated_class(source: Checkpoint) -> str | None:
    """What the source left unsaid stays so, since each version of transformers then picks as it did."""
    found = source.tokenizer_class
    stated = found.stated if found.model_type == source.config.get("model_type") else found.name
    return GENERIC_CLASS if stated and classes.is_generic(stated) else stated


def _has_own_pipeline(source: Checkpoint, vocabulary: Vocabulary) -> bool:
    own = source.tokenizer_class.pipeline or classes.pipeline_of(source.vocabulary.backend.spec)
    return classes.pipeline_of(vocabulary.backend.spec) == own


def _may_keep_class(source: Checkpoint, vocabulary: Vocabulary) -> bool:
    found, stated = source.tokenizer_class, _stated_class(source)
    if found.name == GENERIC_CLASS:  # though version 4 goes by the stated name
        is_named = (
            stated not in (None, GENERIC_CLASS) and _reader(source, vocabulary, stated) == GENERIC_CLASS
        )
        return is_named and _has_own_pipeline(source, vocabulary)
    if found.options.get("add_prefix_space") is False and found.name in ("LlamaTokenizer", "T5Tokenizer"):
        return False  # version 4 would want a SentencePiece file
    if found.witness is not None:
        return True  # it is tried
    rules, old, spec = CLASSES[found.name], source.vocabulary, vocabulary.backend.spec
    if _reader(source, vocabulary, stated) != found.name or not _frames_alike(rules, old, vocabulary):
        return False
    if classes.reads_as_written(rules, found.options, spec):
        return True
    # The class departs from the source's own file too, and an edit of that file should be read as it was.
    is_edit = old.ids.keys() <= vocabulary.ids.keys() or vocabulary.ids.keys() <= old.ids.keys()
    if not (is_edit and _has_own_pipeline(source, vocabulary)):
        return False
    return old.tokens == vocabulary.tokens or _cuts_alike(rules, found.options, vocabulary)


def _cuts_alike(rules: Rules, options: Settings, vocabulary: Vocabulary) -> bool:
    """Whether the class splits texts as the file does, bar the spaces at their ends, as Llama 2's does."""
    spec = vocabulary.backend.spec
    if rules.stages is None or not classes.takes_model(rules, spec):
        return classes.takes_model(rules, spec)
    built, written = (
        [splitter.split(splitter.normalise(probe.strip())) for probe in PROBES]
        for splitter in map(pipeline, (classes.as_built(rules, options, spec), spec))
    )
    return built == written


def _frames_alike(rules: Rules, old: Vocabulary, new: Vocabulary) -> bool:
    if rules is CLASSES["GPTNeoXTokenizer"]:  # beside a tokenizer.json, it adds no token at all
        return len(frame_of(new.backend.spec)[0]) == 1
    fixed = [key for key in ROLE_KEYS if rules.frame and key[:3] in rules.frame[1]]
    fixed += ["unk_token"] * (rules.model["type"] != "BPE")
    return all(old.backend.settings.get(key) == new.backend.settings.get(key) for key in fixed)


def _under_own_class(
    source: Checkpoint, vocabulary: Vocabulary, settings: Settings
) -> tuple[dict[str, str], list[str]]:
    found, spec, notes = source.tokenizer_class, vocabulary.backend.spec, []
    rules = CLASSES.get(found.name)
    kept = settings | found.options | {"tokenizer_class": _stated_class(source)}
    if kept["tokenizer_class"] is None:
        del kept["tokenizer_class"]
    if found.name != GENERIC_CLASS:
        if "model_input_names" in found.unsaid:
            del kept["model_input_names"]
        # The class would add a token of its own for a role left unsaid, as it may have done to the source.
        is_own = vocabulary.tokens == source.vocabulary.tokens
        assumed = ROLE_KEYS if rules is None else [f"{role}_token" for role in rules.roles]
        kept = {key: None for key in assumed if not (is_own and rules and key in found.unsaid)} | kept
    if rules is CLASSES["T5Tokenizer"]:
        kept["extra_ids"] = sum(bool(SENTINEL.fullmatch(token)) for token in vocabulary.tokens)
    if rules is None or rules.frame is None:  # version 4 frames by these two, and not by the file
        first, *_, last = (id is not None for id, _ in frame_of(spec)[0] * 2)
        kept = {"add_bos_token": first, "add_eos_token": last} | kept
    if kept.get("add_prefix_space") and vocabulary.markers.space == "▁":
        del kept["add_prefix_space"]  # the default, and version 4 would want a SentencePiece file for it
    if (
        rules
        and rules.stages
        and found.witness is None
        and not classes.reads_as_written(rules, found.options, spec)
    ):
        notes.append(
            f"Kept the class `{found.name}`, so that the folder is read as its source is. In transformers 5 "
            "it builds its own pipeline, which can cut some texts otherwise than tokenizer.json says."
        )
    return {"tokenizer_config.json": as_json(kept)}, notes


def _generic(
    source: Checkpoint, vocabulary: Vocabulary, settings: Settings
) -> tuple[dict[str, str], list[str]]:
    found, files, notes = source.tokenizer_class, {}, []
    reader = _reader(source, vocabulary, GENERIC_CLASS)
    if found.name == GENERIC_CLASS and _has_own_pipeline(source, vocabulary):
        settings = settings | {
            key: value for key, value in found.options.items() if key != "add_prefix_space"
        }
        if _stated_class(source) is None and vocabulary.tokens == source.vocabulary.tokens:
            # Roles that were only guessed from their spellings stay unsaid, as the class does.
            guessed = source.vocabulary.backend.settings.get(GUESSED, {})
            settings = {
                key: value for key, value in settings.items() if key not in guessed or guessed[key] != value
            }
            del settings["tokenizer_class"]
    elif dropped := [f"`{key}`" for key, value in found.options.items() if value is not None]:
        notes.append(
            f"Dropped the options from which the source's class built its pipeline: {', '.join(dropped)}."
        )
    if reader != GENERIC_CLASS:  # the model's type insists on its own class
        settings = dict.fromkeys(["unk_token", "eos_token", "pad_token"]) | settings
        if reader != "Qwen2Tokenizer" or not classes.reads_as_written(QWEN2, {}, vocabulary.backend.spec):
            # With an auto_map, AutoTokenizer goes back to `tokenizer_class`, without running the file.
            settings["auto_map"] = {"AutoTokenizer": [None, "tokenization_plain.PlainTokenizer"]}
            files["tokenization_plain.py"] = PLAIN_TOKENIZER
            notes.append(
                f"AutoTokenizer would cut this vocabulary's texts by `{reader}`'s own rules, so "
                "tokenizer_config.json has an `auto_map` that stops it. Loading needs no "
                "`trust_remote_code`. To load a later checkpoint with that option anyway, copy "
                "tokenization_plain.py into it."
            )
            reader = GENERIC_CLASS
    if found.name != reader:
        notes.append(
            f"The tokenizer's class is `{reader}`, since `{found.name}` would not always give the right ids. "
            "That class's own arguments and methods are gone."
        )
    return files | {"tokenizer_config.json": as_json(settings)}, notes
