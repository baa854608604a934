"""The essay's method in plain Python, sharing no code with the package: the oracle for its figures."""

from collections import Counter

import oracle

END, UNKNOWN = "</w>", "[UNK]"


class Plain:
    def __init__(self, text, size=None):
        words = [(oracle.spell(word, end=END), count) for word, count in Counter(text.split()).items()]
        self.tokens = [UNKNOWN, *sorted({symbol for symbols, _ in words for symbol in symbols})]
        self.merges = []
        for left, right, token, _ in oracle.merges(words):
            if len(self.tokens) == size:
                break
            self.merges.append((left, right))
            self.tokens.append(token)

    def read(self, text):
        pieces = []
        for word in text.split():
            symbols = oracle.spell(word, end=END)
            for pair in self.merges:
                symbols = oracle.replace(symbols, pair, "".join(pair))
            pieces += [symbol if symbol in self.tokens else UNKNOWN for symbol in symbols]
        return pieces


def move_counts(old, new):
    copied = [token for token in new.tokens[1:] if token in old.tokens]
    reread = {token: old.read(token.removesuffix(END)) for token in new.tokens if token not in old.tokens}
    inner = [pieces for token, pieces in reread.items() if not token.endswith(END)]
    return {
        "copied": len(copied),
        "copied_longer": sum(len(token.removesuffix(END)) > 1 for token in copied),
        "reread": len(reread),
        "rows_per_reread": round(sum(map(len, reread.values())) / max(len(reread), 1), 2),
        "never_ended_a_word": len(inner),
        "false_marker": sum(pieces[-1].endswith(END) for pieces in inner),
        "reaches_unknown": sum(UNKNOWN in pieces for pieces in reread.values()),
        "only_unknown": sum(set(pieces) == {UNKNOWN} for pieces in reread.values()),
    }
