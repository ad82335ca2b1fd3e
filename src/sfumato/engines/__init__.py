"""Where passes over the rows run: threads, Dask or CUDA."""
