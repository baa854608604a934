"""Print the tables of docs/figures/models.md. It needs Pillow, SciPy and the espeak-ng program.

Usage: python notebooks/benchmarks/vision_and_speech.py speech|pictures|terms ENGLISH.txt
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import transformers
from PIL import Image, ImageDraw, ImageFont
from scipy.io import wavfile
from scipy.signal import resample_poly

import vocabmove as vm
from vocabmove import models

WHISPER, SMOLVLM = "openai/whisper-tiny", "HuggingFaceTB/SmolVLM-256M-Instruct"
# The sentences, questions and pictures are model-written.
SPOKEN = [
    ("en", "The meeting starts at nine. Please bring the report, and do not be late."),
    ("en", "My sister walked to the station in the rain. The train had already left."),
    ("en", "Fold the butter into the dough. Then let it rest for one hour."),
    ("en", "Where did you put my keys? I looked under the table and behind the door."),
    ("en", "The doctor gave her warfarin and ibuprofen. She felt better the next morning."),
    ("en", "We will travel north in the summer. The children want to see the mountains. " * 8),
    ("fr", "Bonjour, je voudrais un café. Merci beaucoup, et bonne journée."),
    ("de", "Guten Morgen. Das Wetter ist heute sehr schön."),
]
TERMS = ["warfarin", "tamoxifen", "metformin"]
# None of these is among the prompts that training uses.
QUESTIONS = [
    "Could you say what {} means?",
    "Give one sentence on {}.",
    "My teacher mentioned {}. What is that?",
]


def megabytes(model: object) -> str:
    folder = Path(str(model))
    if not folder.is_dir():
        folder = Path(transformers.utils.cached_file(str(model), "model.safetensors")).parent
    return f"{len(vm.load(str(model))):,} | {(folder / 'model.safetensors').stat().st_size / 1e6:.0f}"


def spoken(language: str, text: str, work: Path) -> np.ndarray:
    subprocess.run(["espeak-ng", "-v", language, "-s", "140", "-w", work / "said.wav", text], check=True)
    rate, samples = wavfile.read(work / "said.wav")
    return resample_poly(samples / 2**15, 16_000, rate).astype(np.float32)


def transcripts(model: object, sounds: list[np.ndarray]) -> list[tuple[str, list]]:
    """Each one's text and timed segments, in the language that the model detects."""
    listen = transformers.pipeline("automatic-speech-recognition", str(model))
    results = (listen(sound, return_timestamps=True, generate_kwargs={"num_beams": 1}) for sound in sounds)
    return [(result["text"], result["chunks"]) for result in results]


def speech(english: list[str], work: Path) -> None:
    sounds = [spoken(language, text, work) for language, text in SPOKEN]
    before = transcripts(WHISPER, sounds)
    print(*before, f"{sum(map(len, sounds)) / 16_000:.0f} seconds", megabytes(WHISPER), sep="\n", flush=True)
    edits = {
        "Trimmed on its own transcripts": vm.trim(WHISPER, [text.strip() for text, _ in before]),
        "Trimmed on other English": vm.trim(WHISPER, english, size=16_000),
        "Extended": vm.extend(WHISPER, english, add=500, tokens=["warfarin", "ibuprofen", "photosynthesis"]),
    }
    for name, new in edits.items():
        moved = models.move_model(WHISPER, new, work / name, method="mean")
        after = transcripts(moved, sounds)
        same = [was == now for was, now in zip(before, after, strict=True)]
        print(f"| {name} | {megabytes(moved)} | {sum(same[:6])} of 6 | {sum(same[6:])} of 2 |", flush=True)
        print(*(now[0][:200] for now, kept in zip(after, same, strict=True) if not kept), sep="\n")
    print(models.verdict(WHISPER, work / "Trimmed on other English", [text for _, text in SPOKEN[:5]]))


