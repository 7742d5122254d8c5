import csv
import pickle
import shutil
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import edit_data, fail, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

import ventilator
from ventilator.data import containers
from ventilator.data.breaths import describe_odd_lengths, read_breaths
from ventilator.errors import UserError


@pytest.fixture(scope="module")
def frame(data):
    return pd.read_csv(data / "train.csv").head(240)


def text(frame, **options):
    return frame.to_csv(**{"index": False} | options)


SAVED_FORMS = {
    "shuffled rows": lambda f: text(f.sample(frac=1, random_state=0)),
    "reordered, upper case": lambda f: text(f[f.columns[::-1]].rename(columns=str.upper)),
    "index and extra column": lambda f: text(f.assign(note="a, b"), index=True),
    "whole numbers as floats": lambda f: text(f.astype(float)),
    "semicolons, decimal commas": lambda f: text(f, sep=";", decimal=","),
    "semicolons, decimal points": lambda f: text(f, sep=";"),
    "tabs": lambda f: text(f, sep="\t"),
    "quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "BOM and CRLF": lambda f: "\ufeff" + text(f, lineterminator="\r\n") + "\r\n",
    "title": lambda f: "Breaths, by id; exported\n\n,,,\n" + text(f),
    "blank rows": lambda f: text(f).replace("\n5,", "\n\n,,,,,,,\n  \n5,") + ",,,,,,,\n",
    "true and false": lambda f: text(f.astype({"u_out": bool})),
    "spaces": lambda f: text(f).replace(",", ", "),
}


@pytest.mark.parametrize("form", [*SAVED_FORMS, "zip", "parquet"])
def test_a_file_reads_the_same_however_it_was_saved(frame, tmp_path, form):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    path = tmp_path / f"odd.{form if form in ('zip', 'parquet') else 'csv'}"
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("train.csv", text(frame))
    elif form == "parquet":
        frame.astype({"R": "category", "u_out": bool}).to_parquet(path)
    else:
        path.write_bytes(SAVED_FORMS[form](frame).encode())
    assert read_breaths(path, True).compute_digest() == read_breaths(tmp_path / "clean.csv", True).compute_digest()


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("u_in", "", "empty"),
        ("u_in", "NaN", "not a number"),
        ("pressure", "inf", "not a finite"),
        ("pressure", "-9999", "outside -50 to 200"),
        ("pressure", "1e39", "outside -50 to 200"),
        ("u_in", "\uff10", "'\uff10' is not a number"),
        ("u_in", "abc", "'abc' is not a number"),
        ("u_in", "250", "outside 0 to 100"),
        ("id", "3", "duplicate"),
        ("id", "7.5", "not a whole number"),
        ("u_out", "2", "other than 0 and 1"),
        ("R", "7", "changes within breath"),
        ("time_step", "0", "occurs twice"),
    ],
)
def test_a_bad_cell_is_named_by_file_column_and_row(frame, tmp_path, column, cell, problem):
    broken = frame.astype(str)
    broken.loc[6, column] = cell
    broken.to_csv(tmp_path / "bad.csv", index=False)
    message = fail("folds", "--input", make_input(tmp_path, tmp_path / "bad.csv"), "--root", tmp_path)
    assert all(part in message for part in ("train.csv", f"column {column}", "row 7", problem)), message


def save_zstd(frame, path):
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        file.write(text(frame).encode())


PACKED = {
    **{
        kind: lambda f, path, kind=kind: f.to_csv(path, index=False, compression=kind)
        for kind in ("gzip", "bz2", "xz", "zip")
    },
    "zstd": save_zstd,
    "feather": lambda f, path: f.to_feather(path),
    "id as a range index": lambda f, path: (
        f.drop(columns="id").set_index(pd.RangeIndex(1, 241, name="id")).to_parquet(path)
    ),
}


