"""The default method with one step taken out, by patching in a function that does nothing."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from sfumato.default.profiles import DOCUMENTS, TABLE
from sfumato.transforms.preprocessing import fit_scaling, identity_scaling

_PIPELINE = "sfumato.default.pipeline."
_SAMPLE = "sfumato.default.sample."
_PROFILES = "sfumato.default.profiles."
_RECODED = "sfumato.default.preprocessing.Recoded."
_MIXTURE = "sfumato.default.mixture.choice."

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
    "second start for the whitening": (_PIPELINE + "_MIN_LOG_VOLUME_GAIN", np.inf),
    "smoothing": (_PROFILES + "DOCUMENTS", replace(DOCUMENTS, smoothing_steps=0)),
    "norm clipping": (_PROFILES + "TABLE", replace(TABLE, radius=lambda points: None)),
    "allele coding": (_RECODED + "with_alleles", lambda table, columns: table),
    "detection of category codes": (_RECODED + "with_codes_as_levels", lambda table, *_: table),
    "unit length for documents": (_PROFILES + "DOCUMENTS", replace(DOCUMENTS, radius=TABLE.radius)),
    "rare groups": (_MIXTURE + "add_rare_groups", lambda *_: None),
    "linear discriminants": (_MIXTURE + "fit_discriminants", lambda *_: None),
    "latent classes": (_MIXTURE + "fit_latent_classes", lambda *_: None),
    "full covariances": (_MIXTURE + "gaussian.full_covariance_family", lambda *_: None),
    "temperature scaling": (_MIXTURE + "calibrate_temperature", lambda mixture, *_: mixture),
    "refinement of the axes": (
        _PIPELINE + "refine_axes",
        lambda transforms, projection, *_: projection,
    ),
}


def without(step: str) -> Any:
    """A context, or a decorator, within which the step does nothing."""
    return patch(*STEPS[step])
