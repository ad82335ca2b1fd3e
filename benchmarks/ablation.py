"""The default method with one step taken out, by putting an idle function in its place."""

from typing import Any
from unittest.mock import patch

import numpy as np

from sfumato.transforms.preprocessing import as_given
from sfumato.transforms.projection import clipping_radius

_SAMPLE, _RECIPE = "sfumato.default.sample.", "sfumato.default.pipeline."
_PROBABILITY, _RECODED = "sfumato.default.mixture.choice.", "sfumato.default.preprocessing.Recoded."

STEPS: dict[str, tuple[str, Any]] = {
    "conditioning of columns": (_SAMPLE + "conditioned", as_given),
    "shrinking of lone columns": (_SAMPLE + "Sample.shared_axes", lambda sample, axes, rows: axes),
    "column weights": (
        _RECIPE + "relieff_weights",
        lambda sample, *_: np.ones(sample.space.features.n_columns),
    ),
    "whitening": (_RECIPE + "whitened", lambda sample, recipe, axes, request: (axes, None)),
    "second start for the whitening": (_RECIPE + "_CLEARLY_TIGHTER", np.inf),
    "smoothing": (_RECIPE + "_SPARSE_SMOOTHING", 0),
    "drawing in of far rows": (_SAMPLE + "clipping_radius", lambda points: None),
    "alleles": (_RECODED + "with_alleles", lambda table, columns: table),
    "numbers as names": (_RECODED + "with_names_as_levels", lambda table, *_: table),
    "unit length for documents": (_SAMPLE + "document_radius", clipping_radius),
    "rare groups": (_PROBABILITY + "with_rare_groups", lambda *_: None),
    "discriminants": (_PROBABILITY + "along_discriminants", lambda *_: None),
    "latent classes": (_PROBABILITY + "latent_classes", lambda *_: None),
    "shapes": (_PROBABILITY + "gaussian.shaped_family", lambda *_: None),
    "temperature": (_PROBABILITY + "tempered", lambda family, *_: family),
    "refining on all rows": (_RECIPE + "refined", lambda before, projection, *_: projection),
}


def without(step: str) -> Any:
    """A context, or a decorator, within which the step does nothing."""
    return patch(*STEPS[step])
