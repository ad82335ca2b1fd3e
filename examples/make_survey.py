"""Write the synthetic example surveys. No real person answered them.

Run `python examples/make_survey.py` to make the two CSV files beside this script again.
"""

from pathlib import Path

from sfumato.datasets import make_survey

POPULATION = {"18-29": 0.2, "30-44": 0.26, "45-59": 0.24, "60+": 0.3}


def weighted(survey):
    """With weights that bring the ages to their shares of the population. A blank age gets 1."""
    ages = survey["Age"].astype(object)
    weights = ages.map(POPULATION) / ages.map(ages.value_counts(normalize=True))
    return survey.assign(Weight=weights.fillna(1).round(3))


folder = Path(__file__).parent
weighted(make_survey(600, random_state=0)[0]).to_csv(folder / "synthetic_survey.csv", index=False)

# A month later: one segment has shrunk, a new answer has appeared, and the columns have moved.
later, segments = make_survey(400, random_state=1)
later = later[(segments != 0) | (later.index % 3 == 0)].copy()
later["Respondent ID"] += 1000
later["Main transport"] = later["Main transport"].cat.add_categories("Scooter")
later.loc[later.index[::40], "Main transport"] = "Scooter"
weighted(later).iloc[:, ::-1].to_csv(folder / "synthetic_survey_next_month.csv", index=False)
