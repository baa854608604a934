"""Special tokens that a user names: new ones, their roles and seeds, and reserved ones under new names."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vocabmove._support.errors import VocabMoveError, require_choice
from vocabmove.core.move import SEED_TOKENS
from vocabmove.core.pieces import ROLES
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.chat_template import respell_settings
from vocabmove.tokenizer.settings import Settings
from vocabmove.tokenizer.spec import added_token, unknown_of, with_post_processor_tokens
from vocabmove.tokenizer.terms import with_decoding

Seeds = Mapping[str, str | Sequence[str]]  # the old tokens or words whose embeddings a new token starts from

_NAMING_KEYS = ("_token", "_tokens", "template")  # the endings of the settings that can name a token


def add_specials(old: Vocabulary, names: Sequence[str]) -> Vocabulary:
    """The vocabulary with these special tokens. One that it has already keeps its id."""
    if not names:
        return old
    spec, settings, ids = old.backend.spec, dict(old.backend.settings), dict(old.ids)
    added = {token["content"]: token for token in spec["added_tokens"]}
    # New special tokens are there to be written in texts, and transformers then matches the old ones too.
    old_ones = (
        [old.tokens[id] for id in old.roles.values()] if settings.pop("split_special_tokens", None) else []
    )
    for name in [*old_ones, *names]:
        if not name.strip():
            raise VocabMoveError(f"The special token {name!r} is blank.")
        if not added.get(name, {}).get("special"):
            added[name] = added_token(name, ids.setdefault(name, len(ids)))
    spec = spec | {"added_tokens": sorted(added.values(), key=lambda token: token["id"])}
    return Vocabulary(with_decoding(spec), _with_listed(settings, names))


def rename_slots(old: Vocabulary, names: Mapping[str, str]) -> Vocabulary:
    """The vocabulary with reserved tokens renamed. Each is special, and keeps its id and embedding."""
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for pair in names.items() for n in pair):
        raise VocabMoveError('rename maps each old token to its new name: {"[unused1]": "[DRUG]"}.')
    if not names:
        return old
    _require_slots(old, names)
    spec = with_post_processor_tokens(old.backend.spec, lambda token, id: (names.get(token, token), id))
    vocab = spec["model"]["vocab"]
    if isinstance(vocab, dict):
        vocab = {names.get(token, token): id for token, id in vocab.items()}
    else:
        vocab = [[names.get(token, token), score] for token, score in vocab]
    added = [
        token | {"content": names.get(token["content"], token["content"])} for token in spec["added_tokens"]
    ]
    spec |= {"model": spec["model"] | {"vocab": vocab}, "added_tokens": added}

    settings = old.backend.settings
    naming = {key: value for key, value in settings.items() if key.endswith(_NAMING_KEYS)}
    settings = settings | respell_settings(naming, names)
    new = _with_seeds(Vocabulary(spec, settings), {name: [slot] for slot, name in names.items()})
    return add_specials(new, list(names.values()))


def _require_slots(old: Vocabulary, names: Mapping[str, str]) -> None:
    in_use = {token for pair in old.merges for token in (*pair, old.markers.glue(*pair))}
    in_use.add(unknown_of(old.backend.spec) or "")
    uses = Counter(names.values())
    for slot, name in names.items():
        if slot not in old.ids:
            raise VocabMoveError(f"rename names {slot!r}, which the vocabulary lacks. Look for it with find.")
        if name in old.ids or uses[name] > 1:
            raise VocabMoveError(f"{slot!r} cannot be renamed {name!r}: another token has that name.")
        is_label = old.pieces[old.ids[slot]].role or (len(slot) > 2 and slot[0] + slot[-1] in {"[]", "<>"})
        if not is_label or slot in in_use or old.markers.is_fallback(slot):
            raise VocabMoveError(
                f"{slot!r} is not a reserved slot: texts are tokenized into it. Add {name!r} under special=."
            )


def give_roles(vocabulary: Vocabulary, roles: Mapping[str, str], old: Vocabulary) -> Vocabulary:
    """The vocabulary with these tokens in these roles. A token that loses a role stays special."""
    if not roles:
        return vocabulary
    settings = vocabulary.backend.settings
    holders = {f"{role}_token": name for role, name in roles.items()}
    displaced = [settings[key] for key in holders if settings.get(key)]
    # Otherwise a move would give each the embedding of its role's last holder, which is still there.
    seeds = {
        name: [name] * (name in old.ids)
        for name in roles.values()
        if name not in settings.get(SEED_TOKENS, {})
    }
    return _with_seeds(
        Vocabulary(vocabulary.backend.spec, _with_listed(settings | holders, displaced)), seeds
    )


def check_roles(roles: Mapping[str, str]) -> None:
    if not isinstance(roles, Mapping) or not all(isinstance(name, str) for name in roles.values()):
        raise VocabMoveError('roles maps each role to a special token: {"eos": "<|end_of_turn|>"}.')
    for role in roles:
        require_choice("role", role, [role for role in ROLES if role != "unk"])


def record_seeds(vocabulary: Vocabulary, seeds: Seeds, old: Vocabulary) -> Vocabulary:
    """The vocabulary with a record, for `move`, of the old tokens that these special tokens start from."""
    sources = {}
    for name, given in seeds.items():
        listed = [given] if isinstance(given, str) else given or []
        if not isinstance(listed, list | tuple) or not all(isinstance(item, str) for item in listed):
            raise VocabMoveError('special maps each token to old tokens or words: {"<|tool|>": ["tool"]}.')
        if listed and name in old.ids:
            raise VocabMoveError(
                f"{name!r} has an embedding already. To replace it, use move(old, new, overrides=)."
            )
        ids = [id for item in listed for id in ([old.ids[item]] if item in old.ids else old.encode(item))]
        if ids:
            sources[name] = [old.tokens[id] for id in ids]
    return _with_seeds(vocabulary, sources)


def _with_seeds(vocabulary: Vocabulary, sources: Mapping[str, list[str]]) -> Vocabulary:
    if not sources:
        return vocabulary
    settings = vocabulary.backend.settings
    return Vocabulary(
        vocabulary.backend.spec, settings | {SEED_TOKENS: {**settings.get(SEED_TOKENS, {}), **sources}}
    )


def _with_listed(settings: Settings, names: Sequence[str]) -> Settings:
    """The settings with these among the special tokens that transformers lists beside those with a role."""
    holders = {settings.get(f"{role}_token") for role in ROLES}
    key = (
        "extra_special_tokens"
        if isinstance(settings.get("extra_special_tokens"), list)
        else "additional_special_tokens"
    )
    listed = dict.fromkeys([*(settings.get(key) or []), *(name for name in names if name not in holders)])
    return settings | {key: list(listed)} if listed else settings
