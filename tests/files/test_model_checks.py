"""A file with a valid digest, whose parts do not fit together, is refused by the part at fault.

Each case changes one key of docs/model-file.md. Its message shows that the part's own check saw the
fault, and that no compiled kernel had to trip over it.
"""

import copy
import io
from functools import cache, reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import sfumato
from sfumato.persistence.json_values import JsonEncoder, decode
from sfumato.persistence.model_file import read_members, write_members, write_model

RNG, GROUP = np.random.default_rng(0), np.arange(60) % 2
POINTS = RNG.normal(size=(60, 3)) + 8 * GROUP[:, None]


def levels(*labels):
    return np.array(labels)[GROUP + RNG.integers(len(labels) - 1, size=60)]


TABLE = pd.DataFrame({
    "size": POINTS[:, 0],
    "stars": levels(1, 2, 3),
    "tree": levels("ash", "elm", "oak"),
    "home": levels("flat", "house", "boat"),
})  # fmt: skip
GENOTYPES = pd.DataFrame({f"locus {n}": levels("1/1", "1/2", "2/3", "3/3") for n in range(3)})
TEXTS = [" ".join(levels("comet", "orbit", "flour", "oven")[n % 2 : 12 : 2]) for n in range(60)]


def fit(name, table, **parameters):
    return getattr(sfumato, name)(2, n_init=1, random_state=0, **parameters).fit(table)


def survey():
    """Read from a file, with a column of lists, a described column and one that is left out."""
    table = TABLE.assign(travel=levels("bus;tram", "bus", "car", "car;bike"), wave="first")
    read = sfumato.read_table(io.BytesIO(table.to_csv(index=False).encode()))
    return sfumato.name_clusters(fit("FCM", read, basis=["size", "tree", "travel*"]), ["A", "B"])


MODELS = {
    "survey": survey,
    "centred": lambda: fit("FCM", POINTS, center_rows="all"),
    "documents": lambda: fit("FCM", TEXTS),
    "possibilistic": lambda: fit("PFCM", POINTS),
    "intuitionistic": lambda: fit("IntuitionisticFCM", POINTS),
    "gaussian": lambda: fit("IKFCM", POINTS),
    "shaped": lambda: fit("GustafsonKessel", POINTS),
    "classes": lambda: fit("LatentClass", TABLE),
    "admixed": lambda: fit("Admixture", GENOTYPES),
    "round": lambda: sfumato.WeightedKernelFCM(2, random_state=0).fit(POINTS),
    "kernel": lambda: fit("KernelFCM", TABLE[["tree", "home"]], rank=3),
    "sparse kernel": lambda: fit("KernelFCM", sparse.csr_array(POINTS.clip(0)), rank=3),
    "precomputed": lambda: fit("KernelFCM", POINTS @ POINTS.T, kernel="precomputed", rank=3),
    "spectral": lambda: fit("NJWSpectral", POINTS, n_neighbors=8),
    "selector": lambda: sfumato.ReliefF(2).fit(POINTS, GROUP),
    "short": lambda: sfumato.shorten(fit("FCM", TABLE), TABLE, 2, candidates=["stars", "tree"]),
}


def by_hand():
    """The parts that only particular data calls for, put in the place of simpler ones."""
    content = content_of("round")
    projection, family = content["transforms"][-1], content["family"]
    identity = np.eye(len(projection["axes"]))
    content["transforms"] = [
        {"kind": "logarithm", "curvature": np.zeros(3)},
        projection | {"kind": "discriminants", "covariance": np.eye(3)},
    ]
    covariances = family["variances"][:, None, None] * identity
    family |= {"kind": "shaped normal", "gap_covariance": identity, "covariances": covariances}
    for key in "variances", "effective_axes", "gap_variance":
        del family[key]
    return content


def content_in(model):
    write_model(model, file := io.BytesIO())
    return decode(*read_members(io.BytesIO(file.getvalue()), "model.npz"))


@cache
def _saved(name):
    return content_in(MODELS[name]())


def content_of(name):
    return by_hand() if name == "by hand" else copy.deepcopy(_saved(name))


def assert_same_content(content, expected):
    """Without the attributes that are tables, which NumPy cannot compare."""
    np.testing.assert_equal(
        *(each | {"attributes": plain_attributes(each)} for each in (content, expected))
    )


