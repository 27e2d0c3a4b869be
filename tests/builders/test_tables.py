"""Tables as people save them."""

import numpy as np
import pytest

from mamdeploy.builders.samples import sampled_truth
from mamdeploy.builders.tables import read_table
from mamdeploy.builders.truth_tables import truth_table
from mamdeploy.errors import DataError, UsageError

CLEAN = "a,b,z\n0,10,-1.5\n0,20,2.25\n0.5,10,1234.5\n0.5,20,0.004\n"
A, B, Z = np.array([0, 0.5]), np.array([10, 20]), np.array([[-1.5, 2.25], [1234.5, 0.004]])
CELLS = np.column_stack([np.repeat(A, 2), np.tile(B, 2), Z.ravel()])
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": CLEAN,
    "no header": CLEAN[6:],
    "byte-order mark": "\ufeff" + CLEAN[6:],
    "windows": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CONTINENTAL,
    "thousands": CONTINENTAL.replace("1234", "1.234"),
    "separator line": "sep=;\n" + CONTINENTAL,
    "tabs": CONTINENTAL.replace(";", "\t"),
    "savetxt": "# " + CLEAN.replace(",", "  "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(";", '","') + '"\n' for line in CONTINENTAL.splitlines()),
    "titles and units": "Bench test,,\nYear,2024,\n\n" + CLEAN.replace("z\n", "z\nmm,kg,V\n"),
    "a number as the title": "2024,,\n" + CLEAN,
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "remarks": CLEAN.replace("z\n", "z,Notes\n").replace("2.25", '2.25,"checked, twice"'),
    "data frame": "".join(f"{index},{line}\n" for index, line in zip(["", *"0123"], CLEAN.split(), strict=True)),
    "notation": CLEAN.replace("-1.5", "\u22121.5").replace("0.004", "+4E-3").replace("0.5,", ".5,"),
    "any order, repeated": "a,b,z\n0.5,20,0.004\n0,20,2.25\n0.5,10,1234.5\n0,10,-1.5\n-0,20,2.25\n",
    "dash for minus": CLEAN.replace("-", "\u2013"),
    "remarks like values": "a,b,z,Notes\n0,10,-1.5,no\n0,20,2.25,2\n0.5,10,1234.5,ok\n0.5,20,0.004\n",
    "numbered": "".join(f"{index},{line}\n" for index, line in zip(["No", *"1234"], CLEAN.split(), strict=True)),
    "matrix": "Map,,\na\\b,10,20,\n0,-1.5,2.25,\n0.5,1234.5,0.004,\n",
    "rounding noise": CLEAN.replace("0.5,20", "0.5000000000000001,20"),
}
ARRAYS = {
    "one table": {"table": CELLS},
    "columns": dict(zip("abz", CELLS.T, strict=True)),
    "x and y": {"y": CELLS[:, 2], "x": CELLS[:, :2]},
    "meshgrid": dict(zip("abz", [*np.meshgrid(A, B), Z.T], strict=True)),
}


@pytest.fixture
def read(tmp_path):
    def table(text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "table.csv", **options)

    return table


def assert_is_the_grid(table):
    truth = sampled_truth(table)
    assert np.array_equal(truth.grid.axes, [A, B])
    assert np.array_equal(truth.values, Z[..., None])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_grid(read, spelling):
    table = read(SPELLINGS[spelling])
    assert_is_the_grid(table)
    assert table.outputs == ["z" if "z" in SPELLINGS[spelling] else "value" if spelling == "matrix" else "column3"]


@pytest.mark.parametrize("layout", ARRAYS)
def test_every_layout_of_arrays_gives_the_same_grid(layout, tmp_path):
    np.savez(tmp_path / "table.npz", **ARRAYS[layout])
    assert_is_the_grid(read_table(tmp_path / "table.npz"))
    assert_is_the_grid(read_table(ARRAYS[layout]))


def test_axes_and_values_are_a_grid_unless_it_is_square():
    a, b = np.array([2, 1, 0]), np.array([10, 20])
    table = read_table({"a": a, "b": b, "z": a[:, None] + b})
    assert len(table.x) == 6 and np.array_equal(table.x.sum(axis=1), table.y[:, 0])
    for source in ({"a": A, "b": B, "z": Z}, {"a": [0, 1], "b": [1, 0], "y": [[1, 0], [0, 1]]}):
        with pytest.raises(DataError, match=r"both have 2 values.*meshgrid"):
            read_table(source)
    assert read_table({"p": Z, "q": Z, "y": Z}).x.shape == (2, 4)


