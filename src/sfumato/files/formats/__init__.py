"""One module a format. Each is imported on first use, and its library with it."""

# Each of these modules has `read_grid(source, options)`, which gives a Grid and a Reading.
TABLE_MODULES = {
    "csv": "delimited",
    "xlsx": "workbook",
    "parquet": "parquet",
    "spss": "labelled",
    "stata": "labelled",
}
# Each of these has `read(source, options)`, which gives a row a person, cell or document.
SAMPLE_MODULES = {
    "vcf": "vcf",
    "raw": "plink_text",
    "structure": "structure",
    "genepop": "genepop",
    "h5ad": "cells",
    "lines": "text_lines",
}
MATRIX_FORMATS = "npy", "npz", "mtx", "svmlight"
FORMATS = (*TABLE_MODULES, *SAMPLE_MODULES, *MATRIX_FORMATS)
