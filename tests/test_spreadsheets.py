import math

import pandas as pd
import pytest

from trp_lightning import ChoiceSpace, InputError
from trp_lightning.tables import table
from trp_lightning.tables.header import Columns
from trp_lightning.tables.reading import read_rows
from trp_lightning.tables.writing import as_text, from_text, write_csv

SPACE = ChoiceSpace({"d": [1, 2, 3]})


def read_results(path, normalize, arch_column="arch", value_column="value"):
    return [row[:2] for row in read_rows(path, normalize, Columns(str(arch_column), [str(value_column)]))]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", space=SPACE, **columns):
        (tmp_path / "results.csv").write_bytes(text.encode(encoding))
        return read_results(tmp_path / "results.csv", space.normalize, **columns)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "arch,value\nd=1,93.1\nd=2,90\n",
        "arch;value\r\nd=1;93,1\r\nd=2;90\r\n",
        "arch\tvalue\rd=1\t93.1\rd=2\t90",
        "\ufeff Arch , VALUE \n d = 1.0 , 93.1 \n\n,\nd=2,9e1\n\n",
        'My results, "May\n\nnotes,value,arch\n"two\nlines, here",93.1%,d=1\n,90 %,d=2\n',
        'sep=,\narch,value,\nd=1,"93,1",\narch,value,\nd=2,+90.,unnamed note\n',
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == [("d=1", 93.1), ("d=2", 90.0)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read("arch\tvalue\tnote\nd=1\t2\tdéjà vu\n", encoding) == [("d=1", 2.0)]


def test_pending_failed_and_repeated_rows(read):
    archs, values = zip(
        *read("arch,value\nd=3,\nd=2\nd=1,Failed\nd=1,nan\nd=1,inf\nd=2,-1\nd=2,3\n"), strict=True
    )
    assert archs == ("d=3", "d=2", "d=1", "d=1", "d=1", "d=2", "d=2")
    assert values[:2] == (None, None) and all(map(math.isnan, values[2:5])) and values[5:] == (-1, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arch,value\nd=1,91.612\nd=2,90", [91.612, 90]),
        ("arch;value\nd=1;91,612\nd=2;90", [91.612, 90]),
        ("arch;value\nd=1;91.612\nd=2;90.5", [91.612, 90.5]),
        ("arch;value\nd=1;1.234,5\nd=2;15.000", [1234.5, 15000]),
        ("arch;value\nd=1;1.234,5\nd=2;1 234 567", [1234.5, 1234567]),
        ('arch,value\nd=1,"1,234.5"\nd=2,\N{MINUS SIGN}.5', [1234.5, -0.5]),
    ],
)
def test_decimal_marks(read, text, expected):
    assert [value for _, value in read(text)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arch,value\nd=1,1\n\nd=2,soon", "row 4: the value 'soon' is not a number"),
        ("arch,value\nd=1,%", "row 2: the value '%' is not a number"),
        ("title\narch,value\nd=7,1", "row 3: 'd=7' is not an architecture.*not one of 1, 2, 3"),
        ("arch,value\n,93", "row 2: the value '93' has no architecture"),
        ("arch,value\nd=1,93,1", "row 2: it has more cells than the header"),
        ('arch,value\nd=1,"1,234"\nd=2,987', "row 2.*decimals or thousands. Write 1,2340 or 1234"),
        ("arch;value\nd=1;9,5\nd=2;1.234", "row 3.*decimals or thousands"),
        ("arch,value\nd=1,93%\nd=2,0.92", "row 3.*could be a fraction"),
        ('arch,value,note\nd=1,1,"open\nd=2,2,\n', "row 2.*stray quote"),
        ("title\narch;acc\nd=1;1", r"no column is named 'value' \(found: 'arch', 'acc'\)"),
        ("d=1,1", "no column is named 'arch' or 'value'"),
        ("arch,value,Value\nd=1,1,2", "row 1: two columns are named 'value'"),
    ],
)
def test_doubt_names_the_row_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=f"results.csv, {message}"):
        read(text)


def test_no_results_yet(read, tmp_path):
    assert read_results(tmp_path / "absent.csv", SPACE.normalize) == read("") == read("arch,value\n") == []
    with pytest.raises(InputError, match="it is a directory without"):
        read_results(tmp_path, SPACE.normalize)


def test_other_column_names(read):
    assert read("Model,value,Val Acc\nd=1,x,5", arch_column="model", value_column="val_acc") == [("d=1", 5.0)]


def test_the_row_limit(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="limit of 10 rows"):
        read("arch,value\n" + "d=1,1\n" * 200)


@pytest.mark.parametrize("name", ["+cmd", "-x", "@SUM(A1)", "'+quoted", "größe", 'a,"b";c'])
def test_names_stay_text_and_read_back(tmp_path, name):
    space, file = ChoiceSpace({name: [-1, "-a"]}), tmp_path / "out.csv"
    write_csv(file, pd.DataFrame({"arch": space.enumerate(), "value": [-0.5, 2.0], "=note": [None, "=1+1"]}))
    written = pd.read_csv(file)
    assert not any(cell[0] in "=+-@" for cell in [*written, *written["arch"], written.iloc[1, 2]])
    assert read_results(file, space.normalize) == [(f"{name}=-1", -0.5), (f"{name}=-a", 2.0)]
    assert from_text(as_text(name)) == name


def test_an_empty_frame_keeps_its_header(tmp_path):
    write_csv(tmp_path / "next.csv", pd.DataFrame({"arch": []}))
    assert (tmp_path / "next.csv").read_text() == "arch\n"