@pytest.mark.parametrize("form", PACKED)
def test_a_packed_file_is_known_by_its_content(frame, tmp_path, form):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    PACKED[form](frame, tmp_path / "odd.csv")
    clean, odd = (read_breaths(tmp_path / name, True) for name in ("clean.csv", "odd.csv"))
    assert odd.compute_digest() == clean.compute_digest()


def test_the_tables_are_found_in_an_archive_or_further_down_unless_that_is_ambiguous(data, root):
    shutil.copytree(data, root / "nested/competitions/ventilator")
    shutil.make_archive("zipped/download", "zip", data)
    shutil.make_archive("deep/download", "zip", root / "nested/competitions")
    for place in ("nested", "zipped", "zipped/download.zip", "deep"):
        assert "0 of 2 jobs" in succeed("train", "--name", "base", "--input", place)
    shutil.copytree(data, root / "zipped/other")
    assert "zipped/download.zip, zipped/other" in fail("features", "--input", "zipped")
    assert "It holds base" in fail("features", "--input", "outputs")


def test_a_frames_id_may_be_its_index(data):
    test = pd.read_csv(data / "test.csv")
    found = ventilator.recover(test.set_index("id"))
    assert found.index.tolist() == found.id.tolist() == ventilator.recover(test).id.tolist()


@pytest.mark.parametrize(
    ("change", "steps"), [(np.log1p, 80), (np.log1p, 30), (lambda u: u * 0.9, 80), (lambda u: u / 100, 30)]
)
def test_a_transformed_u_in_is_refused(data, root, change, steps):
    other = edit_data(data, root / "other", test=lambda f: f.assign(u_in=change(f.u_in))[f.index % 80 < steps])
    assert "training data's scale" in fail("predict", "--test", other / "test.csv", "--out", "out.csv")
    assert "training data's scale" in fail("train", "--input", other)


def make_input(folder, file):
    for name in ("train.csv", "test.csv"):
        (folder / name).write_bytes(file.read_bytes())
    return folder


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("id,breath_id,R\n1,1,5\n".encode("utf-16"), ["neither UTF-8"]),
        (pickle.dumps({"id": [1]}), ["neither UTF-8"]),
        (b"breath_id\n1\n", ["id is missing"]),
        (b"", ["breath_id", "first line is ''"]),
        (b"version https://example.org/spec\nsize 4\n", ["id, breath_id, R, C", "'version https://example.org/spec'"]),
        (b"id,breath_id,R,C,time_step,u_in,u_out\n", ["no data rows"]),
        (b",breath_id,R,C,time_step,u_in,u_out\n0,1,-0.3,0.7,0,-0.9,-1\n", ["id is missing", "other than 0 and 1"]),
        (b"id,breath_id,R,C,time_step,u_in,u_out\n1,1,5,10,0,1,0\n2,1,5\n", ["Row #3", "Expected 7 columns"]),
        (b"id,breath_id,R,r,C,time_step,u_in,u_out\n1,1,5,5,10,0,1,0\n", ["R appears more than once"]),
    ],
)
def test_a_file_that_is_no_table_of_breaths_says_why(tmp_path, content, parts):
    (tmp_path / "bad.csv").write_bytes(content)
    message = fail("recover", tmp_path / "bad.csv", "--out", tmp_path / "out.csv")
    assert all(part in message for part in parts), message


def test_limits_are_refused(frame, tmp_path, monkeypatch):
    long = frame.iloc[[0] * 1001].assign(id=range(1001), time_step=np.arange(1001) / 30)
    long.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(UserError, match="the limit is 1,000"):
        read_breaths(tmp_path / "long.csv", True)
    long.to_csv(tmp_path / "long.csv.gz", index=False)
    monkeypatch.setattr(containers, "MAX_BYTES", 20_000)
    for name in ("long.csv", "long.csv.gz"):
        with pytest.raises(UserError, match="the limit is 20,000"):
            read_breaths(tmp_path / name, True)


