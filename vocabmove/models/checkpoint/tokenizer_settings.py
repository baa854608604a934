"""Whose settings a moved tokenizer has: the model's, unless the new one's are a choice that can hold."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from vocabmove._support.errors import VocabMoveError
from vocabmove.core.vocabulary import Vocabulary
from vocabmove.edit.chat_template import literals, respell_settings, templates_of
from vocabmove.tokenizer.settings import (
    GUESSED,
    LISTED,
    NAMED,
    ROLE_KEYS,
    Settings,
    is_of_the_tokens,
    with_specials_spelled,
)
from vocabmove.tokenizer.spec import unknown_of
from vocabmove.tokenizer.terms import other_added_tokens

# What the model was trained with. Any other setting of the new tokenizer's holds.
MODEL_SETTINGS = (
    "add_bos_token",
    "add_eos_token",
    "model_input_names",
    "model_max_length",
    "processor_class",
)
# These read what a template writes, so they go with it.
CHAT_SETTINGS = ("chat_template", "chat_control_tokens", "response_schema", "response_template")
SIDES = ("padding_side", "truncation_side")
CLEAN_UP = "clean_up_tokenization_spaces"
NO_LIMIT = 10**20  # transformers writes a huge length where there is none


@dataclass
class SettingsMerger:
    """`known` has the new id of each old special token that the new vocabulary spells alike or overrides."""

    old: Vocabulary
    new: Vocabulary
    known: Mapping[int, int]
    causal: bool
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # each choice that cannot hold

    @cached_property
    def has_new_template(self) -> bool:
        """It holds, unless it came with another model's tokenizer: a model knows only its own chat format."""
        own, asked = (found.backend.settings.get("chat_template") for found in (self.old, self.new))
        if not asked or asked == own:
            return False
        unknown = sorted(spelled_by_template(self.new) - set(self.known.values()))
        is_borrowed = any(id not in self.known for role, id in self.old.roles.items() if role != "unk")
        if (own and is_borrowed) or (unknown and spelled_by_template(self.old) - self.known.keys()):
            tokens = f" ({listing(self.new.tokens[id] for id in unknown)})" * bool(unknown)
            self.cautions.append(
                f"Left out the new tokenizer's chat template, which the model never learned{tokens}. For it "
                "to hold, map the new special tokens to the model's own: pass "
                "vm.move(source, new, overrides=...) as `new`."
            )
            return False
        return True

    def settings(self, spellings: Mapping[str, str], fixed_roles: Collection[str]) -> Settings:
        """`spellings` has the new spelling of each old special token. `fixed_roles` cannot change hands."""
        asked = {key: value for key, value in self.new.backend.settings.items() if key != GUESSED}
        # A role that was only told from a spelling is not given to a token that the model has without it.
        familiar = {self.new.tokens[id] for id in self.known.values()} - {unknown_of(self.new.backend.spec)}
        guessed = self.new.backend.settings.get(GUESSED, {})
        asked = {
            key: value for key, value in asked.items() if guessed.get(key) not in familiar & {str(value)}
        }
        own = with_specials_spelled(self.old.backend.settings, spellings.get)
        own = {key: value for key, value in own.items() if not is_of_the_tokens(key)}
        if self.old.markers != self.new.markers and CLEAN_UP not in asked and own.pop(CLEAN_UP, None):
            self.notes.append(
                f"Dropped `{CLEAN_UP}`, which suited the way that the old tokens marked spaces."
            )

        decided = (*MODEL_SETTINGS, *CHAT_SETTINGS, *SIDES, "split_special_tokens")
        settings = own | {key: value for key, value in asked.items() if key not in decided}
        settings |= self._roles(own, fixed_roles) | self._sides()
        settings[LISTED] = [*own.get(LISTED, ()), *asked.get(LISTED, ())]
        settings[NAMED] = own.get(NAMED, {}) | asked.get(NAMED, {})
        settings = {key: value for key, value in settings.items() if key not in CHAT_SETTINGS}
        if not (own.get("split_special_tokens") and asked.get("split_special_tokens")):
            settings.pop("split_special_tokens", None)
            if asked.get("split_special_tokens"):
                self.notes.append(
                    "A special token's spelling in a text is read as that token, as the model expects."
                )
        self._name_the_dropped(own, asked, spellings)
        return settings | self._chat(own, asked, spellings)

    def _roles(self, own: Settings, fixed: Collection[str]) -> Settings:
        guessed = self.new.backend.settings.get(GUESSED, {})
        roles = {}
        for key in own.keys() & set(ROLE_KEYS) - ({"unk_token"} if "unk" in self.new.roles else set()):
            roles[key] = own[key]
        for key, kept in sorted(roles.items()):
            role, asked = key.removesuffix("_token"), self.new.backend.settings.get(key)
            if role == "unk" or asked in (None, kept, guessed.get(key)):
                continue
            if self.old.roles.get(role) not in self.known:  # another family's tokenizer, which had no choice
                self.notes.append(f"`{key}` is the model's `{kept}`, not the new tokenizer's `{asked}`.")
            elif role in fixed:
                raise VocabMoveError(
                    f"`{key}` cannot become `{asked}`: the model depends on `{kept}` in that role. Leave the "
                    "role as it was, or give that token another spelling with vm.extend(rename=)."
                )
            else:
                roles[key] = asked
                stops = " Generation stops at either." if role == "eos" and self.causal else ""
                self.notes.append(
                    f"`{key}` is `{asked}`, as the new tokenizer asks, and was `{kept}`.{stops}"
                )
        return roles

    def _sides(self) -> Settings:
        """Only a causal model may pad on the other side. That would move an encoder's first token."""
        is_own = self.old.fixed_ids and all(
            self.old.tokens[id] in self.new.ids for id in self.old.roles.values()
        )
        sides: Settings = {}
        for key in SIDES:
            was = self.old.backend.settings.get(key, "right")
            asked = self.new.backend.settings.get(key, was)
            holds = (self.causal and (is_own or asked == "left")) if key == "padding_side" else is_own
            if was != asked:
                sides |= {key: asked} if holds else {}
                side, whose = (asked, "the new vocabulary asks") if holds else (was, "the model expects")
                done = "Batches are padded" if key == "padding_side" else "Long texts are cut"
                self.notes.append(f"{done} on the {side}, as {whose}.")
        return sides

    def _chat(self, own: Settings, asked: Settings, spellings: Mapping[str, str]) -> Settings:
        if self.has_new_template:
            untrained = sorted(spelled_by_template(self.new) - set(self.known.values()))
            warning = f" The model has yet to learn {listing(self.new.tokens[id] for id in untrained)}."
            replaces = ", in place of the model's" * ("chat_template" in own)
            self.notes.append(f"Took the new tokenizer's chat template{replaces}.{warning * bool(untrained)}")
            return {key: asked[key] for key in CHAT_SETTINGS if key in asked}
        renamed = {old: new for old, new in spellings.items() if old != new}
        chat = respell_settings({key: own[key] for key in CHAT_SETTINGS if key in own}, renamed)
        if "chat_template" in chat:
            same = chat["chat_template"] == own["chat_template"]
            how = " and the tokens that it spells" if same else ", with the new spellings of its tokens"
            self.notes.append(f"Kept the model's chat template{how}.")
        return chat

    def _name_the_dropped(self, own: Settings, asked: Settings, spellings: Mapping[str, str]) -> None:
        def differs(key: str) -> bool:
            is_unsaid = asked.get(key) in (None, False) or (
                key == "model_max_length" and asked[key] > NO_LIMIT
            )
            return not is_unsaid and asked[key] != own.get(key)

        if overruled := [key for key in MODEL_SETTINGS if differs(key)]:
            self.notes.append(
                f"These settings are the model's, not the new tokenizer's: {listing(overruled)}."
            )
        before = self.old.backend.settings
        if gone := [
            t for t in (*before.get(NAMED, {}).values(), *before.get(LISTED, ())) if t not in spellings
        ]:
            self.notes.append(
                f"Dropped the special tokens that the new vocabulary lacks, {len(gone):,} in all."
            )


def spelled_by_template(vocabulary: Vocabulary) -> set[int]:
    """The added tokens that its chat templates spell out."""
    template = "\0".join(
        text for source in templates_of(vocabulary.backend.settings) for text in literals(source)
    )
    added = other_added_tokens(vocabulary.backend.spec)
    return {entry["id"] for entry in added if entry["content"].strip() and entry["content"] in template}


def listing(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    return ", ".join(f"`{name}`" for name in listed[:most]) + ", ..." * (len(listed) > most)
