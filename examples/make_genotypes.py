"""Write the synthetic example genotypes: three populations, and people who mix two of them.

Run `python examples/make_genotypes.py` to make the files again. It needs bed-reader.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

N_EACH, N_VARIANTS = 25, 1500

rng = np.random.default_rng(0)
populations = np.repeat(["North", "South", "East", "Coast"], N_EACH)
northern = rng.beta(6, 3, N_EACH)
coast = np.column_stack([northern, 1 - northern, np.zeros(N_EACH)])
ancestry = np.vstack([np.repeat(np.eye(3), N_EACH, axis=0), coast])
ancestral = rng.uniform(0.1, 0.9, N_VARIANTS)
frequencies = rng.beta(4 * ancestral, 4 * (1 - ancestral), (3, N_VARIANTS))  # Fst is 0.2
people = [f"P{number:03}" for number in range(1, len(populations) + 1)]

folder = Path(__file__).parent
to_bed(
    folder / "genotypes.bed",
    rng.binomial(2, (ancestry @ frequencies).clip(0, 1)).astype(np.int8),
    properties={
        "fid": people,
        "iid": people,
        "chromosome": ["1"] * N_VARIANTS,
        "bp_position": np.arange(1, N_VARIANTS + 1),
        "allele_1": ["A"] * N_VARIANTS,
        "allele_2": ["G"] * N_VARIANTS,
    },
)
labels = pd.DataFrame({"IID": people, "population": populations})
labels.to_csv(folder / "populations.csv", index=False)
