"""The text that one of transformers' processors writes round a picture or a sound.

It is read from the processor's code, since running that would take pictures, and often torchvision.
"""

import ast
import importlib.util
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_BREAKS = ["\n" * count for count in range(1, 5)]  # a processor's line breaks run into a template's
_MESSAGES = re.compile(r"(warn|Warn|logg|Error|^re\.|docstring)")


@cache
def processor_texts(class_name: str | None, model_type: str | None) -> tuple[str, ...]:
    """Those of the processor with this class or, where none is named, of this model type's."""
    library = importlib.util.find_spec("transformers")
    assert library is not None and library.origin is not None
    for path in sorted(Path(library.origin).parent.glob("models/*/processing_*.py")):
        code = path.read_text(encoding="utf-8")
        if (
            f"class {class_name}(" in code
            if class_name
            else path.parent.name == str(model_type).replace("-", "_")
        ):
            texts = {text for text in _strings(ast.parse(code)) if not re.fullmatch(r"[\w.]*", text)}
            return (*sorted(texts), *_BREAKS * any("\n" in text for text in texts))
    return ()


def _strings(node: ast.AST) -> Iterator[str]:
    """Its strings, with a 1 in each blank, but for docstrings, messages and the names of types."""
    is_message = isinstance(node, ast.Call) and _MESSAGES.search(ast.unparse(node.func))
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_message or is_docstring or isinstance(node, ast.Raise | ast.Assert | ast.arg):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(str(part.value) if isinstance(part, ast.Constant) else "1" for part in node.values)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield re.sub(r"\{\w*\}", "1", node.value)
    for child in ast.iter_child_nodes(node):
        yield from _strings(child)
