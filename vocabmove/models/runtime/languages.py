"""Which language a translation model writes, where that is left to each call."""

from typing import Any

from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.runtime.windows import special_ids_around


def set_target_language(generation: Any, source: Checkpoint) -> None:
    """The one in its generation config, or else its tokenizer's `tgt_lang`, or else the one that it reads."""
    vocabulary = source.vocabulary
    before, after = special_ids_around(vocabulary)
    roles, target = set(vocabulary.roles.values()), vocabulary.backend.settings.get("tgt_lang") or ""
    if not (codes := [id for id in (*before, *after) if id not in roles]):
        return
    code = next(
        (vocabulary.ids[name] for name in (target, f"__{target}__") if name in vocabulary.ids), codes[0]
    )
    # The first mBART starts its output with the code, and the others put that second.
    is_first = codes[0] in after and source.config.get("model_type") == "mbart"
    key = "decoder_start_token_id" if is_first else "forced_bos_token_id"
    if getattr(generation, key) in (None, *roles):
        setattr(generation, key, code)
