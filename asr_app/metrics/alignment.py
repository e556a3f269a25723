"""Which words an edit distance paired, for showing to people."""

from collections.abc import Sequence


def align(hypothesis: Sequence[str], reference: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Pairs of a reference word and a hypothesis word, with None for a gap. Ties fall as in `edit_distance`."""
    costs = list(range(len(hypothesis) + 1))
    moves = [b"i" * len(costs)]
    for row, wanted in enumerate(reference, 1):
        above, costs, steps = costs, [row], bytearray(b"d")
        for column, found in enumerate(hypothesis):
            gap, move = (above[column + 1] + 1, b"d") if above[column + 1] < costs[-1] else (costs[-1] + 1, b"i")
            paired = above[column] + (found != wanted)
            costs.append(min(paired, gap))
            steps += b"p" if paired < gap else move
        moves.append(bytes(steps))
    pairs: list[tuple[str | None, str | None]] = []
    row, column = len(reference), len(hypothesis)
    while row or column:
        move = moves[row][column : column + 1]
        row, column = row - (move != b"i"), column - (move != b"d")
        pairs.append((None if move == b"i" else reference[row], None if move == b"d" else hypothesis[column]))
    return pairs[::-1]
