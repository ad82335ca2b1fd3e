"""AnnData objects, h5ad files and what Cell Ranger writes."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import sfumato
from sfumato import WeightedKernelFCM, read_table
from sfumato.cli import main

anndata = pytest.importorskip("anndata")

GENES = [f"G{number}" for number in range(300)]
CELLS = [f"AAAC{number}-1" for number in range(60)]
RATES = np.random.default_rng(0).gamma(0.15, 4, (2, len(GENES)))
COUNTS = np.random.default_rng(1).poisson(RATES[np.arange(len(CELLS)) % 2])


def annotated(X, genes=GENES):
    cells, genes = (pd.DataFrame(index=pd.Index(names, dtype=object)) for names in (CELLS, genes))
    return anndata.AnnData(X, cells, genes)


def write_tenx(folder, prefix="", version=3, genes=GENES, kinds=None):
    mmwrite(matrix := io.BytesIO(), sparse.coo_array(COUNTS.T))
    kinds = kinds or ["Gene Expression"] * len(genes)
    features = [[f"E{n}", gene, kinds[n]][:version] for n, gene in enumerate(genes)]
    files = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "\n".join(CELLS).encode(),
        f"{'features' if version == 3 else 'genes'}.tsv": "\n".join(
            map("\t".join, features)
        ).encode(),
    }
    for name, data in files.items():
        packed = version == 3
        (folder / f"{prefix}{name}{'.gz' * packed}").write_bytes(
            gzip.compress(data) if packed else data
        )


def check(table):
    assert sparse.issparse(table.X) and (table.X.toarray() == COUNTS).all()
    assert (list(table.obs_names), list(table.var_names)) == (CELLS, GENES)


@pytest.fixture(scope="module")
def adata():
    return annotated(sparse.csr_matrix(COUNTS))


@pytest.fixture(scope="module")
def h5ad(adata, tmp_path_factory):
    adata.write_h5ad(path := tmp_path_factory.mktemp("cells") / "a.h5ad")
    return path


@pytest.fixture(scope="module")
def model(adata):
    return WeightedKernelFCM(2, random_state=0).fit(adata)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("prefix", ["", "GSM1_"])
def test_tenx_folders(tmp_path, version, prefix):
    write_tenx(tmp_path, prefix, version)
    check(read_table(tmp_path))


def test_one_of_several_samples_is_named_by_its_matrix(tmp_path):
    write_tenx(tmp_path, "a_")
    write_tenx(tmp_path, "b_")
    with pytest.raises(ValueError, match="several samples"):
        read_table(tmp_path)
    check(read_table(tmp_path / "b_matrix.mtx.gz"))
    assert read_table(tmp_path / "b_matrix.mtx.gz", format="mtx").shape == COUNTS.T.shape


def test_repeated_symbols_and_antibodies(tmp_path):
    kinds = ["Gene Expression"] * 298 + ["Antibody Capture"] * 2
    write_tenx(tmp_path, genes=["NA", "NA", *GENES[2:]], kinds=kinds)
    with pytest.warns(UserWarning, match="Left out 2 features.*Antibody Capture"):
        assert list(read_table(tmp_path).var_names) == ["NA", "NA-1", *GENES[2:-2]]


def test_tenx_files_that_do_not_belong_together(tmp_path):
    write_tenx(tmp_path, genes=GENES[1:])
    with pytest.raises(ValueError, match=r"features\.tsv\.gz has 299 lines, but .* 300 rows"):
        read_table(tmp_path)
    (tmp_path / "barcodes.tsv.gz").unlink()
    with pytest.raises(ValueError, match=r"no barcodes\.tsv"):
        read_table(tmp_path)


def test_hdf5_files(h5ad, read, tmp_path):
    import h5py

    check(read_table(h5ad))
    check(read(h5ad.read_bytes()))
    assert read_table(h5ad, transpose=True).shape == COUNTS.T.shape
    with pytest.raises(ValueError, match="damaged"):
        read(h5ad.read_bytes()[:5000])
    (tmp_path / "half.h5ad").write_bytes(h5ad.read_bytes())
    with h5py.File(tmp_path / "half.h5ad", "a") as file:
        del file["var"]
    with pytest.raises(ValueError, match="no genes"):
        read_table(tmp_path / "half.h5ad")
    rows = sparse.csr_array(COUNTS)
    parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    parts |= {"shape": COUNTS.T.shape, "barcodes": np.array(CELLS, "S")}
    for name, texts in {"id": GENES, "name": GENES, "feature_type": ["Peaks"] * 300}.items():
        parts[f"features/{name}"] = np.array(texts, "S")
    older = {name: part for name, part in parts.items() if "features" not in name}
    genes = dict.fromkeys(["genes", "gene_names"], np.array(GENES, "S"))
    for group, own in {"matrix": parts, "GRCh38": older | genes, "other": older}.items():
        with h5py.File(tmp_path / f"{group}.h5", "w") as file:
            file.update({f"{group}/{name}": part for name, part in own.items()})
    check(read_table(tmp_path / "matrix.h5"))
    check(read_table(tmp_path / "GRCh38.h5"))
    with pytest.raises(ValueError, match="only h5ad and 10x's"):
        read_table(tmp_path / "other.h5")


def test_every_storage_gives_the_result_of_the_bare_matrix(model, h5ad, adata):
    bare = WeightedKernelFCM(2, random_state=0).fit(sparse.csr_array(COUNTS))
    np.testing.assert_allclose(model.membership_, bare.membership_)
    assert model.columns_.sparse and list(model.feature_names_in_) == GENES
    backed = anndata.read_h5ad(h5ad, backed="r")
    for table in annotated(COUNTS), annotated(sparse.csc_matrix(COUNTS)), backed, adata[:, :]:
        np.testing.assert_allclose(model.predict_proba(table), bare.membership_, atol=1e-6)
    backed.file.close()


def test_a_saved_model_matches_genes_by_name(model, adata, tmp_path):
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    wider = annotated(sparse.csr_matrix(np.c_[COUNTS, COUNTS[:, 0]]), [*GENES, "new"])
    for later in adata[:, ::-1], wider[:, ::-1], wider:
        np.testing.assert_allclose(loaded.predict_proba(later), model.membership_, atol=1e-6)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_rare_genes_that_were_filtered_out_count_as_zero(model, store):
    is_kept = (COUNTS > 0).sum(axis=0) >= 5
    later = annotated(store(COUNTS))[:, is_kept]
    with pytest.warns(UserWarning, match="rare in training, they count as 0"):
        membership, sizes = model.predict_proba(later), sfumato.describe(model, later).sizes
    np.testing.assert_allclose(membership, model.predict_proba(annotated(COUNTS * is_kept)))
    assert sizes["rows"].tolist() == [30, 30]


def test_common_genes_must_be_there(model, adata):
    with pytest.raises(ValueError, match="not only rare ones"):
        model.predict(adata[:, 100:])
    with pytest.raises(ValueError, match="by symbols or by IDs"):
        model.predict(annotated(COUNTS, [f"ENSG{n}" for n in range(300)]))


@pytest.fixture(scope="module")
def with_obs():
    adata = annotated(sparse.csr_matrix(COUNTS))
    adata.obs["type"] = pd.Categorical.from_codes(np.arange(60) % 2, pd.Index(["B", "T"], object))
    adata.obs["batch"] = np.arange(60) // 20
    return adata


def test_obs_is_described(model, with_obs):
    description = sfumato.describe(model, with_obs)
    assert description.described_separation.to_dict() == pytest.approx({"type": 1, "batch": 0})
    assert description.profile("type").loc["B", model.labels_[0]] == 1
    assert set(description.traits.query("not used")["column"]) == {"type"}
    assert description.profile(description.separation.index[0]).index.tolist() == ["has"]


def test_an_odd_column_of_obs_hides_no_other(model, with_obs):
    adata = with_obs.copy()
    adata.obs = adata.obs.assign(chains=[["a"]] * 60, log=[-np.inf, *np.linspace(0, 1, 59) ** 2])
    described = sfumato.describe(model, adata).described_separation
    assert set(described.index) == {
        "type",
        "batch",
        "log",
    }


def test_cells_are_chosen_by_obs(with_obs, tmp_path, capsys):
    with_obs.write_h5ad(path := tmp_path / "a.h5ad")
    assert main(["fit", str(path), "-k", "2", "--where", "batch!=1", "-o", str(tmp_path)]) == 0
    assert "weigh" not in capsys.readouterr().out.replace(str(tmp_path), "")
    fitted = pd.read_csv(tmp_path / "memberships.csv", index_col="cell")["cluster"]
    assert fitted.isna().equals(with_obs.obs["batch"] == 1)
    assert fitted.groupby(with_obs.obs["type"], observed=True).nunique().tolist() == [1, 1]
    assert "batch" in (tmp_path / "report.html").read_text("utf-8")


def test_selected_genes_stay_an_anndata(adata):
    relief = sfumato.ReliefF(random_state=0).fit(adata, np.arange(len(CELLS)) % 2)
    assert list(relief.transform(adata[:, ::-1]).var_names) == list(relief.get_feature_names_out())


def test_an_anndata_with_no_matrix():
    with pytest.raises(ValueError, match="has no X"):
        WeightedKernelFCM(2).fit(annotated(None))


def test_names_reach_the_results_and_the_traits(h5ad, tmp_path, capsys):
    write_tenx(tmp_path)
    out = tmp_path / "out"
    assert (
        main(["fit", str(h5ad), "-k", "2", "--ignore", "G1*", "--no-report", "-o", str(out)]) == 0
    )
    assert main(["predict", str(out), str(tmp_path), "-o", str(out / "later.csv")]) == 0
    fitted, later = pd.read_csv(out / "memberships.csv"), pd.read_csv(out / "later.csv")
    assert fitted["cell"].tolist() == CELLS
    pd.testing.assert_frame_equal(fitted, later, atol=1e-5)
    model = sfumato.load(out / "model.npz")
    assert model.ignored_columns_["G10"] == "ignored on request"
    traits = sfumato.describe(model, read_table(h5ad)).traits
    assert len(traits) and set(traits["column"]) <= set(GENES)


def test_inspecting_a_dense_h5ad_file(tmp_path, capsys):
    annotated(COUNTS.astype(np.float32)).write_h5ad(tmp_path / "a.h5ad")
    assert main(["inspect", str(tmp_path / "a.h5ad")]) == 0
    assert "60 rows and 300 columns\ndense matrix, float32" in capsys.readouterr().out
