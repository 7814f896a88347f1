"""How long a rank sleeps between two looks for messages. Each look takes a little of a core."""

BUSY_NAP_S = 5e-3  # while its pool has jobs; it wakes at once when they are done
SHORTEST_NAP_S = 5e-4
LONGEST_NAP_S = 5e-3
SHARE_OF_THE_WAIT = 0.01


def nap_after(waited_s: float) -> float:
    """For a rank with nothing to do: oversleeping adds little to a wait of any length."""
    return min(max(SHARE_OF_THE_WAIT * waited_s, SHORTEST_NAP_S), LONGEST_NAP_S)
