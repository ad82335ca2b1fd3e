"""One module a format. Each is imported on first use, and its library with it."""

# Each of these modules has `read_grid(source, options)`, which gives a Grid and a FileInfo.
TABLE_MODULES = {
    "csv": "csv.reader",
    "xlsx": "excel",
    "parquet": "parquet",
    "spss": "spss_stata",
    "stata": "spss_stata",
}
# Each of these has `read(source, options)`, which gives a row for each person, cell or document.
SAMPLE_MODULES = {
    "vcf": "genotypes.vcf",
    "raw": "genotypes.plink_text",
    "structure": "genotypes.structure",
    "genepop": "genotypes.genepop",
    "h5ad": "single_cell",
    "lines": "documents",
    "baskets": "baskets",
}
MATRIX_FORMATS = "npy", "npz", "mtx", "svmlight"
FORMATS = (*TABLE_MODULES, *SAMPLE_MODULES, *MATRIX_FORMATS)
