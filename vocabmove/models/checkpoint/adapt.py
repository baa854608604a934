"""Adapt a new vocabulary to a model: the special tokens that it needs, and the embeddings to keep."""

import re
from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import SEED_TOKENS, Move, Via, move, starts_from
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.last_ids import with_last_ids
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.special_tokens import SpecialTokens, carry_special_tokens
from vocabmove.models.checkpoint.token_ids import stored_ids
from vocabmove.models.checkpoint.tokenizer_settings import listing
from vocabmove.tokenizer.drop import HAS_DROPS
from vocabmove.tokenizer.load import lowercased
from vocabmove.tokenizer.pipelines import PREFIX_SPACE
from vocabmove.tokenizer.settings import GENERIC_CLASS
from vocabmove.tokenizer.spec import RESERVED, steps
from vocabmove.tokenizer.terms import other_added_tokens, term_ids, with_decoding

MOST_USUAL_PADDING = 2_048


@dataclass(frozen=True)
class Adapted:
    move: Move  # onto the vocabulary as the model's folder will have it
    counterparts: dict[int, int]  # the new id of each old special token that has one
    swapped: tuple[int, int] | None  # the only ids that differ from those of the vocabulary given
    notes: tuple[str, ...]
    cautions: tuple[str, ...]  # what the user should be warned of


def adapt_vocabulary(
    model: Checkpoint, new: Vocabulary | Move, *, via: Via | None = None, allow_untested: bool = False
) -> Adapted:
    """A `Move` brings the user's own choices. `via` overrules how it tokenizes new tokens again."""
    old, given = model.vocabulary, new if isinstance(new, Move) else None
    vocabulary = new.new if isinstance(new, Move) else new
    if given is not None and not starts_from(given, old):
        raise VocabMoveError(
            "The move does not start from this model's vocabulary. Use vm.move(vm.load(source), new)."
        )
    chosen, notes = _overrides(given), []
    if model.tokenizer_class.lowercased_outside:  # which will go on, whatever the new tokenizer does
        vocabulary = Vocabulary(lowercased(vocabulary.backend.spec), vocabulary.backend.settings)
    spec = vocabulary.backend.spec
    if _added_to(old, vocabulary) and (decodable := with_decoding(spec)) is not spec:
        vocabulary = Vocabulary(decodable, vocabulary.backend.settings)
        notes.append(
            "The decoder has a further step, so that added tokens with accents decode to themselves."
        )

    configs = (model.config, model.generation_config or {})
    is_padding_fixed = model.architecture.padding_id == "fixed"
    stored = {id for config in configs for key, id in stored_ids(config) if "suppress" not in key}
    padding = model.text_config.get("pad_token_id", old.roles.get("pad"))
    specials = carry_special_tokens(
        old,
        vocabulary,
        needed=stored | _known_by_name(model, vocabulary),
        padding_stays=padding if is_padding_fixed else None,
        causal=model.kind == "causal",
        overrides=_renamed(old, vocabulary) | chosen,
    )
    _require_same_names(model, specials)
    specials = with_last_ids(model, specials)
    _require_padding_rows(model, specials.vocabulary)
    if not allow_untested:
        _require_known_code(model, specials)
    overrides = _kept_embeddings(old, specials) | {vocabulary.tokens[id]: rows for id, rows in chosen.items()}
    via = via or (given.via if given else "fragment")
    is_unchanged = vocabulary == old and specials.vocabulary.tokens == old.tokens and not chosen
    return Adapted(
        move(old, old if is_unchanged else specials.vocabulary, via=via, overrides=overrides),
        specials.counterparts,
        specials.swapped,
        (*specials.notes, *notes),
        tuple(_cautions(model, specials, allow_untested)),
    )


def _overrides(given: Move | None) -> dict[int, tuple[int, ...]]:
    """The old ids that the user chose for each new id. A move saved by version 0.1 does not mark them."""
    if given is None:
        return {}
    plain = move(given.old, given.new, via=given.via)
    choices = enumerate(zip(given.sources, plain.sources, strict=True))
    return {id: rows for id, (rows, usual) in choices if id in given.overridden or rows != usual}


def _added_to(old: Vocabulary, new: Vocabulary) -> list[str]:
    """The added tokens that the model lacks, bar the terms of `extend`."""
    added = (entry["content"] for entry in other_added_tokens(new.backend.spec))
    return [token for token in added if token not in old.ids]


def _renamed(old: Vocabulary, new: Vocabulary) -> dict[int, tuple[int, ...]]:
    """The old id of each token that `extend` gave a new name."""
    return {
        new.ids[token]: (old.ids[sources[0]],)
        for token, sources in new.backend.settings.get(SEED_TOKENS, {}).items()
        if token in new.ids and len(sources) == 1 and sources[0] in old.ids and sources[0] not in new.ids
    }


