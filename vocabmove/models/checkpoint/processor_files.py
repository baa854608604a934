"""A moved model's processor, which has files of its own beside the tokenizer's."""

from collections.abc import Mapping
from pathlib import Path

from vocabmove.edit.chat_template import respell_settings
from vocabmove.models.checkpoint.configs import as_json
from vocabmove.models.checkpoint.read import Checkpoint
from vocabmove.models.checkpoint.token_ids import Remapper
from vocabmove.tokenizer.prompts import PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE
from vocabmove.tokenizer.settings import Settings


def processor_files(
    source: Checkpoint, remapper: Remapper, counterparts: Mapping[int, int]
) -> dict[str, str]:
    """Those that a new vocabulary changes or that go with its files. The others are copied."""
    if not source.has_processor:
        return {}
    old, new = remapper.old, remapper.new
    names = {old.tokens[a]: new.tokens[b] for a, b in counterparts.items() if old.tokens[a] != new.tokens[b]}
    template = new.backend.settings.get("chat_template")
    own = {"chat_template": old.backend.settings.get("chat_template")}
    is_new = bool(template) and template != respell_settings(own, names)["chat_template"]
    files, has_template = {}, False
    for name in source.files.glob(PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE):
        stated = source.files.optional_json(name)
        changed = respell_settings(remapper.remap(stated), names)
        if stated.get("chat_template"):
            has_template = True
            changed |= {"chat_template": template} if is_new and isinstance(template, str) else {}
        if changed != stated:
            files[name] = as_json(changed)
    # A processor never reads the template in tokenizer_config.json.
    if template and (source.files.find("chat_template.jinja") or (is_new and not has_template)):
        files |= _template_files(new.backend.settings)
    return files


def _template_files(settings: Settings) -> dict[str, str]:
    listed = settings["chat_template"]
    named = {"default": listed} if isinstance(listed, str) else {t["name"]: t["template"] for t in listed}
    return {
        "chat_template.jinja"
        if name == "default"
        else f"additional_chat_templates/{Path(name).name}.jinja": text
        for name, text in named.items()
    }
