"""The clusters' colours, the same in the report and in `sfumato.plot`."""

import numpy as np

from sfumato.arrays import Array

# Neighbours differ in lightness as well as hue, and a number always stands beside a colour.
_PALETTE = (
    "#2769b0", "#d9730d", "#1f8f6b", "#b8397f", "#7657c4", "#9c7a00",
    "#1591ad", "#c5392f", "#5c8a1d", "#845339", "#46528c", "#cf6a8c",
)  # fmt: skip
UNDECIDED = "#c4c7cc"  # a row that is evenly split between clusters


def colour_of(cluster: int) -> str:
    return _PALETTE[cluster % len(_PALETTE)]


def shades(membership: Array) -> list[str]:
    """Each row's colour: its cluster's, and greyer the closer its two top memberships are."""
    ranked = np.sort(np.hstack([np.zeros((len(membership), 1)), membership]), axis=1)
    # Nine steps of grey, so that the rows of a map share few colours.
    margin = np.round(8 * (ranked[:, -1:] - ranked[:, -2:-1])) / 8
    pure = np.array(list(map(_channels, _PALETTE)))[membership.argmax(axis=1) % len(_PALETTE)]
    mixed = np.round(margin * pure + (1 - margin) * _channels(UNDECIDED)).astype(np.uint8)
    return [f"#{row.tobytes().hex()}" for row in mixed]


def _channels(colour: str) -> Array:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
