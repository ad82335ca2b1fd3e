"""The steps of the default method, `WeightedKernelFCM`. `pipeline` runs them in order."""
