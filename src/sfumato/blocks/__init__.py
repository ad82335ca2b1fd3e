"""Storage for the encoded table Z (rows x features), which is never built as one array.

Each kind of column has a block that suits it: `Dense`, `Sparse` or the bit-packed `Codes`. Every
block implements the two products that clustering needs, `coefficients @ Z.T` (`dot`) and `weights @
Z` (`sums`). `matrix.Matrix` joins blocks side by side, and is the place to start reading.
"""
