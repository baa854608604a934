"""The prompts that a model's folder stores outside its tokenizer's files."""

from vocabmove.tokenizer.hub import Repo
from vocabmove.tokenizer.processors import processor_texts
from vocabmove.tokenizer.settings import Settings

PROMPTS = "vocabmove_prompts"  # a key of the settings, so that an edit of the vocabulary can respect them
TEMPLATES = "vocabmove_templates"  # another, for a processor's chat template where it is not the tokenizer's
PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE = "*processor_config.json", "chat_template.json"


def with_prompts(settings: Settings, repo: Repo) -> Settings:
    """The settings with sentence-transformers' prompts, a config's task prefixes, and a processor's text."""
    encoder = repo.optional_json("config_sentence_transformers.json") or {}
    config = repo.optional_json("config.json") or {}
    tasks = [config, *(config.get("task_specific_params") or {}).values()]
    found = [
        *settings.get(PROMPTS, ()),
        *(encoder.get("prompts") or {}).values(),
        *(task.get("prefix") for task in tasks if isinstance(task, dict)),
    ]
    processor = [repo.optional_json(name) for name in repo.glob(PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE)]
    if processor:
        named = (part["processor_class"] for part in (*processor, settings) if part.get("processor_class"))
        found += processor_texts(next(named, None), config.get("model_type"))
        templates = {
            part["chat_template"] for part in processor if isinstance(part.get("chat_template"), str)
        }
        if others := sorted(templates - {str(settings.get("chat_template"))}):
            settings = settings | {TEMPLATES: others}
    prompts = sorted({prompt for prompt in found if prompt and isinstance(prompt, str)})
    return settings | {PROMPTS: prompts} if prompts else settings
