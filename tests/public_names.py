"""What the package offers to users, for the tests of its help and its manual."""

import vocabmove as vm
from vocabmove import batches, display, essay, models, plots

MODULES = (vm, models, models.plots, batches, display, essay, plots)
INTERNAL = {"backend", "fixed_ids", "with_tokens", "check_id"}  # the members of Vocabulary that may change


def public_items():
    public = {
        f"{module.__name__}:{name}": getattr(module, name) for module in MODULES for name in module.__all__
    }
    for owner in ("Vocabulary", "Move"):
        members = vars(getattr(vm, owner)).items()
        public |= {f"vocabmove:{owner}.{name}": member for name, member in members if name[0] != "_"}
    return {name: item for name, item in public.items() if name.partition(":Vocabulary.")[2] not in INTERNAL}
