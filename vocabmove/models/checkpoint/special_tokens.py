"""Give a new vocabulary a model's special tokens, and the post-processor that puts them round a text."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.pieces import KIN
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.tokenizer_settings import SettingsMerger, listing, spelled_by_template
from vocabmove.tokenizer.settings import SENTINEL, reconcile
from vocabmove.tokenizer.spec import (
    Spec,
    added_token,
    post_processor_tokens,
    steps,
    unknown_of,
    with_post_processor_tokens,
    with_tokens,
)
from vocabmove.tokenizer.terms import other_added_tokens, without_term_matching

# The roles, in the order in which they may claim a token of the new vocabulary.
CLAIMS = ("eos", "sep", "bos", "cls", "mask", "pad", "unk")


@dataclass(frozen=True)
class SpecialTokens:
    vocabulary: Vocabulary
    counterparts: dict[int, int]  # the new id of each old added or special token that has one
    notes: tuple[str, ...]
    cautions: tuple[str, ...]  # each choice of the new vocabulary's that cannot hold
    swapped: tuple[int, int] | None  # the only ids that differ from those of the vocabulary given


def carry_special_tokens(
    old: Vocabulary,
    new: Vocabulary,
    *,
    needed: Collection[int] = (),
    padding_stays: int | None = None,
    causal: bool = False,
    overrides: Mapping[int, Sequence[int]] | None = None,
) -> SpecialTokens:
    """`new`, with the special tokens and the post-processor that the model of `old` expects.

    `needed` are the old ids in the model's configs. `padding_stays` is an old id that must not change.
    `overrides` has the old ids that the user chose for some new ones.
    """
    spec = {**new.backend.spec, "added_tokens": list(new.backend.added_tokens)}
    tokens = list(new.tokens)
    reserved = _reserved(old)
    merger = SettingsMerger(old, new, _known(new, reserved, overrides or {}), causal)
    # Prompts spell these out, so a token that merely has the same role will not do.
    spelled = {index for index, entry in reserved.items() if SENTINEL.fullmatch(entry["content"])}
    spelled |= set() if merger.has_new_template else spelled_by_template(old)
    counterparts = _match_roles(old, new, merger.known, spelled)
    notes = [
        f"`{tokens[new_id]}` takes the place of the model's special token with the id {old_id}."
        for old_id, new_id in counterparts.items()
        if tokens[new_id] != old.tokens[old_id]
    ]

    wanted = {*needed, *spelled, *(index for _, index in post_processor_tokens(old.backend.spec))}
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
        listed = listing(old.tokens[old_id] for old_id in missing)
        notes.append(f"Added the special tokens that the model needs and the new vocabulary lacks: {listed}.")

    swapped = None
    if padding_stays is not None and counterparts.get(padding_stays, padding_stays) != padding_stays:
        if padding_stays >= len(tokens):
            raise VocabMoveError(
                f"This model's positions depend on its padding id, {padding_stays:,}, and the new vocabulary "
                f"has only {len(tokens):,} tokens. Make it with size={padding_stays + 1} or more."
            )
        swapped = first, second = padding_stays, counterparts[padding_stays]
        exchange = {first: second, second: first}
        tokens[first], tokens[second] = tokens[second], tokens[first]
        spec = with_tokens(spec, tokens, merges=new.merges)
        counterparts = {old_id: exchange.get(new_id, new_id) for old_id, new_id in counterparts.items()}

    def carry(token: str, old_id: int) -> tuple[str, int]:
        # An ordinary token in a post-processor is rare, and can only be found again by its spelling.
        if old_id not in counterparts and token not in tokens:
            raise VocabMoveError(
                f"The model's post-processor adds {token!r}. Use a vocabulary that has this token."
            )
        new_id = counterparts[old_id] if old_id in counterparts else tokens.index(token)
        return tokens[new_id], new_id

    spec["post_processor"] = with_post_processor_tokens(old.backend.spec, carry)["post_processor"]
    spec["added_tokens"].sort(key=lambda entry: entry["id"])
    post_processed = {index for _, index in post_processor_tokens(old.backend.spec)}
    fixed_roles = {
        role
        for role, index in old.roles.items()
        if index in post_processed and not (causal and role == "eos")
    }
    settings = merger.settings(
        {old.tokens[old_id]: tokens[new_id] for old_id, new_id in counterparts.items()},
        fixed_roles | ({"pad"} if padding_stays is not None else set()),
    )
    adapted = Vocabulary(*reconcile(spec, settings))  # as it will read back
    notes += [*_describe(new, adapted), *merger.notes]
    return SpecialTokens(adapted, counterparts, tuple(notes), tuple(merger.cautions), swapped)


def _reserved(vocabulary: Vocabulary) -> dict[int, Spec]:
    """The `added_tokens` entry of each token that is matched whole, bar terms and runs of spaces."""
    entries = {index: added_token(vocabulary.tokens[index], index) for index in vocabulary.roles.values()}
    added = other_added_tokens(vocabulary.backend.spec)
    return entries | {entry["id"]: entry for entry in added if entry["special"] or entry["content"].strip()}


def _carried_over(entry: Spec, old: Vocabulary, new: Vocabulary) -> Spec:
    """A token that stands for a word must swallow the space before it, or that space becomes a token too."""
    stands_for_a_word = entry["id"] == old.roles.get("mask") or bool(SENTINEL.fullmatch(entry["content"]))
    gains_spaces = new.markers.space not in ("", old.markers.space)
    # A normaliser that writes a space in front would make the token match only after a space.
    prepends = any(
        step["type"] == "Prepend" for step in steps(without_term_matching(new.backend.spec), "normalizer")
    )
    return entry | {
        "lstrip": entry["lstrip"] or (stands_for_a_word and gains_spaces),
        "normalized": entry["normalized"] and not prepends,
    }


def _known(
    new: Vocabulary, reserved: dict[int, Spec], overrides: Mapping[int, Sequence[int]]
) -> dict[int, int]:
    """The new id of each old special token that keeps its spelling, or that an override hands its job to."""
    available = {entry["content"]: index for index, entry in _reserved(new).items()}
    pairs = {
        index: available[entry["content"]]
        for index, entry in reserved.items()
        if entry["content"] in available
    }
    for new_id, rows in sorted(overrides.items()):
        if new.tokens[new_id] in available and reserved.keys() >= set(rows):
            taken = {row for row in rows if row in pairs and row in overrides.get(pairs[row], [row])}
            pairs |= {row: new_id for row in rows if row not in taken}
    return pairs


def _match_roles(
    old: Vocabulary, new: Vocabulary, known: Mapping[int, int], spelled: set[int]
) -> dict[int, int]:
    """The rest by role, then by kindred role. Tokens that the model tells apart stay apart.

    This is not `core.move`'s matcher, which lets new tokens share one old embedding and puts roles first.
    Here the match is one to one, and spelling comes first because templates and prompts spell tokens out.
    """
    pairs = dict(known)
    for old_role, new_role in [*zip(CLAIMS, CLAIMS, strict=True), *KIN.items()]:
        old_id, new_id = old.roles.get(old_role), new.roles.get(new_role)
        if old_id is None or new_id is None:
            continue
        if old_id in pairs or old_id in spelled or new_id in pairs.values():
            continue
        if old_role == "unk" or new.tokens[new_id] != unknown_of(new.backend.spec):
            pairs[old_id] = new_id
    return pairs


def _describe(new: Vocabulary, adapted: Vocabulary) -> Iterator[str]:
    before, after = (
        [token for token, _ in post_processor_tokens(found.backend.spec)] for found in (new, adapted)
    )
    if set(before) != set(after):
        listed = ", ".join(f"`{token}`" for token in sorted(set(after))) or "no special token"
        yield f"The post-processor is the model's, which adds {listed}, and not the new tokenizer's."
