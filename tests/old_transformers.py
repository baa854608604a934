"""Checks that moved folders load alike in another version of transformers. It is run by hand:

    python tests/old_transformers.py path/to/the/other/python [model_type ...]

The other environment needs torch and transformers, and not vocabmove.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

TEXTS = ["the team didn't read the report,  2024!\n  Déjà vu", "the baker"]
LONG = {"original_max_position_embeddings": 16}
SCALED = {
    "llama": {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | LONG,
    "qwen3": {"rope_type": "yarn", "factor": 4.0} | LONG,
}


def write_folders(root, model_types):
    """Each tested type, from memory: trimmed under its own class, and on a new fit."""
    import torch
    from native_tokenizers import CLASS_OF, native_tokenizer
    from tiny_models import NEW_TEXT, OLD_TEXT, load_model, save_model
    from transformers import AutoConfig

    import vocabmove as vm
    from vocabmove import models
    from vocabmove.models.checkpoint import families

    fitted, autos = vm.fit([NEW_TEXT, *TEXTS] * 2, scheme="byte-bpe"), {}
    for model_type in model_types or sorted(families.TESTED):
        is_causal, is_masked = model_type in families.CAUSAL, model_type in families.MASKED
        auto = f"AutoModelFor{'CausalLM' if is_causal else 'MaskedLM' if is_masked else 'Seq2SeqLM'}"
        style = "chat" if is_causal else "bert"
        if model_type in CLASS_OF:
            style = native_tokenizer(CLASS_OF[model_type], chat=is_causal)
        options = {}
        if rope := getattr(AutoConfig.for_model(model_type), "rope_parameters", None):
            for part in [rope] if "rope_theta" in rope else rope.values():
                part |= {"rope_theta": 7.0} | SCALED.get(model_type, {})  # so that a lost value would show
            options = {"rope_parameters": rope, "initializer_range": 0.5}
        source = save_model(root / model_type, model_type, auto, style, **options)
        model, old = load_model(source, auto)[0], vm.load(source)
        if model_type == "mt5":  # it is published with a head of its own
            model.lm_head.weight = torch.nn.Parameter(-model.shared.weight.detach())
        for job, new in {"trimmed": vm.trim(old, [OLD_TEXT], size=len(old) - 3), "fitted": fitted}.items():
            autos[str(models.move_model(model, new, root / f"{model_type}-{job}", method="mean"))] = auto
    (root / "autos.json").write_text(json.dumps(autos))


def read_folders(root):
    import torch
    import transformers

    found = {"version": transformers.__version__}
    for folder, auto in json.loads((root / "autos.json").read_text()).items():
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            model = getattr(transformers, auto).from_pretrained(folder, attn_implementation="eager").eval()
            # The two versions pad even Mistral's and Phi-3's own folders on different sides.
            batch = tokenizer(TEXTS, padding=True, padding_side="right", return_tensors="pt")
            labels = {"labels": batch["input_ids"]} if model.config.is_encoder_decoder else {}
            with torch.no_grad():
                logits = model(**batch, **labels).logits[batch["attention_mask"].bool()]
            chat = [{"role": "user", "content": TEXTS[1]}]
            found[Path(folder).name] = {
                "ids": batch["input_ids"].tolist(),
                "chat": tokenizer.chat_template and tokenizer.apply_chat_template(chat, tokenize=False),
                "logits": logits[:, :20].tolist(),
            }
        except Exception as error:
            found[Path(folder).name] = {"error": repr(error)[:200]}
    return found


def difference(here, there):
    if error := here.get("error") or there.get("error"):
        return error
    if key := next((key for key in ("ids", "chat") if here[key] != there[key]), None):
        return f"{key}: {here[key]} and {there[key]}"
    gap = np.abs(np.subtract(here["logits"], there["logits"])).max()
    return f"logits differ by {gap:.4f}" if gap > 1e-3 else None


def compare(other_python, *model_types):
    with tempfile.TemporaryDirectory() as root:
        write_folders(Path(root), model_types)
        here = read_folders(Path(root))
        there = json.loads(subprocess.check_output([other_python, __file__, "--read", root]).splitlines()[-1])
    versions = f"transformers {here.pop('version')} and {there.pop('version')}"
    faults = {name: fault for name in here if (fault := difference(here[name], there[name]))}
    for name, fault in faults.items():
        print(f"{name}: {fault}")
    print(
        f"{len(here) - len(faults)} of {len(here)} folders give the same ids, chats and logits in {versions}."
    )
    return bool(faults)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "--read":
        print(json.dumps(read_folders(Path(sys.argv[2]))))
    else:
        sys.exit(compare(*sys.argv[1:]))
