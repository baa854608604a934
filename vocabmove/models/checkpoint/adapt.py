"""Adapt a new vocabulary to a model: the special tokens that it needs, and the embeddings to keep."""

from dataclasses import dataclass

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.move import SEED_TOKENS, Move, Via, move
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.special_tokens import SpecialTokens, carry_special_tokens
from vocabmove.models.checkpoint.token_ids import stored_ids
from vocabmove.models.checkpoint.tokenizer_settings import listing
from vocabmove.tokenizer.terms import other_added_tokens, with_decoding

MOST_USUAL_PADDING = 2_048


@dataclass(frozen=True)
class Adapted:
    move: Move  # onto the vocabulary as the model's folder will have it
    counterparts: dict[int, int]  # the new id of each old special token that has one
    swapped: tuple[int, int] | None  # the only ids that differ from those of the vocabulary given
    notes: tuple[str, ...]
    cautions: tuple[str, ...]  # what the user should be warned of


def adapt_vocabulary(model: Checkpoint, new: Vocabulary | Move, *, via: Via | None = None) -> Adapted:
    """A `Move` brings the user's own choices. `via` overrules how it tokenizes new tokens again."""
    old, given = model.vocabulary, new if isinstance(new, Move) else None
    vocabulary = new.new if isinstance(new, Move) else new
    if given is not None and given.old.tokens != old.tokens:
        raise VocabMoveError(
            "The move does not start from this model's vocabulary. Use vm.move(vm.load(source), new)."
        )
    chosen, notes = _overrides(given), []
    spec = vocabulary.backend.spec
    if _added_to(old, vocabulary) and (decodable := with_decoding(spec)) is not spec:
        vocabulary = Vocabulary(decodable, vocabulary.backend.settings)
        notes.append(
            "The decoder has a further step, so that added tokens with accents decode to themselves."
        )

    configs = (model.config, model.generation_config or {})
    is_padding_fixed = model.architecture.padding_id == "fixed"
    specials = carry_special_tokens(
        old,
        vocabulary,
        needed={id for config in configs for key, id in stored_ids(config) if "suppress" not in key},
        padding_stays=model.config.get("pad_token_id", old.roles.get("pad")) if is_padding_fixed else None,
        causal=model.kind == "causal",
        overrides=_renamed(old, vocabulary) | chosen,
    )
    overrides = _kept_rows(old, specials) | {vocabulary.tokens[id]: rows for id, rows in chosen.items()}
    via = via or (given.via if given else "fragment")
    is_unchanged = vocabulary == old and specials.vocabulary.tokens == old.tokens and not chosen
    return Adapted(
        move(old, old if is_unchanged else specials.vocabulary, via=via, overrides=overrides),
        specials.counterparts,
        specials.swapped,
        (*specials.notes, *notes),
        tuple(_cautions(model, specials)),
    )


def _overrides(given: Move | None) -> dict[int, tuple[int, ...]]:
    """The old rows that the user chose for each new id. A move saved by version 0.1 does not mark them."""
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


def _cautions(model: Checkpoint, specials: SpecialTokens) -> list[str]:
    cautions = list(specials.cautions)
    if specials.swapped:
        first, second = specials.swapped
        tokens = specials.vocabulary.tokens
        cautions.append(
            f"The model's padding id must stay {first}, so `{tokens[first]}` and `{tokens[second]}` swapped "
            f"the ids {second} and {first}. Encode with the folder's tokenizer, not the one that you passed."
        )
    old, height = model.vocabulary, model.layout.height
    added = _added_to(old, specials.vocabulary)
    # A table is padded to a round height. Any other spare rows were more likely added for some tokens.
    if added and height > len(old) and (model.tokenizer_is_guessed or height % 8):
        cautions.append(
            f"The model has {height - len(old):,} rows beyond its tokenizer, which were taken for padding. "
            f"If they were trained for {listing(added)}, pass the tokenizer that has them as tokenizer=."
        )
    elif height - len(old) > MOST_USUAL_PADDING:
        cautions.append(
            f"The model has {model.layout.height:,} rows for {len(model.vocabulary):,} tokens. "
            "If that is not its own tokenizer, pass the right one as tokenizer=."
        )
    if not model.architecture.is_tested:
        model_type = model.config.get("model_type")
        cautions.append(
            f"The model type {model_type!r} is untested. Its tables and stored ids were moved, but its "
            "code may assume other things of the vocabulary. Check the result with models.evaluate."
        )
    return cautions


def _kept_rows(old: Vocabulary, specials: SpecialTokens) -> dict[str | int, tuple[int, ...]]:
    """Each counterpart has its own old row, and so has an old token that was given a role."""
    new = specials.vocabulary
    holders = [new.tokens[id] for role, id in new.roles.items() if role != "unk"]
    rows: dict[str | int, tuple[int, ...]] = {
        token: (old.ids[token],) for token in holders if token in old.ids
    }
    return rows | {new.tokens[new_id]: (old_id,) for old_id, new_id in specials.counterparts.items()}
