from vocabmove.tokenizer.terms import _is_tagged as is_tagged  # noqa: F401  # FORWARD
from vocabmove.tokenizer.terms import without_term_matching as without_fences  # noqa: F401  # FORWARD
