"""Where passes over the rows run: on threads, on Dask or on a GPU.

Fitting code sees only `data.Data`, a map-reduce interface over chunks of rows.
"""
