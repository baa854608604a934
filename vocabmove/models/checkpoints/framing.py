"""Give a new vocabulary an old model's framing: the special tokens that it reads, and where they go."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.formats.settings import Settings, reconcile
from vocabmove.formats.spec import Spec, added_token, steps, unknown_of, with_framing_tokens, with_tokens
from vocabmove.pieces import KIN

# The roles, in the order in which they may claim a token of the new vocabulary.
CLAIMS = ("eos", "sep", "bos", "cls", "mask", "pad", "unk")
MODEL_SETTINGS = ("chat_template", "model_input_names", "model_max_length", "padding_side", "truncation_side")
LISTS_OF_SPECIALS = ("additional_special_tokens", "extra_special_tokens")
SENTINEL = re.compile(r"<extra_id_\d+>")


@dataclass(frozen=True)
class Framing:
    vocabulary: Vocabulary
    counterparts: dict[int, int]  # the new id of each old added or special token that has one
    notes: tuple[str, ...]
    swapped: tuple[int, int] | None  # the only ids that differ from those of the vocabulary given


def frame(
    old: Vocabulary,
    new: Vocabulary,
    *,
    needed: Collection[int] = (),
    padding_stays: int | None = None,
    may_pad_left: bool = False,
) -> Framing:
    """`new`, framed as the model of `old` expects.

    `needed` are the old ids in the model's configs. `padding_stays` is an old id that must not change.
    `may_pad_left` lets `new` ask for padding on the left, which would move an encoder's first token.
    """
    spec = {**new.backend.spec, "added_tokens": list(new.backend.added_tokens)}
    tokens = list(new.tokens)
    reserved = _reserved(old)
    spelled = _spelled_in_text(old, reserved)
    counterparts = _match(old, new, reserved, spelled)
    notes = [
        f"`{tokens[new_id]}` takes the place of the model's `{old.tokens[old_id]}`."
        for old_id, new_id in counterparts.items()
        if tokens[new_id] != old.tokens[old_id]
    ]

    wanted = {*needed, *spelled, *(index for _, index in framing_tokens(old))}
    wanted |= {index for role, index in old.roles.items() if role != "unk"}
    # In the old order, so that sentinels still count down.
    missing = sorted((wanted & reserved.keys()) - counterparts.keys())
    for old_id in missing:
        entry = _carried_over(reserved[old_id], old, new)
        if entry["content"] not in tokens:
            tokens.append(entry["content"])
        counterparts[old_id] = entry["id"] = tokens.index(entry["content"])
        spec["added_tokens"].append(entry)
    if missing:
        listed = ", ".join(f"`{old.tokens[old_id]}`" for old_id in missing[:5]) + ", ..." * (len(missing) > 5)
        notes.append(f"Added the special tokens that the model needs and the new vocabulary lacks: {listed}.")

    swapped = None
    if padding_stays is not None and counterparts.get(padding_stays, padding_stays) != padding_stays:
        swapped = first, second = padding_stays, counterparts[padding_stays]
        exchange = {first: second, second: first}
        tokens[first], tokens[second] = tokens[second], tokens[first]
        spec = with_tokens(spec, tokens, merges=new.merges)
        counterparts = {old_id: exchange.get(new_id, new_id) for old_id, new_id in counterparts.items()}

    def carry(token: str, old_id: int) -> tuple[str, int]:
        # An ordinary token in a post-processor is rare, and can only be found again by its spelling.
        if old_id not in counterparts and token not in tokens:
            raise VocabMoveError(
                f"The model frames each text with {token!r}. Use a vocabulary that has this token."
            )
        new_id = counterparts[old_id] if old_id in counterparts else tokens.index(token)
        return tokens[new_id], new_id

    spec["post_processor"] = with_framing_tokens(old.backend.spec, carry)["post_processor"]
    spec["added_tokens"].sort(key=lambda entry: entry["id"])
    settings = _settings(
        old, new, {old.tokens[old_id]: tokens[new_id] for old_id, new_id in counterparts.items()}
    )
    if may_pad_left and new.backend.settings.get("padding_side") == "left":
        settings["padding_side"] = "left"
    framed = Vocabulary(*reconcile(spec, settings))  # as it will read back
    notes += _describe(old, new, framed)
    return Framing(framed, counterparts, tuple(notes), swapped)


def framing_tokens(vocabulary: Vocabulary) -> list[tuple[str, int]]:
    """Each token that the post-processor can add, with the id that it writes for it."""
    found = []

    def note(token: str, index: int) -> tuple[str, int]:
        found.append((token, index))
        return token, index

    with_framing_tokens(vocabulary.backend.spec, note)
    return found


def _reserved(vocabulary: Vocabulary) -> dict[int, Spec]:
    """The `added_tokens` entry of each token that is matched whole, bar any runs of spaces."""
    entries = {index: added_token(vocabulary.tokens[index], index) for index in vocabulary.roles.values()}
    added = vocabulary.backend.added_tokens
    return entries | {entry["id"]: entry for entry in added if entry["special"] or entry["content"].strip()}


def _carried_over(entry: Spec, old: Vocabulary, new: Vocabulary) -> Spec:
    """A token that stands for a word must swallow the space before it, or that space becomes a token too."""
    stands_for_a_word = entry["id"] == old.roles.get("mask") or bool(SENTINEL.fullmatch(entry["content"]))
    gains_spaces = new.markers.space not in ("", old.markers.space)
    # A normaliser that writes a space in front would make the token match only after a space.
    prepends = any(step["type"] == "Prepend" for step in steps(new.backend.spec, "normalizer"))
    return entry | {
        "lstrip": entry["lstrip"] or (stands_for_a_word and gains_spaces),
        "normalized": entry["normalized"] and not prepends,
    }


def _spelled_in_text(old: Vocabulary, reserved: dict[int, Spec]) -> set[int]:
    """The tokens that prompts spell out, so that another spelling will not do."""
    template = json.dumps(old.backend.settings.get("chat_template") or "", ensure_ascii=False)
    return {
        index
        for index, entry in reserved.items()
        if entry["content"] in template or SENTINEL.fullmatch(entry["content"])
    }


def _match(old: Vocabulary, new: Vocabulary, reserved: dict[int, Spec], spelled: set[int]) -> dict[int, int]:
    """By spelling, then by role, then by kindred role. Tokens that the model tells apart stay apart.

    This is not `core.moving`'s matcher, which lets many new tokens share one old row and puts roles first.
    Here the match is one to one, and spelling comes first because templates and prompts spell tokens out.
    """
    available = {entry["content"]: index for index, entry in _reserved(new).items()}
    pairs = {
        index: available[entry["content"]]
        for index, entry in reserved.items()
        if entry["content"] in available
    }
    for old_role, new_role in [*zip(CLAIMS, CLAIMS, strict=True), *KIN.items()]:
        old_id, new_id = old.roles.get(old_role), new.roles.get(new_role)
        if old_id is None or new_id is None:
            continue
        if old_id in pairs or old_id in spelled or new_id in pairs.values():
            continue
        if old_role == "unk" or new.tokens[new_id] != unknown_of(new.backend.spec):
            pairs[old_id] = new_id
    return pairs


def _settings(old: Vocabulary, new: Vocabulary, spellings: dict[str, str]) -> Settings:
    dropped = (*MODEL_SETTINGS, *LISTS_OF_SPECIALS)
    settings = {key: value for key, value in new.backend.settings.items() if key not in dropped}
    settings |= {key: old.backend.settings[key] for key in MODEL_SETTINGS if key in old.backend.settings}
    for role, index in old.roles.items():
        if old.tokens[index] in spellings and not (role == "unk" and "unk" in new.roles):
            settings[f"{role}_token"] = spellings[old.tokens[index]]
    for key in LISTS_OF_SPECIALS:
        listed = old.backend.settings.get(key)
        if isinstance(listed, list):
            settings[key] = [spellings[token] for token in listed if token in spellings]
        elif isinstance(listed, dict):
            settings[key] = {name: spellings[token] for name, token in listed.items() if token in spellings}
    if not old.backend.settings.get("split_special_tokens"):
        settings.pop("split_special_tokens", None)
    return settings


def _describe(old: Vocabulary, new: Vocabulary, framed: Vocabulary) -> Iterator[str]:
    before, after = ([token for token, _ in framing_tokens(vocabulary)] for vocabulary in (new, framed))
    if set(before) != set(after):
        frames = ", ".join(f"`{token}`" for token in sorted(set(after))) or "no special token"
        yield f"Each text keeps the model's framing ({frames}), not the new tokenizer's."
    was, asked, side = (found.backend.settings.get("padding_side", "right") for found in (old, new, framed))
    if was != asked:
        whose = "the model expects" if side == was else "the new vocabulary asks"
        yield f"Batches are padded on the {side}, as {whose}."
    if old.backend.settings.get("chat_template"):
        yield "Kept the model's chat template and the tokens that it spells."
    elif new.backend.settings.get("chat_template"):
        yield "Left out the new tokenizer's chat template, which the model never learned."
    if new.backend.settings.get("split_special_tokens") and not framed.backend.settings.get(
        "split_special_tokens"
    ):
        yield "A special token's spelling in a text is read as that token, as the model expects."
