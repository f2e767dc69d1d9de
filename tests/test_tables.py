import csv

import numpy as np
import pytest
from pictures import save

from ifr_jax.data.people import count_in_training, read_people
from ifr_jax.data.tables import Row, read_rows
from ifr_jax.errors import UserError


@pytest.mark.parametrize("separator", "\t,; ")
@pytest.mark.parametrize("seed", range(6))
def test_rows_survive_any_way_of_saving(tmp_path, separator, seed):
    random = np.random.default_rng(seed)
    rows = random.choice(["Zoë", "a b", "x,y", "p;q", "O'Neil", "7", 'the "Rock"'], (20, 3)).tolist()
    with (tmp_path / "list").open("w", encoding=["utf-8", "utf-8-sig"][seed % 2], newline="") as file:
        ending = ["\n", "\r\n", "\n\n"][seed % 3]
        csv.writer(file, delimiter=separator, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(rows)
    assert [row.cells for row in read_rows(tmp_path / "list")] == rows


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("10 300\n\na\t1\t2\n", [Row(1, ["10", "300"]), Row(3, ["a", "1", "2"])]),
        ("a, 1,,\n,,,\nb,,2,3\n", [Row(1, ["a", "1"]), Row(3, ["b", "", "2", "3"])]),
        ("sep=;\n# note\na;1,5\n", [Row(3, ["a", "1,5"])]),
        ("a,b  1\rc 2\r", [Row(1, ["a,b", "1"]), Row(2, ["c", "2"])]),
        ("", []),
    ],
)
def test_rows_keep_their_line_numbers_and_columns(tmp_path, text, rows):
    assert read_rows(save(tmp_path / "list", text)) == rows


def test_an_unreadable_list_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.txt"):
        read_rows(tmp_path / "absent.txt")
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_rows(save(tmp_path / "list", "é 1".encode("utf-16")))


@pytest.mark.parametrize(
    ("text", "found", "missing"),
    [
        ("2\nAda_L\t3\nBo C\t1\n", {"Ada_L", "Bo C"}, []),
        ("2\n7\nBo C\n", {"2", "7", "Bo C"}, []),
        ("name,faces\n7,2\nNobody,1\n", {"7"}, ["Nobody"]),
        (",name,faces\n2,Ada_L,7\n7,Bo C,2\n", {"Ada_L", "Bo C"}, []),
        ("count;Person\n7;2\n", {"2"}, []),
        ("Bo C 7\nAda_L 2\n", {"Ada_L", "Bo C"}, []),
        ("Zoe\u0308\n", {"Zoë"}, []),
    ],
)
def test_lists_of_people(tmp_path, text, found, missing):
    known = ["Ada_L", "Bo C", "2", "7", "Zoë"]
    assert read_people(save(tmp_path / "people", text), known) == (found, missing)


@pytest.mark.parametrize(
    ("names", "trained_on", "count"),
    [
        (["Ada_L", "Zoë", "Bo"], ["ada l", "Zoe\u0308", "Cy"], 2),
        (["Ada"], ["Bo"], 0),
        (["s1", "s2"], ["s3"], 0),
        (["Ada"], None, None),
        (["Ada"], [], None),
        ([], ["Ada"], None),
        (["Ada"], ["0", "1"], None),
        (["0", "1"], ["0", "1", "2"], None),
        (["Ada"], ["m.0107_f", "m.01b7h8"], None),
    ],
)
def test_who_was_in_the_training_set_is_counted_only_where_it_can_be_known(names, trained_on, count):
    assert count_in_training(names, trained_on) == count
