"""A pytest plugin that makes nbval compare the cells tagged `approximate`, with a tolerance for numbers.

Plain nbval skips those cells, since they are also tagged `nbval-ignore-output`. A cell tagged `fewer-rows`
too shows a table, of which a run with cheaper parameters gives only some rows.
"""

import platform
import re
import warnings

NUMBER = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?%?")
SHARE = 0.02  # of the stored number
LEAST = 0.02  # for a number with decimals; for a percentage, that is two points


def is_close(new, stored):
    """Whether two texts have the same words, and numbers that agree within the tolerance."""

    def value(number):
        return float(number.replace(",", "").rstrip("%")) / (100 if "%" in number else 1)

    def agree(a, b):
        least = LEAST * ("." in b or "%" in b)
        return abs(value(a) - value(b)) <= max(SHARE * abs(value(b)), least) + 1e-9

    words, numbers = ([split(text) for text in (new, stored)] for split in (words_of, NUMBER.findall))
    return words[0] == words[1] and all(map(agree, *numbers))


def has_stored_lines(new, stored):
    """Whether the header and at least one row are there, each close to a stored line, in the same order."""
    lines, remaining = new.strip().splitlines(), iter(stored.splitlines())
    return len(lines) > 1 and all(any(is_close(line, other) for other in remaining) for line in lines)


def words_of(text):
    return NUMBER.sub("#", text).split()


def text_of(outputs):
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def pytest_collection_modifyitems(items):
    for item in items:
        if "approximate" not in item.cell.metadata.get("tags", ()):
            continue
        # The corpus "python" is the running interpreter's own library.
        if (stored := item.parent.nb.metadata.language_info.version) != platform.python_version():
            warnings.warn(f"Approximate outputs are compared only on Python {stored}.", stacklevel=1)
            continue

        def compare(new, stored, item=item):
            item.comparison_traceback = [f"Stored:\n{text_of(stored)}\nNow:\n{text_of(new)}"]
            agree = has_stored_lines if "fewer-rows" in item.cell.metadata.tags else is_close
            return agree(text_of(new), text_of(stored))

        item.options["check"], item.compare_outputs = True, compare
