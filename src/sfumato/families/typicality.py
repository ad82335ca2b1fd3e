"""Where a row's distance from the clusters is measured, and what distance is usual."""

from dataclasses import dataclass

from sfumato.arrays import Record, require
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features


@dataclass(frozen=True)
class Typicality:
    """A row at `usual_distance` has a typicality of 1/2.

    A few coordinates hide much of what makes a row odd, so `in_table` may ask for the distance to
    the clusters' centres among the table's own features. Otherwise it is the model's own.
    """

    in_table: Euclidean | None = None
    usual_distance: float | None = None  # None until it has been measured

    def record(self) -> Record:
        space = self.in_table
        in_table = space and {"feature_weights": space.weights, "gap_cost": space.gap_share}
        return {"usual_distance": self.usual_distance, "in_table": in_table}

    @classmethod
    def restore(cls, record: Record, features: Features) -> "Typicality":
        require(record["usual_distance"] > 0, "usual distance")
        if (in_table := record["in_table"]) is None:
            return cls(None, record["usual_distance"])
        space = Euclidean(features, in_table["feature_weights"], in_table["gap_cost"])
        space.check()
        return cls(space, record["usual_distance"])