def test_a_cut_breath_gets_one_notice(frame, tmp_path):
    frame.head(199).to_csv(tmp_path / "cut.csv", index=False)
    out = succeed("recover", tmp_path / "cut.csv", "--out", tmp_path / "out.csv")
    assert out.count(f"breath {frame.breath_id.iloc[-1]} has 39 rows where the others have 80") == 1


def test_a_test_files_pressure_is_never_parsed(frame, tmp_path):
    frame.assign(pressure="secret").to_csv(tmp_path / "test.csv", index=False)
    assert len(read_breaths(tmp_path / "test.csv", labelled=False).pressure) == 0


EDITS = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=3) | st.sampled_from(
    [b",", b";", b'"', b"\n", b"\r", b"\0", b"-", b"e999", b"nan", b" "])), min_size=1, max_size=4)  # fmt: skip


def read_damaged(frame, folder, suffix, edits):
    path = folder / f"damaged{suffix}"
    frame.head(6).to_parquet(path) if suffix == ".parquet" else frame.head(6).to_csv(path, index=False)
    content = bytearray(path.read_bytes())
    for place, length, insert in edits:
        start = place * len(content) // 600
        content[start : start + length] = insert
    path.write_bytes(content)
    try:
        breaths = read_breaths(path, True)
    except UserError as error:
        assert path.name in str(error)
    else:
        assert np.isfinite(breaths.u_in).all()
        assert len(set(breaths.id)) == breaths.lengths.sum()


@settings(max_examples=150)
@given(st.sampled_from([".csv", ".csv", ".zip", ".parquet"]), EDITS)
def test_damaged_bytes_give_sound_breaths_or_a_message(frame, tmp_path_factory, suffix, edits):
    read_damaged(frame, tmp_path_factory.getbasetemp(), suffix, edits)


@pytest.mark.parametrize(("offset", "value"), [(8, 1), (10, 99), (46, 0)], ids=["password", "compression", "no name"])
def test_a_zip_with_an_odd_entry_gets_a_message(frame, tmp_path, offset, value):
    frame.to_csv(path := tmp_path / "train.zip", index=False)
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\x01\x02") + offset] = value
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"train\.zip cannot be read"):
        read_breaths(path, True)


@pytest.mark.parametrize(
    "described", ["[]", '{"index_columns": 3}', '{"index_columns": [{"name": "id", "start": "x", "step": 1}]}']
)
def test_a_damaged_pandas_index_is_named(frame, tmp_path, described):
    table = pyarrow.Table.from_pandas(frame.drop(columns="id")).replace_schema_metadata({"pandas": described})
    pyarrow.parquet.write_table(table, tmp_path / "train.parquet")
    with pytest.raises(UserError, match=r"id is missing|index is damaged"):
        read_breaths(tmp_path / "train.parquet", True)


@pytest.mark.soak
@settings(max_examples=20_000)
@given(st.sampled_from([".csv", ".csv", ".zip", ".parquet"]), EDITS)
def test_fuzzing_the_reader(frame, tmp_path_factory, suffix, edits):
    read_damaged(frame, tmp_path_factory.getbasetemp(), suffix, edits)


def test_real_files_as_people_saved_them(real_data):
    folder = real_data.parent / "odd-files"
    if not folder.is_dir():
        pytest.skip(f"{folder} does not exist")
    cut = read_breaths(folder / "spreadsheet_rounded_last_breath_cut.csv", True)
    assert (len(cut), describe_odd_lengths(cut)) == (13, "breath 76 has 39 rows where the others have 80")
    assert read_breaths(folder / "r_export_quoted_reordered_30_steps.csv", True).lengths.tolist() == [30] * 12
    assert len(read_breaths(folder / "test_file_with_pressure.csv", False).id) == 99
    with pytest.raises(UserError, match=r"id is missing.*u_out holds values other than 0 and 1"):
        read_breaths(folder / "already_scaled_no_id.csv", True)
    with pytest.raises(UserError, match=r"breath_id.*version https"):
        read_breaths(folder / "git_lfs_pointer.csv", True)
