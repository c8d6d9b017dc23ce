"""Files as people save them give the same arrays as a clean one, or a message that names the cause."""

import datetime
import subprocess
import sys

import chex
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgd.errors import InputError
from jaxgd.tables import design, read

X = np.array([[1.75, 1200.5], [-1.62, 980.25], [1.8, 1500.75], [1.55, 2100.5], [1.234, 1320.125]])
Y = np.array([3.0, 1.0, 4.0, 1.0, 5.0])
ROWS = np.column_stack([X, Y]).tolist()


def text(delimiter=",", number="{:.10g}".format, header=("a", "b", "y")):
    rows = [header] * bool(header) + [map(number, row) for row in ROWS]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def with_line(at, line):
    lines = text().splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


def numbered(header, delimiter=","):
    return header + "".join(f"\n{i}{delimiter}{x}" for i, x in enumerate(text(delimiter).splitlines()[1:], 1))


def german(value):
    return f"{value:,.10g}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return load


def assert_clean(table, features=("a", "b")):
    made = design(table)
    assert made.features == list(features)
    chex.assert_trees_all_equal((made.x, made.y), (X, Y))


FORMS = {
    "clean": text(),
    "tabs": text("\t"),
    "semicolons": text(";"),
    "pipes": text("|"),
    "aligned": text(" ", "{:12.4f}".format),
    "spaces after commas": text(", ", '"{}"'.format, ['"a"', '"b"', '"y"']),
    "quoted names and spaces": text("  ", header=['"a"', '"b"', '"y z"']),
    "windows": text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "no last line end": text().strip(),
    "utf-8 mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 with no mark": text("\t").encode("utf-16-le"),
    "decimal commas": text(";", german),
    "decimal commas and spaces": text(" ", german),
    "quoted decimal commas": text(",", lambda v: f'"{german(v)}"'),
    "thousands commas": text(",", '"{:,}"'.format),
    "thousands spaces": text(";", lambda v: german(v).replace(".", "\u202f")),
    "swiss": text(";", lambda v: f"{v:,}".replace(",", "'")),
    "currency": text(",", lambda v: f"{v} €"),
    "typeset": text().replace("-", "−").replace("980", "９８０"),
    "title": "Survey of 2024\n\n" + text(),
    "padded title": "Survey,,\n,,\n" + text(),
    "comments": "# made by hand\n" + with_line(3, "# checked"),
    "separator line": "sep=;\n" + text(";"),
    "numpy header": "# " + text(" "),
    "numpy header and commas": "# " + text(),
    "blank rows": with_line(3, "\n  \n,,") + "\n,,\n\n",
    "gap under the header": with_line(1, ""),
    "trailing delimiter": text().replace("\n", ",\n"),
    "trailing delimiter in data": text().replace("\n", ",\n").replace("y,", "y"),
    "row numbers": numbered(",a,b,y"),
    "ids": numbered("PersonId,a,b,y"),
    "row names from R": numbered('"a" "b" "y"', " "),
    "total": numbered("No.,a,b,y") + "\nTotal,4.7,7102,14",
    "totals and a remark": numbered("No.,a,b,y") + "\nTotal,4.7,7102,14\nAverage,1,1420,3\nSource: survey,,,",
    "statistics": numbered("S.No,a,b,y") + "\nClass average,1,1420,3\nStd Dev,1.4,420,1.8\nMax,1.8,2100.5,5",
    "sums with no label": numbered("Student No,a,b,y") + "\n,4.714,7102.125,14",
    "an id is missing": numbered("id,a,b,y").replace("\n2,", "\n,"),
    "remark below a gap": text() + ",,\nSource: survey,,\nMay 2024,,",
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_same_arrays(load, form):
    assert_clean(load(FORMS[form]))


@pytest.mark.parametrize("content", [text(header=()), text(";", german, ()), "Title\n" + text("\t", header=())])
def test_no_header(load, content):
    assert_clean(load(content), ["column1", "column2"])


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ["价格 $", "<b>'x'"]),
        ("utf-8", ["µm", "℃"]),
        ("gbk", ["房屋面积", "价格"]),
        ("big5", ["房屋面積", "價格"]),
        ("cp932", ["身長", "たいじゅう"]),
        ("cp1251", ["площадь", "цена"]),
        ("cp1252", ["Preis in €", "Fläche in m²"]),
        ("cp1252", ["âge", "durée"]),
    ],
)
def test_names_come_through_as_typed(load, encoding, names):
    content = text(header=[*names, "y"]).encode(encoding)
    assert_clean(load(content), names)
    assert_clean(load(content, encoding=encoding), names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b,y\n", "no rows"),
        (with_line(3, "1,oops,2"), "row 4, column 'b': 'oops' is not a number"),
        ("T\n\n" + with_line(3, " \n1,oops,2"), "row 7, column 'b'"),
        (with_line(1, "1,oops,2"), "row 2, column 'b'"),
        (with_line(1, "m,kg,s"), "row 2, column 'a'"),
        (with_line(3, "1,inf,2"), "row 4, column 'b': the number is infinite"),
        ("a,b,y\n1.5,1,1\n(2.5),2,2\n(3),4,4\n4.5-,3,3\n(7),5,8", "row 3, column 'a': '.2.5.' is not a number"),
        (with_line(3, "1,2"), "row 4 has 2 cells"),
        ("1,2\n" + text(header=()), "row 1 has 2 cells"),
        (with_line(3, "5%,1,2"), "column 'a'.*not written like"),
        ('a,y\n"1,200",1\n"3,400",2\n"5,100",4', "'1,200'.*set decimal"),
        ("a;y\n1.200;1\n3.400;2\n5.100;4", "'1.200'.*set decimal"),
        ("a;y\n1.5;1\n3,5;2\n5;4", "decimal point but '3,5'"),
        ("x,2019,2020\n" + text(header=()), "set header"),
        ("0,1,2\n" + text(header=()), "set header"),
        ('y,note\n1,"open\n2,b\n3,c\n4,"d"\n5,e', "quote"),
        ("a,y\n1,2\n2,2\n3,2", "same in every row; set target"),
        ("a,y,id\n1,2,1\n2,5,2\n3,4,3", "row numbers; set target"),
        ("a,y\n1,Ann\n2,Bo\n3,Cy", "free text.*set target"),
        (bytes(range(256)) * 4, "t.csv"),
        ("1," * 20_000 + "1", "limits"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_doubt_and_damage_are_named(load, content, message):
    with pytest.raises(InputError, match=message):
        design(load(content))


def test_options_settle_the_doubts(load):
    grouped = "a;y\n1.200;1\n3.400;2\n5.100;4"
    assert design(load(grouped, decimal=",")).x[:, 0].tolist() == [1200, 3400, 5100]
    assert design(load(grouped, decimal=".")).x[:, 0].tolist() == [1.2, 3.4, 5.1]
    assert_clean(load("x,2019,2020\n" + text(header=()), header=True), ["x", "2019"])
    assert len(load("0,1,2\n" + text(header=()), header=False)) == 6
    assert_clean(load(text("^"), delimiter="^"))
    assert design(load("n,y\n1,1\n2,2\n3+,4\n1,5", categories="n")).features == ["n[2]", "n[3+]"]


def test_dashes_among_labels_are_labels(load):
    made = design(load("test,ill\n+,+\n-,-\n-,+\n+,-\n-,-"))
    assert (made.x[:, 0].tolist(), made.y.tolist()) == ([1, 0, 0, 1, 0], [1, 0, 1, 0, 0])


def test_unreadable_paths(tmp_path, load, monkeypatch):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(InputError, match="check the path"):
            read(path)
    monkeypatch.setattr("jaxgd.tables.table.MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        load(text())


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Survey"], [], [None, "a", "b", "y"], *([None, *row] for row in ROWS)]:
        book.active.append(row)
    other = book.create_sheet("typed")
    for row in [["a", "y"], [1.234, 1], ["2,5", 2], [3.456, 4]]:
        other.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert_clean(read(path))
    assert read(path).rows[0] == 4
    assert design(read(path, sheet=2, decimal=",")).x[:, 0].tolist() == [1.234, 2.5, 3.456]
    with pytest.raises(InputError, match="did you mean 'typed'"):
        read(path, sheet="type")


def test_a_workbook_keeps_its_errors_dates_and_whole_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["day", "ratio", 2019, "y"])
    for n, ratio in enumerate([0.5, "#N/A", "#DIV/0!", 1.5, 2.5], 1):
        book.active.append([datetime.date(2024, 1, n), ratio, n, n * n])
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 4, column 'ratio': '#DIV/0!' is not a number"):
        design(read(path, header=True))
    with pytest.raises(InputError, match="'day': it holds dates"):
        design(read(path, header=True), features=["2019", "day"])
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="limit"):
        read(path)


def test_tables_in_memory():
    columns = {"a": X[:, 0], "b": pd.Series(X[:, 1], index=range(5, 10)), "y": list(Y)}
    assert_clean(read(columns))
    assert_clean(read(pd.DataFrame(ROWS, columns=list("aby")).astype({"a": str, "y": "Int64"})))
    assert_clean(read(np.array(ROWS)), ["column1", "column2"])
    assert_clean(read(ROWS), ["column1", "column2"])
    for bad in (np.zeros(3), {"a": [1, 2], "b": [1]}, {"a": 1}, None, [[1, 2], [3]], {}):
        with pytest.raises(InputError):
            read(bad)


@pytest.fixture(scope="module")
def large():
    values = np.random.default_rng(0).normal(size=(25_000, 3)) * [1e-7, 1, 1e9]
    return values, "a,b,y\n" + "".join(",".join(map(repr, row)) + "\n" for row in values.tolist())


@pytest.mark.parametrize(
    "resave",
    [
        str.encode,
        lambda t: t.replace(",", ";").replace(".", ",").encode("utf-16"),
        lambda t: t.replace(",", "  ").encode(),
        lambda t: (t + "NA,1,2\n\n").encode("utf-8-sig"),
        lambda t: (t + " \n# café\n").encode(),
        lambda t: ("# 价格\n" + t).encode("gbk"),
    ],
)
def test_large_files_are_read_to_the_last_bit(load, large, resave):
    made = design(load(resave(large[1])))
    chex.assert_trees_all_equal(np.column_stack([made.x, made.y]), large[0])


@pytest.mark.parametrize("shift", range(3))
def test_a_letter_may_lie_across_the_end_of_the_beginning(load, shift):
    content = "a" * shift + "x,town\n" + "1,北京北京北京北京北京北京北京北京北京北京\n" * 20_000
    assert load(content).columns["town"].labels == ["北京" * 10]


def test_a_legacy_letter_far_down_asks_for_the_encoding(load, large):
    content = (large[1] + "# café\n").encode("cp1252")
    with pytest.raises(InputError, match="set encoding"):
        load(content)
    assert len(load(content, encoding="cp1252")) == 25_000


def test_a_stray_word_far_down_is_found(load, large):
    with pytest.raises(InputError, match="row 25002, column 'b'"):
        design(load(large[1] + "1,oops,2\n"))


def test_a_clean_file_needs_no_heavy_import(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b,y\n1.5,u,no\n2,v,yes\n3,u,no\nNA,v,no\n")
    code = "import sys, jaxgd.tables as t; t.design(t.read(sys.argv[1])); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert not {"pandas", "formulaic", "python_calamine"} & set(done.stdout.split())


PIECES = [
    *',,,;\t \n\n\n\r""#.-e$%é\0\ufeff',
    "1",
    "2",
    "0",
    "3.5",
    "1,234",
    "NA",
    "yes",
    "No",
    "inf",
    "٣",
    "Total",
]
CELLS = st.lists(st.sampled_from(PIECES), max_size=2).map("".join) | st.sampled_from(["1", "2", "3.5"])
GRIDS = st.lists(st.lists(CELLS, min_size=3, max_size=3).map(",".join), max_size=8).map("\n".join)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    content=st.binary() | (GRIDS | st.lists(st.sampled_from(PIECES)).map("".join)).map(str.encode),
    header=st.sampled_from([None, True, False]),
    decimal=st.sampled_from([None, ".", ","]),
)
def test_any_file_ends_in_arrays_or_a_message(tmp_path_factory, content, header, decimal):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_bytes(content)
    try:
        made = design(read(path, header=header, decimal=decimal))
    except InputError as error:
        assert str(path) in str(error)
    else:
        chex.assert_shape(made.x, (len(made.y), len(made.features)))
        assert np.isfinite(made.x).all() and np.isfinite(made.y).all()
