"""The prompts that a model's folder stores outside its tokenizer's files."""

from vocabmove.tokenizer.hub import Repo
from vocabmove.tokenizer.settings import Settings

PROMPTS = "vocabmove_prompts"  # a key of the settings, so that an edit of the vocabulary can respect them


def with_prompts(settings: Settings, repo: Repo) -> Settings:
    """The settings with sentence-transformers' prompts, and a config's task prefixes, such as T5's."""
    encoder = repo.optional_json("config_sentence_transformers.json") or {}
    config = repo.optional_json("config.json") or {}
    tasks = [config, *(config.get("task_specific_params") or {}).values()]
    found = [
        *settings.get(PROMPTS, ()),
        *(encoder.get("prompts") or {}).values(),
        *(task.get("prefix") for task in tasks if isinstance(task, dict)),
    ]
    prompts = sorted({prompt for prompt in found if prompt and isinstance(prompt, str)})
    return settings | {PROMPTS: prompts} if prompts else settings
