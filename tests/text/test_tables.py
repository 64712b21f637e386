from jaxrl.text.tables import aligned, printable

TABLE = [("name", "n", "note"), ("a\x1b", "100", "ok")]


def test_columns_are_as_wide_as_their_cells_once_those_are_spelled_out():
    assert aligned(TABLE) == ["name     n  note", r"a\x1b  100    ok"]
    assert aligned(TABLE, str.ljust) == ["name   n    note", r"a\x1b  100  ok"]


def test_only_control_characters_are_spelled_out():
    assert printable("é\\\n\u202e") == r"é\\n\u202e"
