"""The default method with one step taken out, by putting an idle function in its place."""

from typing import Any
from unittest.mock import patch

import numpy as np

from sfumato.transforms.conditioning import as_given

_SAMPLE, _RECIPE = "sfumato.auto.sample.", "sfumato.auto.recipe."

STEPS: dict[str, tuple[str, Any]] = {
    "conditioning of columns": (_SAMPLE + "conditioned", as_given),
    "shrinking of lone columns": (_SAMPLE + "Sample.shared_axes", lambda sample, axes, rows: axes),
    "column weights": (
        _SAMPLE + "Sample.relieff_weights",
        lambda sample, *_: np.ones(sample.space.features.n_columns),
    ),
    "whitening": (_RECIPE + "whitened", lambda sample, recipe, axes, request: axes),
    "second start for the whitening": (_RECIPE + "_CLEARLY_TIGHTER", np.inf),
    "smoothing": (_RECIPE + "_SPARSE_SMOOTHING", 0),
    "drawing in of far rows": (_SAMPLE + "usual_radius", lambda points: None),
    "softening": (_RECIPE + "softened", lambda rows, family: family),
    "refining on all rows": (_RECIPE + "refined", lambda transforms, *_: transforms),
}


def without(step: str) -> Any:
    """A context, or a decorator, within which the step does nothing."""
    return patch(*STEPS[step])
