"""Every public name's docstring is true of its signature and its fit, and its example runs."""

import ast
import doctest
import inspect
import re

import matplotlib
import pytest
from matplotlib import pyplot

import sfumato
from sfumato.files.reading import reading_of


def public_names():
    yield "reading_of", reading_of
    for name in sfumato.__all__:
        value = getattr(sfumato, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
        else:
            yield name, value


PUBLIC = dict(public_names())
ESTIMATORS = [name for name, value in PUBLIC.items() if hasattr(value, "get_params")]
# What a fit keeps for the library's own use.
INNER_ATTRIBUTES = {"columns_", "model_", "reading_"}
REQUIRED = inspect.Parameter.empty


def section(value, heading):
    """The text under a heading of the docstring, or nothing."""
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True)).get(heading, "")


def entries(value, heading):
    """The type of each name under a heading. One entry may hold several names."""
    found = re.findall(r"(?m)^([*\w][*\w, ]*?)(?: : (.*))?$", section(value, heading))
    return {name.lstrip("*"): kind for names, kind in found for name in names.split(", ")}


def stated_default(kind):
    _, stated, default = kind.partition("default=")
    return ast.literal_eval(default) if stated else REQUIRED


def true_defaults(value):
    if inspect.isclass(value) and value.__init__ is UserWarning.__init__:
        return {}
    return {name: given.default for name, given in inspect.signature(value).parameters.items()}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_is_listed_with_its_default(name):
    value = PUBLIC[name]
    listed = entries(value, "Parameters")
    if listed or inspect.isfunction(value) or name in ESTIMATORS:
        stated = {parameter: stated_default(kind) for parameter, kind in listed.items()}
        assert stated == true_defaults(value)
    elif fields := true_defaults(value):  # a result: users read it, and never build one
        attributes = set(entries(value, "Attributes"))
        assert attributes and attributes <= {*fields, *dir(value)}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_listed_attributes_are_those_that_a_fit_sets(name):
    survey, segments = sfumato.datasets.make_survey(80)
    model = PUBLIC[name](random_state=0)
    if "n_clusters" in model.get_params():
        model.set_params(n_clusters="auto")  # the fit that sets the most
    model.fit(survey, segments)
    fitted = {found for found in dir(model) if re.fullmatch(r"[a-z]\w*_", found)}
    assert set(entries(PUBLIC[name], "Attributes")) == fitted - INNER_ATTRIBUTES


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.slow
def test_the_example_runs(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        section(PUBLIC[name], "Examples"), {}, name, "", 0
    )
    report = []
    failed, tried = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    pyplot.close("all")
    assert tried, "There is no example."
    assert not failed, "".join(report)
