"""The timed pieces of work, ours and the peers'. Each returns seconds, and perhaps an ARI."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

import sfumato
from benchmarks.speed.measure import scored, timed
from benchmarks.speed.tables import Shape, head

DEFAULT = "WeightedKernelFCM"


def _estimator(shape: Shape, name: str = DEFAULT, **parameters: Any) -> Any:
    settings = {"n_clusters": shape.n_clusters, "random_state": 0, **shape.options, **parameters}
    if name == "LatentClass":  # it takes counts as they are
        settings.pop("scale", None)
    return getattr(sfumato, name)(**settings)


def _k_means(shape: Shape, n_init: int) -> Any:
    return make_pipeline(shape.encoder(), KMeans(shape.n_clusters, n_init=n_init, random_state=0))


def fit(shape: Shape, name: str = DEFAULT, parameters: dict | None = None) -> tuple[float, float]:
    model = _estimator(shape, name, **(parameters or {}))
    model.fit(shape.small().make()[0])
    table, labels = shape.make()
    return scored(lambda: model.fit_predict(table), labels)


def fit_k_means(shape: Shape, n_init: int) -> tuple[float, float]:
    table, labels = shape.make()
    table = shape.for_peers(table)
    return scored(lambda: _k_means(shape, n_init).fit_predict(table), labels)


def fit_faiss(shape: Shape) -> tuple[float, float]:
    """Ten starts on its own sample, then every row's nearest centre. NumPy makes the one-hot."""
    import faiss

    table, labels = shape.make()

    def run() -> np.ndarray:
        points = _vectors_of(table, shape)
        model = faiss.Kmeans(points.shape[1], shape.n_clusters, nredo=10, seed=0)
        model.train(points)
        return model.assign(points)[1]

    return scored(run, labels)


def fit_superkmeans(shape: Shape) -> tuple[float, float]:
    from superkmeans import SuperKMeans

    table, labels = shape.make()

    def run() -> np.ndarray:
        model = SuperKMeans(shape.n_clusters, shape.n_columns)
        return model.assign(table, model.train(table))

    return scored(run, labels)


def fit_k_modes(shape: Shape) -> tuple[float, float]:
    """One start, where ours takes ten."""
    from kmodes.kmodes import KModes

    table, labels = shape.make()
    return scored(
        lambda: KModes(shape.n_clusters, n_init=1, random_state=0).fit_predict(table), labels
    )


def fit_iris() -> float:
    iris = load_iris().data
    sfumato.WeightedKernelFCM(random_state=0).fit(iris)
    return timed(lambda: sfumato.WeightedKernelFCM(random_state=0).fit(iris))[0]


def _labelled(path: Path) -> tuple[Any, np.ndarray]:
    table = sfumato.read_table(path)
    return table.drop(columns="label"), table["label"].factorize()[0]


def fit_file(path: Path) -> tuple[float, float]:
    table, labels = _labelled(path)
    model = sfumato.WeightedKernelFCM(labels.max() + 1, random_state=0).fit(table)
    return scored(lambda: model.fit_predict(table), labels)


def fit_file_stepmix(path: Path) -> tuple[float, float]:
    from stepmix.stepmix import StepMix

    table, labels = _labelled(path)
    codes = table.apply(lambda column: column.factorize()[0])
    measurement = "categorical_nan" if (codes < 0).any(axis=None) else "categorical"
    codes = codes.where(codes >= 0).to_numpy()
    model = StepMix(
        int(labels.max()) + 1, measurement=measurement, n_init=5, random_state=0, progress_bar=0
    )
    return scored(lambda: model.fit(codes).predict(codes), labels)


def iteration(shape: Shape, m: float, n_jobs: int | None = None) -> float:
    """The median time between two iterations over all rows, as the progress callback sees them."""
    table, stamps = shape.make()[0], []
    _estimator(
        shape, "FCM", m=m, init=head(table, shape.n_clusters), max_iter=40, tol=0, n_jobs=n_jobs,
        verbose=lambda *_: stamps.append(time.perf_counter()),
    ).fit(table)  # fmt: skip
    return float(np.median(np.diff(stamps)))


