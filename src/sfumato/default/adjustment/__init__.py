"""The step of the default method that takes out the effects of `adjust_for`."""
