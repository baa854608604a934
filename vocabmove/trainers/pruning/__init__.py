"""The schemes that choose byte-level tokens for a minimum-token encoder.

Each takes word counts, a number of slots, the rule for joining two tokens and its own keyword options. It
returns that many tokens, or fewer only where plain BPE runs out of pairs first.
"""

from collections.abc import Callable

from vocabmove.trainers.pruning.affinity import affinity
from vocabmove.trainers.pruning.dh_bpe import dh_bpe, pruned_bpe
from vocabmove.trainers.pruning.mingram import mingram, mingram_pp

PRUNERS: dict[str, Callable[..., list[str]]] = {
    "dh-bpe": dh_bpe,
    "pruned-bpe": pruned_bpe,
    "mingram": mingram,
    "mingram-pp": mingram_pp,
    "affinity": affinity,
}