def test_titles_and_units_are_reported(read):
    table = read("Map;;\n\nRPM;Load;Flow\n1/min;%;m3 s-1\n1;2;3\n")
    assert (table.inputs, table.skipped) == (["RPM", "Load"], {1: "Map", 4: "1/min, %, m3 s-1"})
    for gap, outputs in (("\n", ()), ("", "Head")):
        table = read(f"Pump 7,rev B\n{gap}flow,head\n0,1\n1,2\n", outputs=outputs)
        assert (table.inputs, table.skipped) == (["flow"], {1: "Pump 7, rev B"})


@pytest.mark.parametrize("header", ["coil,NO,NC", "No,x,y", "A,B,F", "T,x,y"])
@pytest.mark.parametrize("body", ["0,0,1\n1,1,0", "F,F,T\nT,T,F"])
def test_a_header_may_hold_words_for_truth(read, header, body):
    table = truth_table(read(f"{header}\n{body}", is_logic=True))
    assert ([*table.inputs, *table.outputs], table.y.tolist()) == (header.split(","), [[1], [-1]])


def test_dont_cares_stand_for_every_value(read):
    table = truth_table(read("e,a,b,y,z\n0,X,-,0,\n1,1,,1,x\n,1,1,-,1\n1,0,0,X,X\n", outputs="y,z", is_logic=True))
    expected = {(-1, a, b): [-1, int(a == b == 1)] for a in (-1, 1) for b in (-1, 1)}
    expected |= {(1, 1, -1): [1, 0], (1, 1, 1): [1, 1]}
    assert len(table.x) == 6 and dict(zip(map(tuple, table.x.tolist()), table.y.tolist(), strict=True)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "F T\nt f",
        "x,f\n0,1\n1,0",
        "|p|q|\n|-|-|\n|0|1|\n|1|0|",
        "0,1\n1,0",
        "-1,+1\n1.0,-1.0",
        "p;q\nFALSE;True\ntrue;false",
        "No\tYES\nyes\t0",
    ],
)
def test_every_spelling_of_truth(read, text):
    table = truth_table(read(text, is_logic=True))
    assert (table.x.tolist(), table.y.tolist()) == ([[-1], [1]], [[1], [-1]])


@pytest.mark.parametrize("outputs", [["Z", "a"], "a, z", [1, 3]])
def test_outputs_keep_the_order_of_the_columns(read, outputs):
    table = read(CLEAN, outputs=outputs)
    assert (table.inputs, table.outputs) == (["b"], ["a", "z"])
    assert np.array_equal(table.y, CELLS[:, [0, 2]])


def test_unknown_and_doubled_names_are_refused(read):
    with pytest.raises(UsageError, match="no column is named 'w'; the table has 'a', 'b', 'z'"):
        read(CLEAN, outputs="w")
    with pytest.raises(UsageError, match="several columns are named 'z'"):
        read(CLEAN.replace("a,", "z,"), outputs="z")


