"""Compose support_requests.txt from the model-written sentences in support_parts.txt."""

import random
import re
from pathlib import Path

FOLDER = Path(__file__).parent
TOPICS = ("delivery", "refund", "password", "payment", "damage")
INNERMOST = re.compile(r"\{([^{}]*)\}")


def compose(count: int = 500, seed: int = 0) -> str:
    draw = random.Random(seed)
    sections = (FOLDER / "support_parts.txt").read_text(encoding="utf-8").split("\n\n")
    parts = {heading.strip("[]"): lines for heading, *lines in map(str.splitlines, sections)}

    def fill(slot: re.Match[str]) -> str:
        """A slot holds alternatives, or names a section of them, or asks for a number or a price."""
        numbers = {"number": str(draw.randrange(10_000, 100_000)), "price": f"${draw.randrange(12, 300)}"}
        return numbers.get(slot[1]) or draw.choice(parts.get(slot[1], [slot[1]])[0].split("|"))

    def request() -> str:
        topic = draw.choice(TOPICS)
        chances = {"opening": 0.6, f"{topic}: problem": 1, f"{topic}: detail": 0.8}
        chances |= {f"{topic}: request": 0.9, "closing": 0.5}
        text = " ".join(draw.choice(parts[name]) for name in chances if draw.random() < chances[name])
        while INNERMOST.search(text):
            text = INNERMOST.sub(fill, text)
        return re.sub(r"\ba (?=office)", "an ", text)

    return "".join(f"{text}\n" for text in dict.fromkeys(request() for _ in range(count)))


if __name__ == "__main__":
    (FOLDER / "support_requests.txt").write_text(compose(), encoding="utf-8")
