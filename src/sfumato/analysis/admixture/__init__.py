"""The sources of an admixture, and the rows' proportions."""