def drawn() -> list[Image.Image]:
    shapes, house = (Image.new("RGB", (512, 512), colour) for colour in ("white", "skyblue"))
    pen = ImageDraw.Draw(shapes)
    pen.ellipse((40, 160, 230, 350), "red")
    pen.rectangle((290, 160, 480, 350), "blue")
    pen = ImageDraw.Draw(house)
    pen.rectangle((0, 400, 512, 512), "green")
    pen.rectangle((140, 240, 360, 420), "wheat")
    pen.polygon([(110, 240), (250, 110), (390, 240)], "darkred")
    pen.rectangle((225, 320, 275, 420), "brown")
    pen.ellipse((410, 30, 490, 110), "yellow")
    return [shapes, house]


def sign(word: str) -> Image.Image:
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).text((256, 256), word, "black", ImageFont.load_default(60), anchor="mm")
    return picture


def answers(model: object, asked: list[tuple[Image.Image | None, str]], tokens: int) -> list[list[str]]:
    """Each greedy answer, as the text of each of its tokens."""
    processor = transformers.AutoProcessor.from_pretrained(str(model), do_image_splitting=False)
    network = transformers.AutoModelForImageTextToText.from_pretrained(str(model), dtype="float32")
    found = []
    for picture, question in asked:
        content = [{"type": "image"}] * bool(picture) + [{"type": "text", "text": question}]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=prompt, images=picture and [picture], return_tensors="pt")
        written = network.generate(**inputs, max_new_tokens=tokens, do_sample=False)[
            0, inputs.input_ids.shape[1] :
        ]
        found.append(processor.batch_decode(written[:, None], skip_special_tokens=True))
    return found


def pictures(english: list[str], work: Path) -> None:
    asked = [(picture, "Describe this picture.") for picture in drawn()]
    before = list(map("".join, answers(SMOLVLM, asked, 40)))
    print(*before, megabytes(SMOLVLM), sep="\n", flush=True)
    questions = [question for _, question in asked]
    edits = {
        "Trimmed on its own answers": vm.trim(
            SMOLVLM, [*before, *(f" {text}" for text in questions), *questions]
        ),
        "Trimmed on other English": vm.trim(SMOLVLM, english, size=16_000),
    }
    for name, new in edits.items():
        moved = models.move_model(SMOLVLM, new, work / name)
        after = list(map("".join, answers(moved, asked, 40)))
        same = sum(was == now for was, now in zip(before, after, strict=True))
        print(f"| {name} | {megabytes(moved)} | {same} of {len(asked)} |", *after, sep="\n", flush=True)


def terms(_: list[str], work: Path) -> None:
    new, began = vm.extend(SMOLVLM, tokens=TERMS), time.process_time()
    trained = models.move_model(SMOLVLM, new, work / "auto", minutes=2)
    print(trained.notes, f"{time.process_time() - began:.0f} CPU seconds", flush=True)
    mean = models.move_model(SMOLVLM, new, work / "mean", method="mean")
    asked = [(None, question.format(term)) for term in TERMS for question in QUESTIONS]
    signs = [(sign(term), "What word is written here?") for term in TERMS]
    for name, model in {"Original": SMOLVLM, "mean": mean, "auto": trained}.items():
        said = answers(model, [*asked, *signs, (drawn()[0], "Describe this picture.")], 24)
        wanted = [term for term in TERMS for _ in QUESTIONS] + TERMS
        named = [term in "".join(tokens).lower() for term, tokens in zip(wanted, said, strict=False)]
        whole = sum(term in map(str.strip, tokens) for term, tokens in zip(wanted, said, strict=False))
        print(f"| {name} | {sum(named[:9])} of 9 | {sum(named[9:])} of 3 | {whole} of 12 |")
        print(*(repr("".join(tokens)) for tokens in said), sep="\n", flush=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        job = {"speech": speech, "pictures": pictures, "terms": terms}[sys.argv[1]]
        job(list(vm.read_corpus(sys.argv[2])) if sys.argv[2:] else [], Path(scratch))
