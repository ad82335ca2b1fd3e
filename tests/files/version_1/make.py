"""Write the model files of format version 1 that every later release must load.

Run `python tests/files/version_1/make.py` only until version 1 is released. After that these
files stay as they are, and a new version gets a folder of its own.
"""

from pathlib import Path

import numpy as np

import sfumato
from sfumato.datasets import make_survey

folder = Path(__file__).parent
make_survey(120, random_state=3)[0].to_csv(folder / "synthetic_rows.csv", index=False)
table = sfumato.read_table(folder / "synthetic_rows.csv")
settings = {"n_clusters": 3, "ignore": ["Respondent ID"], "random_state": 0}
models = {
    "weighted": sfumato.WeightedKernelFCM(**settings),
    "kernel": sfumato.KernelFCM(rank=8, **settings),
    "pfcm": sfumato.PFCM(**settings),
}
for name, model in models.items():
    sfumato.save(model.fit(table), folder / f"{name}.npz")
    np.savetxt(folder / f"{name}.txt", model.predict_proba(table[:20]), fmt="%.6f")
