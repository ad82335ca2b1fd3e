"""A synthetic health survey with known latent classes."""

import numpy as np
import pandas as pd

_SYMPTOMS = "low mood", "no interest", "tiredness", "poor sleep", "worry", "panic", "restlessness"
# The probability of each symptom in the classes with few, with anxious and with depressive ones.
_PROBABILITIES = (
    (0.10, 0.05, 0.25, 0.20, 0.15, 0.05, 0.10),
    (0.25, 0.15, 0.45, 0.70, 0.90, 0.65, 0.75),
    (0.90, 0.85, 0.85, 0.70, 0.45, 0.15, 0.25),
)


def make_symptoms(n_rows: int = 1000, random_state: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Seven yes/no symptoms of people in three latent classes, with their age and sick days.

    The classes hold about 50%, 30% and 20% of the rows. The second is younger than the others.
    Their mean numbers of sick days are 3, 6 and 10.

    Parameters
    ----------
    n_rows : int, default=1000
        People.
    random_state : int, default=0
        The seed.

    Returns
    -------
    table : DataFrame of shape (n_rows, 9)
    classes : ndarray of shape (n_rows,)

    Examples
    --------
    >>> import sfumato
    >>> sfumato.datasets.make_symptoms()[0].shape
    (1000, 9)
    """
    rng = np.random.default_rng(random_state)
    age = rng.integers(18, 75, n_rows)
    logits = np.log([0.5, 0.3, 0.2]) + np.outer(age - 46, [0, -0.03, 0])
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    has_symptom = rng.random((n_rows, len(_SYMPTOMS))) < np.array(_PROBABILITIES)[classes]
    names = [f"Symptom: {symptom}" for symptom in _SYMPTOMS]
    table = pd.DataFrame(np.where(has_symptom, "Yes", "No"), columns=names)
    table["Age"], table["Sick days"] = age, rng.poisson(np.array([3, 6, 10])[classes])
    return table, classes