@pytest.mark.parametrize("row", ["1;1.250", "1;1,250", "1\t1.250", "1\t1,250", "1|1.250", "1 1.250", '1,"1,250"'])
def test_a_doubtful_mark_needs_the_option(read, row):
    text = f"0{row[1]}7\n{row}\n"
    with pytest.raises(DataError, match=r"row 2 holds '1.250'.*--decimal"):
        read(text)
    assert [read(text, decimal=mark).y[1, 0] for mark in (".," if "." in row else ",.")] == [1.25, 1250]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("2.25", "n/a"), "row 5 holds 'n/a' for 'z'"),
        (CLEAN.replace("0,10", "O,10"), "row 2 holds 'O' for 'a'"),
        (CLEAN[6:].replace("0,10", "O,1O"), "row 1 holds 'O'"),
        (",3.125\n0,0\n1,2\n", "row 1 holds nothing for 'column1'"),
        ("Title\n-1,\n0,0\n1,2\n", "row 2 holds nothing for 'column2'"),
        (CLEAN.replace("2.25", "nan"), "row 3 holds 'nan'"),
        (CLEAN.replace("2.25", "1e999"), "row 3 holds inf"),
        (CLEAN.replace(",2.25", ""), "row 3 holds nothing"),
        (CLEAN.replace("2.25", "2,25"), "row 3 has a cell that the others lack"),
        ("x,y\n0,1,5\n1,2,5\n", "row 2 has more cells than the header"),
        (CONTINENTAL.replace("2,25", "2.25"), "row 3 holds '2.25'.*',' as its decimal mark"),
        ("a,b,state\n0,0,on\n1,0,off\n", "row 2 holds 'on' for 'state'"),
        (CLEAN + "\n0,20,3\n", "row 7 contradicts row 3"),
        (CLEAN + "1,10,3\n", "row 6 has a = 1, but no row has a = 1, b = 20"),
        (CLEAN + "1,20,3\n2,10,3\n2,21,3\n1,10,3\n", "row 8 has b = 21, but no row has a = 0, b = 21"),
        ("a,b,z\n0,1,1\n1,1,2\n", "'b' is 1 in every row"),
        ("t,z\n1700000000,1\n1700000001,2\n", "1700000000.0 in row 2 and 1700000001.0 in row 3.*float32"),
        ("t,r\n-40 C,84 R\n0,100\n50,119\n", "row 2 holds '-40 C'"),
        ("t,r\nC,ohm\nca. 40,n/a\n0,100\n50,119\n", "row 3 holds 'ca. 40'"),
        ("t,v\n(40),(1.5)\n0,0\n50,2\n", r"row 2 holds '\(40\)'"),
        ("(40),(1.5)\n0,0\n50,2\n", r"row 1 holds '\(40\)'"),
        ("t,v\n0,X\n1,2\n", "row 2 holds 'X'"),
        (",0,25\n1000,1,2\n2000,2,4\n", "row 1 holds nothing and then numbers; give one row for each point"),
        ("0,10,25\n1000,1,2\n2000,2,4\n", "hole.*for a matrix"),
        ("a,b,z\n0.1,0.7,1\n0.4,0.2,2\n0.9,0.5,3\n", "hole.*interpolate scattered samples"),
        ("z\n1\n2\n", "a column for each input"),
        ("a,b,z\n", "no rows of numbers"),
        ("", "no rows of numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_samples_name_the_row(read, text, message):
    with pytest.raises(DataError, match=message):
        sampled_truth(read(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,q,y\n0,1,1\n\n1,1,0\nfalse,true,false\n", "row 5 contradicts row 2"),
        ("r,a,b,y\nH,X,X,L\n0,0,0,0\n", "row 2 holds 'H'"),
        ("H,X,X,L\n0,0,0,0\n", "row 1 holds 'H'"),
        ("r,y\nH,L\n0,0\n", "row 2 holds 'H'"),
        ("ture,false\nfalse,true\n", "row 1 holds 'ture'"),
        ("p,q,y\nX,1,1\n0,X,0\n", "row 3 contradicts row 2"),
        ("X,,1\n0,0,0\n1,1,1\n", "row 2 contradicts row 1"),
        ("p q y\n0 0 1\n0 1 \n", "row 3 holds nothing"),
        ("p,q,y\n0,1,X\n", "'y' has no value"),
        ("X," * 70 + "1\n", "by row 1, .* over 65,536 rows"),
        ("p,y\n0,1\n2,1\n", "row 3 holds 2 for 'p'"),
        ("p,q,y\n0,1,1\n1,1,0\n1,0,-1\n", "'y' is 0 in row 3 and -1 in row 4"),
    ],
)
def test_bad_truth_tables_name_the_row(read, text, message):
    with pytest.raises(DataError, match=message):
        truth_table(read(text, is_logic=True))


def test_bad_arrays_and_files_are_refused(tmp_path):
    np.savez(tmp_path / "pickle.npz", x=np.array([None]))
    cases = [
        (tmp_path / "pickle.npz", "numeric arrays"),
        (tmp_path / "missing.csv", "cannot read"),
        ({"x": np.zeros((3, 2)), "y": np.zeros(4)}, r"'x' is \[3, 2\], 'y' is \[4\]"),
        ([[0, 1], [1]], "rows of one length"),
        ([[0, 1], [1, np.nan]], "row 2 holds nan"),
        (np.arange(4097)[:, None] >> np.arange(14) & 1, "may have 4,096 different rows"),
    ]
    for source, message in cases:
        with pytest.raises(DataError, match=message):
            truth_table(read_table(source))
