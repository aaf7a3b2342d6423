"""Changes a text by its tokens and brackets, which mostly keeps it readable, or changes raw bytes."""

import re
from collections import defaultdict

TOKEN = re.compile(r"0[xfd][0-9A-Fa-f_]+|\d[\d_]*(?:\.\d+)?(?:e-?\d+)?|[%.$]?[A-Za-z_]\w*|[<>=!~]=|\*\*|\.\.|\s+|.")
NUMBERS = [
    "0", "0", "1", "2", "3", "4", "7", "8", "16", "31", "32", "33", "64", "255", "256", "1024", "-1", "-4", "65536",
    "2147483647", "2147483648", "4294967296", "-2147483649", "18446744073709551615", "18446744073709551616", "0x", "1_",
    "0.0", "-0.0", "0.5", "1e39", "1e-400", "1e400", "9" * 190, "9" * 390, "9" * 5000, "\u0663", "\u00b2",
]  # fmt: skip
ODD = [
    "\0", "\t", "\r", "\n", "\f", "\x1b", "\x85", "\u2028", "\ufeff", "\u00e9", "\u0130", "\U0001f600", "\\", "\\u0000",
    '"', "'", '""', "()", "[]", "{}", "_", "@", "#", "?", ".", ",", ";", ":", "-", "!", "|", "a" * 300,
]  # fmt: skip
CLOSERS = {"(": ")", "[": "]", "{": "}"}


def _kind(token):
    return "0" if token[0].isdigit() else token[0] if token[0] in "%." else "a" if token[0].isalpha() else "+"


def _group(tokens, start):
    """The end of the token at `start`, or of the brackets that it opens."""
    depth = 0
    for end in range(start, len(tokens)):
        depth += (tokens[end] in CLOSERS) - (tokens[end] in ")]}")
        if depth <= 0:
            return end + 1
    return len(tokens)


class Mutator:
    """Learns from the seeds which tokens stand after which, and which groups there are."""

    def __init__(self, texts, words=()):
        self.alike, self.after, self.groups = defaultdict(list), defaultdict(list), defaultdict(list)
        for word in words:
            self.alike[_kind(word)].append(word)
        for tokens in map(TOKEN.findall, texts):
            before = ""
            for at, token in enumerate(tokens):
                if not token.isspace() and token not in ")]}":
                    piece = "".join(tokens[at : _group(tokens, at)])
                    self.after[before].append(piece)
                    (self.groups[token] if token in CLOSERS else self.alike[_kind(token)]).append(piece)
                before = before if token.isspace() else token
        self.pieces = [piece for pool in (*self.alike.values(), *self.groups.values()) for piece in pool]

    def __call__(self, text, rng):
        tokens = TOKEN.findall(text)
        for _ in range(rng.choice((1, 1, 1, 1, 2, 3))):
            if places := [at for at, token in enumerate(tokens) if not token.isspace() and token not in ")]}"]:
                self._change(tokens, places, rng)
        return "".join(tokens)

    def _change(self, tokens, places, rng):
        at, roll = rng.choice(places), rng.random()
        numbers = [place for place in places if tokens[place][0].isdigit()]
        if roll < 0.2 and numbers:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
            return
        token, end = tokens[at], _group(tokens, at)
        before = next((t for t in reversed(tokens[:at]) if not t.isspace()), "")
        own = "".join(tokens[at:end])
        if roll < 0.5:
            new = rng.choice(self.after.get(before) or self.pieces)
        elif roll < 0.68:
            new = rng.choice(self.groups.get(token) or self.alike.get(_kind(token)) or self.pieces)
        elif roll < 0.76:
            other = rng.choice(places)
            new = "".join(tokens[other : _group(tokens, other)])
        elif roll < 0.92:
            piece, opener, times = rng.choice(self.pieces), rng.choice("([{"), rng.choice((1, 1, 1, 2, 40, 400))
            new = rng.choice((
                "", "", piece, f"{own} {own}", f"{own}, {own}", f"{own} {piece}", f"{own}{piece}", own.swapcase(),
                opener * times + own + CLOSERS[opener] * times, rng.choice(NUMBERS),
            ))  # fmt: skip
        else:
            new = rng.choice((rng.choice(ODD), rng.choice(ODD) + own, own + rng.choice(ODD), own[:-1], own[1:]))
        tokens[at:end] = TOKEN.findall(new)


def damage(data, rng):
    """Flips a bit, overwrites a field, or cuts or repeats a stretch."""
    at, width = rng.randrange(len(data)), rng.choice((1, 2, 4, 8))
    match rng.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[max(at + rng.randint(-16, 16), 0) :]
        case 2 | 3 | 4:
            value = rng.choice((0, 1, 2, 3, rng.randrange(256), len(data), -1, 1 << 8 * width - 1)) % (1 << 8 * width)
            at -= at % width
            return data[:at] + value.to_bytes(width, "little") + data[at + width :]
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
