"""The scikit-learn classes: each checks its input, calls the solver and stores the result."""
