"""A vocabulary's two files, and the engine that runs them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from vocabmove.tokenizer.engine import Engine
from vocabmove.tokenizer.min_token import min_token_spec, to_stored
from vocabmove.tokenizer.phrases import for_counting_phrases, with_phrase_step_renewed
from vocabmove.tokenizer.settings import Settings, with_specials_spelled
from vocabmove.tokenizer.spec import Pair, Spec, for_counting, with_tokens
from vocabmove.tokenizer.term_model import stored_terms, with_terms, without_terms
from vocabmove.tokenizer.term_steps import skipping_terms

_WORDPIECE_MERGES = "wordpiece_merges"  # a key of the settings, because tokenizer.json has no place for them


@dataclass(frozen=True)
class Backend:
    """How the rest of the package reaches a `Vocabulary`'s files. Neither dict is ever changed in place."""

    spec: Spec  # the contents of tokenizer.json
    settings: Settings  # the contents of tokenizer_config.json

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.spec, split_special_tokens=bool(self.settings.get("split_special_tokens")))

    @property
    def model_type(self) -> str:
        """The library's name for the encoder: BPE, WordPiece, Unigram or WordLevel."""
        return self.spec["model"]["type"]

    @property
    def added_tokens(self) -> list[Spec]:
        """The tokens that are cut out of a text before the model sees it."""
        return self.spec["added_tokens"]

    @property
    def merges(self) -> Sequence[Sequence[str]]:
        return self.spec["model"].get("merges") or self.settings.get(_WORDPIECE_MERGES, ())

    def counting_spec(self) -> Spec:
        """The pipeline that cuts a text into the words that the model learns from."""
        spec = for_counting(for_counting_phrases(skipping_terms(self.spec)))
        if self.settings.get("split_special_tokens"):
            return {**spec, "added_tokens": [added for added in self.added_tokens if not added["special"]]}
        return spec

    def files(self) -> dict[str, str]:
        """The text of each file that a saved vocabulary has."""
        settings = json.dumps(self.settings, ensure_ascii=False, indent=1, sort_keys=True)
        return {
            "tokenizer.json": json.dumps(to_stored(self.spec), ensure_ascii=False) + "\n",
            "tokenizer_config.json": settings + "\n",
        }

    def with_tokens(
        self, tokens: Sequence[str], merges: Sequence[Pair], scores: Mapping[str, float] | None
    ) -> tuple[Spec, Settings]:
        """The same pipeline and special tokens over other tokens, and those terms that are among them."""
        present = set(tokens)  # transformers would add a special token that is named and gone
        settings = with_specials_spelled(
            self._settings_without_merges(), lambda token: token if token in present else None
        )
        if merges and self.model_type == "WordPiece":
            settings[_WORDPIECE_MERGES] = [list(pair) for pair in merges]
        spec = with_tokens(without_terms(self.spec), tokens, merges=merges, scores=scores)
        forms = [form for token, form in stored_terms(self.spec).items() if token in present]
        return with_terms(with_phrase_step_renewed(spec), forms, rescore=bool(scores)), settings

    def with_min_token_encoder(self) -> tuple[Spec, Settings]:
        """The same tokens, under the encoder that uses the fewest of them."""
        spec = min_token_spec(without_terms(self.spec))
        return with_terms(spec, stored_terms(self.spec).values()), self._settings_without_merges()

    def _settings_without_merges(self) -> Settings:
        return {key: value for key, value in self.settings.items() if key != _WORDPIECE_MERGES}
