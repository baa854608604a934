"""The words that a tokenizer's model would be given, found by the `tokenizers` library itself."""

import json
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

_UNKNOWN = "\0unknown\0"


class Splitter:
    """Cuts out added tokens, normalises and pre-tokenises as a tokenizer.json says."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        added = [{**token, "id": index} for index, token in enumerate(spec.get("added_tokens") or [], 1)]
        # A Unigram model that knows nothing returns each word whole, as one unknown run that keeps its text.
        model = {"type": "Unigram", "unk_id": 0, "vocab": [[_UNKNOWN, 0.0]]}
        steps = {step: spec.get(step) for step in ("normalizer", "pre_tokenizer")}
        self._tokenizer = Tokenizer.from_str(json.dumps({**steps, "added_tokens": added, "model": model}))

    def split(self, texts: list[str]) -> list[list[str]]:
        """Each text's words, in the model's own spelling."""
        return [
            [word for word, row in zip(encoding.tokens, encoding.ids, strict=True) if row == 0]
            for encoding in self._tokenizer.encode_batch(texts, add_special_tokens=False)
        ]
