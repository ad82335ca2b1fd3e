"""Write the synthetic example reviews, each on one or two of three topics. No person wrote them.

Run `python examples/make_reviews.py` to make the CSV file beside this script again.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TOPICS = [
    "breakfast coffee dinner menu wine bread fruit soup",
    "bed pillow shower towels balcony carpet window heating",
    "station beach parking museum airport harbour market tram",
]

rng = np.random.default_rng(0)
reviews = []
for _ in range(150):
    words = [word for topic in rng.choice(TOPICS, 2) for word in rng.choice(topic.split(), 3)]
    reviews.append("The {}, the {} and the {}. Also the {}, the {} and the {}.".format(*words))
table = pd.DataFrame({"Review ID": np.arange(1, len(reviews) + 1), "Review": reviews})
table.to_csv(Path(__file__).parent / "reviews.csv", index=False)