def plain_attributes(content):
    attributes = content.get("attributes", {})
    return {k: v for k, v in attributes.items() if not isinstance(v, pd.Series | pd.DataFrame)}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("checks") / "model.npz"

    def load(content, convert=np.asarray):
        header = (encoder := JsonEncoder())(content)
        with path.open("wb") as file:
            write_members(header, {k: convert(array) for k, array in encoder.arrays.items()}, file)
        return sfumato.load(path)

    return load


def changed(name, path, change):
    content = content_of(name)
    *parents, key = (int(step) if step.lstrip("-").isdigit() else step for step in path.split("."))
    part = reduce(getitem, parents, content)
    part[key] = change(part[key]) if callable(change) else change
    return content


def shorter(values):
    return values[:-1]


def narrower(values):
    return values[..., :-1]


def emptied(values):
    return values[:0]


def nested(values):
    return values[..., None]


def last(value):
    def with_last(values):
        values = values.astype(np.result_type(values, np.min_scalar_type(value)))
        values.flat[-1] = value
        return values

    with_last.__name__ = f"last={value}"
    return with_last


def indefinite(matrices):
    """The same variances, with correlations of 2."""
    deviations = np.sqrt(np.einsum("...ii->...i", matrices))
    return deviations[..., None] * deviations[..., None, :] * (2 - np.eye(matrices.shape[-1]))


def question(**changes):
    return [{"boxes": ["size"], "skipped": [{"tree": ["ash"]}], "denied": []} | changes]


def options(**changes):
    return lambda known: {name: old | changes for name, old in known.items()}


def many_options(count):
    names = list(map(str, range(count)))
    return options(labels=names, columns=names)


