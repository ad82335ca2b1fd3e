"""One module a format. Each is imported on first use, and its library with it."""

# Each of these modules has `read_grid(source, options)`, which gives a Grid and a Reading.
TABLE_MODULES = {
    "csv": "delimited",
    "xlsx": "workbook",
    "parquet": "parquet",
    "spss": "labelled",
    "stata": "labelled",
}
MATRIX_FORMATS = "npy", "npz", "mtx", "svmlight"
FORMATS = (*TABLE_MODULES, *MATRIX_FORMATS)
