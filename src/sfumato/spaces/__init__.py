"""How distances arise: the input space, kernels and low-rank maps."""