LANDMARKS, QUESTIONS = "transforms.-1.landmarks.parts.0", "short_form.scorecard.questions"
FAULTS = [
    ("survey", "version", 0, "format"),
    ("survey", "format", "other", "format"),
    ("survey", "estimator", "read_table", "estimator"),
    ("survey", "parameters.n_jobs", 64, "parameters"),
    ("survey", "attributes._hidden_", 1, "attributes"),
    ("survey", "attributes.n_clusters_", 3, "number of clusters"),
    ("survey", "attributes.training_counts_", shorter, "cluster sizes"),
    ("survey", "attributes.training_counts_", np.zeros_like, "cluster sizes"),
    ("survey", "attributes.training_sizes_", narrower, "cluster sizes"),
    ("survey", "attributes.training_sizes_", last(np.inf), "cluster sizes"),
    ("survey", "attributes.training_sizes_", last(-1), "cluster sizes"),
    ("survey", "attributes.training_sizes_", np.zeros_like, "cluster sizes"),
    ("survey", "attributes.cluster_names_", ["A", " B"], "cluster names"),
    ("precomputed", "attributes.n_features_in_", 2_000_001, "number of columns"),
    # Families.
    ("survey", "family.prototypes", narrower, "size"),
    ("survey", "family.prototypes", emptied, "number of clusters"),
    ("survey", "family.prototypes", last(np.nan), "prototypes"),
    ("survey", "family.prototypes", lambda values: values.astype(int), "prototypes"),
    ("survey", "family.feature_weights", shorter, "feature weights"),
    ("survey", "family.fuzzifier", 1, "fuzzifier"),
    ("survey", "family.typicality.usual_distance", 0, "usual distance"),
    ("round", "family.typicality.in_table.feature_weights", shorter, "feature weights"),
    ("round", "family.centres", shorter, "centres"),
    ("round", "family.prototypes", last(np.nan), "prototypes"),
    ("round", "family.shares", shorter, "shares"),
    ("round", "family.shares", last(0), "shares"),
    ("round", "family.temperature", 0, "temperature"),
    ("round", "family.variances", shorter, "variances"),
    ("round", "family.variances", last(0), "variances"),
    ("round", "family.effective_axes", 0, "variances"),
    ("round", "family.gap_variance", -0.5, "variances"),
    ("by hand", "family.temperature", 0, "temperature"),
    ("by hand", "family.gap_covariance", shorter, "covariances"),
    ("by hand", "family.covariances", shorter, "covariances"),
    ("possibilistic", "family.fuzzifier", 1, "fuzzifier"),
    ("possibilistic", "family.cluster_scales", shorter, "cluster scales"),
    ("possibilistic", "family.typicality_fuzzifier", 1, "cluster scales"),
    ("gaussian", "family.fuzzifier", 1, "fuzzifier"),
    ("gaussian", "family.gamma", 0, "kernel"),
    ("gaussian", "family.noise_distance", 0, "kernel"),
    ("shaped", "family.fuzzifier", 1, "fuzzifier"),
    ("shaped", "family.whitening_matrices", shorter, "shapes"),
    ("shaped", "family.whitening_matrices", last(np.nan), "shapes"),
    ("classes", "family.temperature", 0, "temperature"),
    ("classes", "family.units", shorter, "features"),
    ("classes", "family.variances", shorter, "size"),
    ("classes", "family.is_count", lambda values: values.astype(int), "size"),
    ("admixed", "family.prototypes", last(np.nan), "prototypes"),
    ("admixed", "family.draws", shorter, "features"),
    ("admixed", "family.zeros", last(np.nan), "sources"),
    # Families of the right shapes, with impossible values.
    ("survey", "family.feature_weights", last(np.nan), "feature weights"),
    ("survey", "family.feature_weights", last(np.inf), "feature weights"),
    ("survey", "family.feature_weights", last(-1), "feature weights"),
    ("survey", "family.fuzzifier", np.inf, "fuzzifier"),
    ("survey", "family.typicality.usual_distance", np.inf, "usual distance"),
    ("round", "family.typicality.in_table.feature_weights", last(np.nan), "feature weights"),
    ("round", "family.centres", last(np.nan), "centres"),
    ("round", "family.shares", last(np.inf), "shares"),
    ("round", "family.temperature", np.inf, "temperature"),
    ("round", "family.variances", last(np.inf), "variances"),
    ("round", "family.effective_axes", np.inf, "variances"),
    ("round", "family.gap_variance", np.inf, "variances"),
    ("by hand", "family.covariances", np.negative, "covariances"),
    ("by hand", "family.covariances", last(-1), "covariances"),
    ("by hand", "family.covariances", last(np.nan), "covariances"),
    ("by hand", "family.covariances", indefinite, "covariances"),
    ("by hand", "family.gap_covariance", np.negative, "covariances"),
    ("possibilistic", "family.cluster_scales", last(-1), "cluster scales"),
    ("possibilistic", "family.cluster_scales", last(0), "cluster scales"),
    ("possibilistic", "family.cluster_scales", last(np.nan), "cluster scales"),
    ("possibilistic", "family.membership_weight", -1, "weights of the objective"),
    ("possibilistic", "family.typicality_weight", 0, "weights of the objective"),
    ("intuitionistic", "family.alpha", 0, "alpha"),
    ("intuitionistic", "family.alpha", 1.5, "alpha"),
    ("gaussian", "family.gamma", np.inf, "kernel"),
    ("classes", "family.variances", np.negative, "variances"),
    ("classes", "family.variances", np.zeros_like, "variances"),
    ("classes", "family.variances", last(-1), "variances"),
    ("classes", "family.variances", last(np.nan), "variances"),
    # Transforms.
    ("by hand", "transforms.0.curvature", shorter, "curvature"),
    ("by hand", "transforms.0.curvature", last(np.nan), "curvature"),
    ("by hand", "transforms.1.covariance", shorter, "covariance"),
    ("by hand", "transforms.1.covariance", last(np.inf), "covariance"),
    ("by hand", "transforms.1.covariance", last(0), "covariance"),
    ("round", "transforms.-1.mean", shorter, "features"),
    ("round", "transforms.-1.axes", narrower, "axes"),
    ("round", "transforms.-1.axes", emptied, "axes"),
    ("round", "transforms.-1.axes", last(np.nan), "axes"),
    ("round", "transforms.-1.radius", 0, "radius"),
    ("classes", "transforms.0.n_values", shorter, "levels"),
    ("classes", "transforms.0.n_values", np.flip, "levels"),
    ("classes", "transforms.0.values", shorter, "levels"),
    ("classes", "transforms.0.values", last(np.nan), "levels"),
    ("admixed", "transforms.0.is_genotype", shorter, "genotypes"),
    ("admixed", "transforms.0.is_genotype", np.zeros_like, "alleles"),
    ("admixed", "transforms.0.alleles", shorter, "alleles"),
    ("admixed", "transforms.0.alleles", last(-1), "alleles"),
    ("kernel", "transforms.-1.kernel", "other", "kernel"),
    ("kernel", "transforms.-1.feature_weights", shorter, "feature weights"),
    ("kernel", "transforms.-1.basis", shorter, "kernel map"),
    ("kernel", "transforms.-1.basis", nested, "kernel map"),
    ("kernel", f"{LANDMARKS}.chosen", shorter, "rows"),
    ("kernel", f"{LANDMARKS}.chosen", nested, "rows"),
    ("kernel", f"{LANDMARKS}.chosen", lambda chosen: chosen + 1, "rows"),
    ("kernel", f"{LANDMARKS}.chosen", last(-1), "rows"),
    ("kernel", f"{LANDMARKS}.n_choices", last(257), "rows"),
    ("kernel", f"{LANDMARKS}.features", last(6), "code features"),
    ("sparse kernel", f"{LANDMARKS}.features", last(3), "sparse features"),
    ("precomputed", "transforms.0.landmarks", shorter, "kernel map"),
    ("precomputed", "transforms.0.landmarks", last(60), "kernel map"),
    ("precomputed", "transforms.0.basis", nested, "kernel map"),
    ("spectral", "transforms.-1.n_neighbors", 60, "number of neighbours"),
    ("spectral", "transforms.-1.n_near", 59, "number of neighbours"),
    ("spectral", "transforms.-1.n_near", -1, "number of neighbours"),
    ("spectral", "transforms.-1.gamma", 0, "graph"),
    ("spectral", "transforms.-1.sharpness", shorter, "graph"),
    ("spectral", "transforms.-1.coordinates", shorter, "coordinates"),
    ("spectral", "transforms.-1.coordinates", nested, "coordinates"),
    # Columns.
    ("survey", "columns.centre", shorter, "columns"),
    ("survey", "columns.ranges", narrower, "ranges"),
    ("survey", "columns.names", shorter, "column names"),
    ("survey", "columns.kinds.codes", last(-1), "words"),
    ("survey", "columns.roles.codes", np.zeros_like, "roles"),
    ("survey", "columns.reasons.codes", np.sign, "roles"),
    ("survey", "columns.levels.labels", shorter, "levels"),
    ("survey", "columns.sparse", True, "sparse columns"),
    ("survey", "columns.units", {-1: "kg"}, "columns in use"),
    ("survey", "columns.units", {0: 5}, "marks"),
    ("survey", "columns.bounds", {0: (1, 1)}, "bounds"),
    ("survey", "columns.chosen_by", [5], "chosen rows"),
    ("survey", "columns.features.mean", shorter, "features"),
    ("survey", "columns.described_features.mean", shorter, "features"),
    ("survey", "columns.options", options(separator=""), "options"),
    ("survey", "columns.options", options(separator=5), "options"),
    ("survey", "columns.options", options(labels=["a", "b"], columns=["a"]), "options"),
    ("survey", "columns.options", options(labels=["a"], columns=["a", "b", "c"]), "options"),
    ("survey", "columns.options", many_options(1001), "options"),
    ("survey", "columns.questions", question(boxes=[]), "tick boxes"),
    ("survey", "columns.questions", question(boxes=["unknown"]), "tick boxes"),
    ("survey", "columns.questions", question(denied=[{}]), "tick boxes"),
    ("survey", "columns.questions", question(skipped=[{"tree": "ash"}]), "tick boxes"),
    ("survey", "columns.file.read_as.tree", {"kind": "other", "levels": []}, "reading"),
    ("survey", "columns.file.read_as.tree", {"kind": "category", "levels": [5]}, "reading"),
    ("centred", "columns.centring.columns", last(3), "centred columns"),
    ("centred", "columns.centring.factor", shorter, "centred columns"),
    ("documents", "columns.documents.columns", [], "documents"),
    ("documents", "columns.documents.words", [5], "documents"),
    ("documents", "columns.documents.words", [], "words"),
    ("documents", "columns.documents.words", lambda words: [words[0]] * len(words), "words"),
    ("documents", "columns.documents.words", lambda words: [*words, "a", "b"], "words"),
    ("documents", "columns.documents.words", shorter, "words"),
    # Short forms.
    ("short", "short_form.table.positions", last(4), "positions"),
    ("short", "short_form.table.positions", np.ones_like, "positions"),
    ("short", "short_form.table.list_columns", ["tree"], "options"),
    ("short", "short_form.validation.confusion", shorter, "hit rates"),
    ("short", "short_form.validation.confusion", last(1), "hit rates"),
    ("short", "short_form.validation.effective_rows", 0, "hit rates"),
    ("short", "short_form.validation.effective_rows", np.inf, "hit rates"),
    ("short", "short_form.segments.typed", last(np.inf), "cluster sizes"),
    ("short", "short_form.segments.typed", last(-1), "cluster sizes"),
    ("short", "short_form.segments.rows", last(-1), "cluster sizes"),
    ("short", "short_form.segments.rows", np.zeros_like, "cluster sizes"),
    ("short", "short_form.validation.confusion", lambda c: c + np.array([2, -2]), "hit rates"),
    ("short", "short_form.columns.centre", last(1), "questions"),
    ("short", "short_form.columns.factor", last(2), "questions"),
    ("short", "short_form.columns.arithmetic", "float32", "questions"),
    ("short", "short_form.scorecard.unanswered", shorter, "points"),
    ("short", "short_form.scorecard.start", last(np.nan), "points"),
    ("short", QUESTIONS, shorter, "questions"),
    ("short", QUESTIONS, lambda both: both[::-1], "knots"),
    ("short", QUESTIONS, lambda both: [q | {"knots": 0 * q["knots"]} for q in both], "knots"),
    ("short", f"{QUESTIONS}.0.points", shorter, "points"),
]