def _known_by_name(model: Checkpoint, new: Vocabulary) -> set[int]:
    """The tokens that a processor or a tokenizer's class may spell in its code, unless the user drops any."""
    has_code = model.has_processor or model.architecture.needs_tokenizer_class
    if not has_code or new.backend.settings.get(HAS_DROPS):
        return set(model.last_ids)
    added = other_added_tokens(model.vocabulary.backend.spec)
    return {*model.last_ids, *(entry["id"] for entry in added if not RESERVED.fullmatch(entry["content"]))}


def _require_same_names(model: Checkpoint, specials: SpecialTokens) -> None:
    old, new = model.vocabulary, specials.vocabulary
    for id in sorted({*model.last_ids, *_known_by_name(model, old)} - {*old.roles.values()}):
        name, now = old.tokens[id], specials.counterparts.get(id)
        is_renamed = now is not None and new.tokens[now] != name and not RESERVED.fullmatch(name)
        if is_renamed or (id in model.last_ids and now is None and name not in new.ids):
            raise VocabMoveError(
                f"This model's processor or tokenizer class may look for `{name}`, which the new vocabulary "
                "renames or lacks. Keep that token as it is."
            )


def _require_padding_rows(model: Checkpoint, new: Vocabulary) -> None:
    """Rows beyond the tokenizer are dropped as padding. Refuse where they may be trained tokens."""
    old, height = model.vocabulary, model.layout.height
    is_users_choice = not model.has_own_tokenizer and not model.tokenizer_is_guessed
    if height <= len(old) or new.tokens == old.tokens or is_users_choice or model.last_ids:
        return
    configs = (model.config, model.generation_config or {})
    ids = (pair for config in configs for pair in stored_ids(config))
    used = [key for key, id in ids if len(old) <= id < height and not re.search("suppress|pad|bad", key)]
    if used:
        reason = f"its {used[0]} is one of them"
    elif height - len(old) > MOST_USUAL_PADDING:
        reason = "that is more than padding usually takes"
    elif (added := _added_to(old, new)) and (model.tokenizer_is_guessed or height % 8):
        reason = f"the new vocabulary adds {listing(added)}"  # and padding would end at a round height
    else:
        return
    raise VocabMoveError(
        f"The model has {height - len(old):,} embeddings beyond its tokenizer's {len(old):,} tokens. They "
        f"may be trained tokens, since {reason}, and would be lost. Pass the tokenizer that has them as "
        "tokenizer=. If they are only padding, say so by passing the model's own tokenizer there."
    )


def _require_known_code(model: Checkpoint, specials: SpecialTokens) -> None:
    """A model's own code may have its special ids written into it, and is never run here to find out."""
    if model.has_remote_code and any(old != new for old, new in specials.counterparts.items()):
        raise VocabMoveError(
            f"The model type {model.config.get('model_type')!r} comes with its own code, which may rely on "
            "the ids of special tokens, and the new vocabulary changes them. Use one that keeps them, as "
            "vm.extend does. Or, if that code takes every id from the config, pass allow_untested=True."
        )


def _cautions(model: Checkpoint, specials: SpecialTokens, allow_untested: bool) -> list[str]:
    cautions = list(specials.cautions)
    if specials.swapped:
        first, second = specials.swapped
        tokens = specials.vocabulary.tokens
        cautions.append(
            f"The model's padding id must stay {first}, so `{tokens[first]}` and `{tokens[second]}` swapped "
            f"the ids {second} and {first}. Encode with the folder's tokenizer, not the one that you passed."
        )
    new = specials.vocabulary
    spec = new.backend.spec
    loses_its_class = model.tokenizer_class.name != GENERIC_CLASS and (term_ids(spec) or new.has_phrases)
    loses_its_class = loses_its_class and not model.architecture.needs_tokenizer_class
    lacks_prefix = new.markers.byte_level and PREFIX_SPACE not in steps(spec, "pre_tokenizer")
    if loses_its_class and lacks_prefix and model.kind != "causal":
        cautions.append(
            "With terms or phrases, loading the tokenizer with add_prefix_space=True has no effect. For "
            "is_split_into_words=True, extend AutoTokenizer.from_pretrained(source, add_prefix_space=True)."
        )
    if not model.architecture.is_tested and not allow_untested:
        cautions.append(
            f"The model type {model.config.get('model_type')!r} is untested. Its embeddings and stored ids "
            "were moved as any other's are. Check the result with models.verdict."
        )
    return cautions


def _kept_embeddings(old: Vocabulary, specials: SpecialTokens) -> dict[str | int, tuple[int, ...]]:
    """Each counterpart has its own old embedding, and so has an old token that was given a role."""
    new = specials.vocabulary
    holders = [new.tokens[id] for role, id in new.roles.items() if role != "unk"]
    rows: dict[str | int, tuple[int, ...]] = {
        token: (old.ids[token],) for token in holders if token in old.ids
    }
    return rows | {new.tokens[new_id]: (old_id,) for old_id, new_id in specials.counterparts.items()}
