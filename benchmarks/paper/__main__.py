"""Test the paper's claims: python -m benchmarks.paper [PART ...] [--images DIR]"""

import argparse
import textwrap
import warnings
from pathlib import Path

from benchmarks.paper import cost, genetic, iris, noise, shapes
from benchmarks.paper.findings import save
from sfumato import CollapseWarning

PARTS = {
    "iris": iris.headline,
    "width": iris.width_sweep,
    "ablation": iris.ablation,
    "optima": genetic.local_optima,
    "step": genetic.kernel_step,
    "outliers": noise.outliers,
    "parameters": noise.parameters,
    "closeness": noise.closeness,
    "responders": noise.responders,
    "shapes": shapes.rings_and_moons,
    "cost": cost.against_njw,
    "spectral": cost.against_scikit_learn,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--images", type=Path, default=Path("out/paper"), help="plot folder")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]!r}; choose from {', '.join(PARTS)}")
    warnings.simplefilter("ignore", CollapseWarning)  # the sweeps go past it on purpose
    for name in arguments.parts or PARTS:
        finding = PARTS[name]()
        path = arguments.images / f"paper-{name}.png"
        save(finding.figure, path)
        print(f"\n== {name} ==\n{textwrap.fill(finding.setting, 100)}\n")
        print(finding.table.to_string(na_rep="-"), end="\n\n")
        for claim, verdict in finding.verdicts.items():
            print(f"{verdict.upper()}: {claim}")
        print(f"Plot: {path}", flush=True)


if __name__ == "__main__":
    main()