def case_id(value):
    return value if isinstance(value, str) else getattr(value, "__name__", "value").strip("<>")


@pytest.mark.parametrize(("name", "path", "change", "part"), FAULTS, ids=case_id)
def test_a_fault_is_refused_by_its_own_part(load, name, path, change, part):
    content = changed(name, path, change)
    with pytest.raises(ValueError, match=rf"model\.npz is damaged.*: Inconsistent {part}\.$"):
        load(content)


@pytest.mark.parametrize("name", [*MODELS, "by hand"])
def test_without_the_fault_every_key_is_loaded_and_saved_again(load, name):
    content = content_of(name)
    assert_same_content(content_in(load(content)), content)


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("round", "family.gap_variance", 0),
        ("survey", "family.feature_weights", last(0)),
        ("possibilistic", "family.membership_weight", 0),
        ("intuitionistic", "family.alpha", 1),
        ("classes", "family.variances", last(-1e-16)),
        ("spectral", "transforms.-1.n_near", 0),
        ("spectral", "transforms.-1.n_near", 8),
        ("survey", "attributes.training_sizes_", lambda sizes: sizes * [1, 0]),
        ("survey", "columns.bounds", {0: (-5, 15)}),
        ("survey", "columns.questions", question()),
        ("short", "short_form.segments.typed", lambda sizes: sizes * [1, 0]),
        ("short", "short_form.segments.rows", last(0)),
    ],
    ids=case_id,
)
def test_a_value_at_the_edge_of_what_is_valid_is_kept(load, name, path, value):
    content = changed(name, path, value)
    assert_same_content(content_in(load(content)), content)


def test_a_parameter_that_fit_would_refuse_is_refused(load):
    with pytest.raises(ValueError, match=r"damaged.*max_iter=0"):
        load(changed("survey", "parameters.max_iter", 0))


def test_only_arrays_of_real_numbers_are_read(load):
    with pytest.raises(ValueError, match="Inconsistent array types"):
        load(content_of("round"), lambda array: array.astype(complex))


def test_a_file_of_the_other_byte_order_predicts_the_same(load):
    swapped = load(content_of("classes"), lambda array: array.astype(array.dtype.newbyteorder()))
    expected = load(content_of("classes")).predict_proba(TABLE)
    assert_array_equal(swapped.predict_proba(TABLE), expected)
