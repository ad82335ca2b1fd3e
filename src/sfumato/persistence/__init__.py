"""Save and load models, including files of earlier format versions."""
