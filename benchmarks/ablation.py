"""The default method with one step taken out, by patching in a function that does nothing."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from sfumato.default.mixture.choice import CANDIDATES
from sfumato.default.mixture.discriminants import tied_covariance
from sfumato.default.mixture.gaussian import full_covariances
from sfumato.default.mixture.latent_classes import latent_classes
from sfumato.default.profiles import DOCUMENTS, TABLE
from sfumato.transforms.preprocessing import fit_scaling, identity_scaling

_PIPELINE = "sfumato.default.pipeline."
_SAMPLE = "sfumato.default.sample."
_PROFILES = "sfumato.default.profiles."
_RECODED = "sfumato.default.preprocessing.Recoded."


def _without_candidate(candidate: Any) -> tuple[str, Any]:
    others = tuple(other for other in CANDIDATES if other is not candidate)
    return "sfumato.default.mixture.choice.CANDIDATES", others


# By step: the target to patch, and its replacement.
STEPS: dict[str, tuple[str, Any]] = {
    "column scaling": (_SAMPLE + fit_scaling.__name__, identity_scaling),
    "shrinking of unique variance": (
        _PROFILES + "TABLE",
        replace(TABLE, shrink_unique_variance=False),
    ),
    "column weights": (
        _PIPELINE + "relieff_weights",
        lambda sample, *_: np.ones(sample.space.features.n_columns),
    ),
    "whitening": (_PROFILES + "TABLE", replace(TABLE, whiten=False)),
    "second start for the whitening": ("sfumato.default.embedding._MIN_LOG_VOLUME_GAIN", np.inf),
    "smoothing": (_PROFILES + "DOCUMENTS", replace(DOCUMENTS, smoothing_steps=0)),
    "norm clipping": (_PROFILES + "TABLE", replace(TABLE, radius=lambda points: None)),
    "allele coding": (_RECODED + "with_alleles", lambda table, columns: table),
    "detection of category codes": (_RECODED + "with_codes_as_levels", lambda table, *_: table),
    "unit length for documents": (_PROFILES + "DOCUMENTS", replace(DOCUMENTS, radius=TABLE.radius)),
    "rare groups": (_PIPELINE + "add_rare_groups", lambda *_: None),
    "linear discriminants": _without_candidate(tied_covariance),
    "latent classes": _without_candidate(latent_classes),
    "full covariances": _without_candidate(full_covariances),
    "temperature scaling": (_PIPELINE + "refit_agreement", lambda *_: 1.0),
    "further starts for the mixture": (_PIPELINE + "with_more_starts", lambda start, _: start),
    "refinement of the axes": (
        _PIPELINE + "refine_axes",
        lambda sample, projection, *_: projection,
    ),
}


def without(step: str) -> Any:
    """A context, or a decorator, within which the step does nothing."""
    return patch(*STEPS[step])
