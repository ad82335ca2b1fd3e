"""A shop's log of purchases."""

import numpy as np
import pandas as pd

# Each planted segment's favourite products.
_FAVOURITES = [
    ["nappies", "baby food", "wipes", "formula", "rusks", "fruit puree"],
    ["lager", "crisps", "pizza", "cola", "peanuts", "instant noodles"],
    ["tofu", "lentils", "oat drink", "kale", "hummus", "quinoa"],
    ["flour", "yeast", "caster sugar", "vanilla", "cocoa", "raisins"],
]
_STAPLES = ["milk", "bread", "eggs", "bananas", "coffee", "pasta", "butter", "apples"]
_VISITS = 7.0, 4.0, 5.0, 2.0  # a year, beyond the first
_FAVOURITE_ODDS, _STAPLE_ODDS = 14, 6  # against another segment's favourite
_RETURNED, _ANONYMOUS = 0.01, 0.02  # shares of the lines


def make_orders(
    n_customers: int = 1000, year: int = 2025, *, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """A year of a grocer's till, with a line for each product bought. The data is synthetic.

    Customers come from four segments, which differ in what they buy and how often. A few lines are
    returns, and a few have no customer.

    Parameters
    ----------
    n_customers : int, default=1000
        Each has about 20 lines.
    year : int, default=2025
        The year of the dates.
    random_state : int, default=0
        The seed.

    Returns
    -------
    orders : DataFrame of shape (n_lines, 5)
        `customer`, `day`, `product`, `paid` and the customer's `region`, in the order of the days.
    segments : Series of shape (n_customers,)
        Each customer's planted segment, by ID.

    Examples
    --------
    >>> import sfumato
    >>> orders, segments = sfumato.datasets.make_orders(100)
    >>> list(orders.columns), len(segments)
    (['customer', 'day', 'product', 'paid', 'region'], 100)
    """
    rng = np.random.default_rng(random_state)
    products = np.array([*np.ravel(_FAVOURITES), *_STAPLES], object)
    odds = np.ones((len(_FAVOURITES), len(products)))
    odds[:, -len(_STAPLES) :] = _STAPLE_ODDS
    for segment, favourites in enumerate(_FAVOURITES):
        odds[segment, np.isin(products, favourites)] = _FAVOURITE_ODDS
    segments = rng.choice(len(_FAVOURITES), n_customers, p=[0.35, 0.28, 0.22, 0.15])
    visitors = np.arange(n_customers).repeat(1 + rng.poisson(np.take(_VISITS, segments)))
    days = pd.Timestamp(year, 1, 1) + pd.to_timedelta(rng.integers(365, size=len(visitors)), "D")
    visits = np.arange(len(visitors)).repeat(2 + rng.poisson(1.5, len(visitors)))
    buyers = visitors[visits]
    cumulative = (odds / odds.sum(axis=1, keepdims=True)).cumsum(axis=1)[segments[buyers], :-1]
    bought = (rng.random((len(buyers), 1)) > cumulative).sum(axis=1)
    prices = np.linspace(1.2, 4.8, len(products))[np.argsort(products)].round(2)
    ids = np.array([f"C{number:05d}" for number in range(1, n_customers + 1)], object)
    regions = rng.choice(np.array(["North", "South", "East", "West"], object), n_customers)
    orders = pd.DataFrame(
        {
            "customer": pd.Series(ids[buyers]).mask(rng.random(len(buyers)) < _ANONYMOUS),
            "day": days[visits],
            "product": products[bought],
            "paid": (prices[bought] * (1 + rng.poisson(0.4, len(buyers)))).round(2),
            "region": regions[buyers],
        }
    )
    returns = orders[rng.random(len(orders)) < _RETURNED]
    orders = pd.concat([orders, returns.assign(paid=-returns["paid"])])
    orders = orders.sort_values("day", kind="stable", ignore_index=True)
    return orders, pd.Series(segments, pd.Index(ids, name="customer"), name="segment")
