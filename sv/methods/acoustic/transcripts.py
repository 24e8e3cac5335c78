"""From words to a graph of triphone states, with every pronunciation and optional silence between words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from sv.errors import UserError
from sv.methods.acoustic.viterbi import Graph

STATES = 3  # in each phone, left to right
SILENCE, UNKNOWN = 0, 1  # phones; the second stands for noises and for words that the lexicon lacks
MAX_PHONES = 256


class Transcript(NamedTuple):
    graph: Graph
    triphones: np.ndarray  # (states,): flat indices into (left, phone, right, state)
    words: np.ndarray  # (states,): places in the transcript, or -1 for silence
    plain: np.ndarray  # monophone states of the first pronunciations, for the flat start


class Lexicon:
    """Words are matched whatever their case."""

    def __init__(self, pronunciations: Mapping[str, Sequence[Sequence[str]]]) -> None:
        spelled = {phone for variants in pronunciations.values() for variant in variants for phone in variant}
        self.phones = ["<sil>", "<unk>", *sorted(spelled)]
        if len(self.phones) > MAX_PHONES:
            raise UserError(f"the lexicon has {len(spelled)} phones, and the limit is {MAX_PHONES - 2}")
        numbers = {phone: number for number, phone in enumerate(self.phones)}
        self.words: dict[str, list[list[int]]] = defaultdict(list)
        for word, variants in pronunciations.items():
            self.words[word.casefold()] += [[numbers[phone] for phone in variant] for variant in variants]
        self.shape = (*[len(self.phones)] * 3, STATES)

    def __contains__(self, word: str) -> bool:
        return word.casefold() in self.words

    def compile(self, words: Sequence[str]) -> Transcript:
        variants = [self.words.get(word.casefold(), [[UNKNOWN]]) for word in words]
        phones, places, before, last = _phone_lattice(variants)
        after: list[list[int]] = [[] for _ in phones]
        for node, sources in enumerate(before):
            for source in sources:
                if source >= 0:
                    after[source].append(node)

        def contexts(node: int, neighbours: list[int]) -> list[int]:
            """The edges of the utterance count as silence, and silence itself has no context."""
            found = {phones[other] if other >= 0 else SILENCE for other in neighbours}
            return [SILENCE] if phones[node] == SILENCE else sorted(found)

        # One copy of a phone for each pair of contexts.
        copies = [
            (node, left, right)
            for node in range(len(phones))
            for left, right in product(contexts(node, before[node]), contexts(node, after[node]))
        ]
        copies_of = defaultdict(list)
        for number, (node, left, _) in enumerate(copies):
            copies_of[node].append((number, left))
        arcs = [(n * STATES + s, n * STATES + s + 1) for n in range(len(copies)) for s in range(STATES - 1)]
        initial, final = np.zeros((2, len(copies), STATES), bool)
        for number, (node, left, right) in enumerate(copies):
            initial[number, 0] = -1 in before[node] and left == SILENCE
            final[number, -1] = node in last and right == SILENCE
            arcs += [
                (number * STATES + STATES - 1, copy * STATES)
                for following in after[node]
                if phones[node] == SILENCE or phones[following] == right
                for copy, its_left in copies_of[following]
                if phones[following] == SILENCE or its_left == phones[node]
            ]
        nodes, lefts, rights = np.array(copies).T
        plain = np.array([phone for pronunciations in variants for phone in pronunciations[0]], int)
        return Transcript(
            Graph(np.array(arcs, np.int32), initial.reshape(-1), final.reshape(-1)),
            self._states(lefts, np.array(phones)[nodes], rights),
            np.array(places)[nodes].repeat(STATES),
            self._states(0 * plain, plain, 0 * plain),
        )

    def _states(self, left: np.ndarray, phone: np.ndarray, right: np.ndarray) -> np.ndarray:
        firsts = np.ravel_multi_index((left, phone, right, 0 * phone), self.shape)
        return (firsts[:, None] + np.arange(STATES)).reshape(-1).astype(np.int32)


def _phone_lattice(variants: Sequence[list[list[int]]]) -> tuple[list[int], list[int], list[list[int]], list[int]]:
    """Each node's phone, word and predecessors (-1 is the start), and the nodes that may come last."""
    phones: list[int] = []
    places: list[int] = []
    before: list[list[int]] = []

    def add(sequence: Sequence[int], place: int, sources: list[int]) -> int:
        for phone in sequence:
            phones.append(phone)
            places.append(place)
            before.append(sources)
            sources = [len(phones) - 1]
        return len(phones) - 1

    ends = [-1, add([SILENCE], -1, [-1])]
    for place, pronunciations in enumerate(variants):
        ends = [add(pronunciation, place, ends) for pronunciation in pronunciations]
        ends = [*ends, add([SILENCE], -1, ends)]
    return phones, places, before, ends
