"""Describes the public interface as plain data. `saved/interface-8de147c.json` is what that release gave."""

import ast
import inspect
import json
from pathlib import Path

import vocabmove as vm
from vocabmove import batches, display, essay, models, plots

MODULES = (vm, models, models.plots, batches, display, essay, plots)
INTERNAL = {"backend", "fixed_ids", "with_tokens", "check_id"}  # the members of Vocabulary that may change
NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def arguments(function):
    """Each argument's name, how it may be passed, and its default or None where it has none."""
    return [
        [name, found.kind.name, None if found.default is found.empty else repr(found.default)]
        for name, found in inspect.signature(function).parameters.items()
    ]


def notebook_parameters(path):
    """Each parameter's default, as source text."""
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    source = "\n".join(
        "".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())
    )
    return {line.targets[0].id: ast.unparse(line.value) for line in ast.parse(source).body}


def public_items():
    public = {
        f"{module.__name__}:{name}": getattr(module, name) for module in MODULES for name in module.__all__
    }
    for owner in ("Vocabulary", "Move"):
        members = vars(getattr(vm, owner)).items()
        public |= {f"vocabmove:{owner}.{name}": member for name, member in members if name[0] != "_"}
    return {name: item for name, item in public.items() if name.partition(":Vocabulary.")[2] not in INTERNAL}


def describe():
    public = public_items()
    return {
        "names": sorted(public),
        "calls": {name: arguments(item) for name, item in public.items() if inspect.isfunction(item)},
        "notebooks": {
            path.relative_to(NOTEBOOKS).as_posix(): notebook_parameters(path)
            for path in sorted([*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("benchmarks/*.ipynb")])
        },
    }