def _vectors(shape: Shape) -> np.ndarray:
    return _vectors_of(shape.make()[0], shape)


def _vectors_of(table: np.ndarray, shape: Shape) -> np.ndarray:
    if shape.kind != "levels":
        return table
    return np.eye(shape.n_levels, dtype=np.float32).take(table, axis=0).reshape(len(table), -1)


def _per_iteration(run: Callable[[int], int], many: int) -> float:
    """The extra time of a longer run, over its extra iterations: set-up is not counted."""
    run(1)
    (short, n_short), (long, n_long) = timed(lambda: run(1)), timed(lambda: run(many))
    return (long - short) / (n_long - n_short)


def iteration_k_means(shape: Shape) -> float:
    points = _vectors(shape)
    model = KMeans(shape.n_clusters, init=points[: shape.n_clusters], n_init=1, tol=0, copy_x=False)
    return _per_iteration(lambda most: model.set_params(max_iter=most).fit(points).n_iter_, 30)


def iteration_skfuzzy(shape: Shape) -> float:
    from skfuzzy import cmeans

    points = _vectors(shape).astype(np.float64, copy=False)  # or it converts in each iteration
    return _per_iteration(lambda most: cmeans(points.T, shape.n_clusters, 2, 0, most, seed=0)[5], 6)


def one_read(shape: Shape) -> float:
    """One thread reads every byte of the input once."""
    table = shape.make()[0]
    arrays = (table.data, table.indices) if shape.kind == "counts" else (table,)
    return timed(lambda: [array.view(np.uint8).max() for array in arrays])[0]


def relieff(shape: Shape) -> float:
    table, labels = shape.make()
    sfumato.ReliefF(**shape.options).fit(table[:200], labels[:200])
    return timed(lambda: sfumato.ReliefF(**shape.options).fit(table, labels))[0]


def relieff_fast_select(shape: Shape) -> float:
    from fast_select import ReliefF

    table, labels = shape.make()
    model = ReliefF(n_neighbors=10, backend="cpu").fit(table[:200], labels[:200])
    return timed(lambda: model.fit(table, labels))[0]


def predict(shape: Shape, n_rows: int | None = None, peer: bool = False) -> float:
    """Label `n_rows` of the table, all by default, with a model fitted on its first rows."""
    table = shape.for_peers(shape.make()[0]) if peer else shape.make()[0]
    model = (_k_means(shape, 1) if peer else _estimator(shape)).fit(head(table, 20_000))
    rows = table if n_rows is None else head(table, n_rows)
    model.predict(head(rows, 1000))
    return timed(lambda: model.predict(rows))[0]


def explain(shape: Shape, as_report: bool) -> float:
    from sfumato.report import examine, render_html

    def run(model: Any, table: Any) -> Any:
        return render_html(examine(model, table)) if as_report else sfumato.describe(model, table)

    small = shape.small().make()[0]
    run(_estimator(shape).fit(small), small)
    table = shape.make()[0]
    model = _estimator(shape).fit(table)
    return timed(lambda: run(model, table))[0]


def five_solutions(shape: Shape | int, together: bool) -> float:
    """3 to 7 clusters with their stability. A number stands for a survey of so many rows."""
    is_survey = isinstance(shape, int)

    def run(table: Any) -> Any:
        if together:
            return sfumato.compare(table, range(3, 8))
        models = (sfumato.WeightedKernelFCM(k, random_state=0).fit(table) for k in range(3, 8))
        return [sfumato.stability(model, table) for model in models]

    table = sfumato.datasets.make_survey(shape)[0] if is_survey else shape.make()[0]
    sfumato.compare(head(table, 300), [3, 5])  # loads the kernels
    return timed(lambda: run(table))[0]


def command_line(shape: Shape) -> float:
    """`sfumato fit` as a whole process."""
    with tempfile.TemporaryDirectory() as folder:
        shape.make()[0].to_csv(f"{folder}/table.csv", index=False)
        command = [sys.executable, "-m", "sfumato", "fit", "table.csv", "-k", str(shape.n_clusters)]

        def run() -> None:
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        run()
        return timed(run)[0]
