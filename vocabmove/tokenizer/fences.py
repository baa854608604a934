"""Opening the vocabularies that version 0.1 saved with terms. No other code knows how it stored them.

Each form of a term was an added token. Steps whose regexes began with a comment put private code points, the
fences, round each term in a text, and removed them again.
"""

from vocabmove.tokenizer.spec import Spec, markers_of, steps, tokens_of, with_steps, with_tokens
from vocabmove.tokenizer.term_model import token_of, with_terms
from vocabmove.tokenizer.terms import form_maker, with_decoding

_COMMENT = "(?#terms)"
_OPENING = {"type": "Prepend", "prepend": "\ufdd4"}
_BARE = "\ufdd5"  # led the spelling of a form without a space, where plain letters would be ambiguous


def without_fences(spec: Spec) -> Spec:
    """The same ids, with the terms stored as they are today. Any other spec is returned as it is."""
    stages = {stage: steps(spec, stage) for stage in ("normalizer", "pre_tokenizer", "decoder")}
    own = {stage: [step for step in listed if not _is_ours(step)] for stage, listed in stages.items()}
    if own == stages:
        return spec
    plain = with_steps(spec, **own)
    markers = markers_of(plain)
    if _OPENING not in stages["normalizer"] and not markers.end:
        return with_decoding(plain)  # any terms are plain added tokens, which need no fences

    form_of, tokens, forms = form_maker(plain), tokens_of(plain), []
    ids = {token: id for id, token in enumerate(tokens)}
    terms = {added["id"]: added for added in spec["added_tokens"] if _is_term(added)}
    if markers.end and spec["model"]["type"] == "Unigram":  # its model cannot hold a space
        terms = {id: added for id, added in terms.items() if " " not in added["content"]}
    for added in terms.values():
        text = markers.to_text(added["content"].removeprefix(_BARE))
        forms.append(form_of(text.strip(), bool(markers.space) and text.startswith(" ")))
        token = token_of(forms[-1], markers)
        if (taken := ids.get(token)) is not None and tokens[taken] == token:
            tokens[taken] = f"<|dropped_{taken}|>"  # an old token that the model did not choose for this word
        tokens[added["id"]] = token
    plain |= {"added_tokens": [added for added in spec["added_tokens"] if added["id"] not in terms]}
    plain = with_tokens(plain, tokens, merges=plain["model"].get("merges", ()))
    return with_decoding(with_terms(plain, forms))


def _is_ours(step: Spec) -> bool:
    return step == _OPENING or step.get("pattern", {}).get("Regex", "").startswith(_COMMENT)


def _is_term(added: Spec) -> bool:
    return added["single_word"] and added["normalized"] and not (added["special"] or added["lstrip"])
