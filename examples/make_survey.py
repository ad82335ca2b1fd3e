"""Write the synthetic example surveys. No real person answered them.

Run `python examples/make_survey.py` to make the two CSV files beside this script again.
"""

from pathlib import Path

from sfumato.datasets import make_survey

folder = Path(__file__).parent
make_survey(600, random_state=0)[0].to_csv(folder / "synthetic_survey.csv", index=False)

# A month later: one segment has shrunk, a new answer has appeared, and the columns have moved.
later, segments = make_survey(400, random_state=1)
later = later[(segments != 0) | (later.index % 3 == 0)].copy()
later["Respondent ID"] += 1000
later["Main transport"] = later["Main transport"].cat.add_categories("Scooter")
later.loc[later.index[::40], "Main transport"] = "Scooter"
later[later.columns[::-1]].to_csv(folder / "synthetic_survey_next_month.csv", index=False)
