from benchmarks import pages
from benchmarks.race import report


def test_the_ratio_pairs_rounds_and_the_share_is_of_jaxrls_time():
    def side(*seconds):
        return {"runs": [{"seconds": x, "limit_seconds": 0.5, "mean_return": 7} for x in seconds]}

    case = {"steps": 100, "precision": "float32", "libraries": {"jaxrl": side(1, 2, 4), "rejax": side(3, 2, 8)}}
    row = report.tables({"0.1": {"speed": {"case": case}}})["speed"].splitlines()[-1]
    assert row == "| `case` | 0.1 | 50 | 7 | 25% (12 to 50) | rejax | 33 | 7 | 2.00x (1.00 to 3.00) |"


def test_steps_that_only_reset_do_not_count_and_each_case_names_its_processor():
    run = {"seconds": 1, "limit_seconds": 0.5, "mean_return": 7}
    libraries = {"jaxrl": {"runs": [run | {"idle_steps": 20}]}, "sbx": {"runs": [run]}}
    case = {"steps": 100, "precision": "float32", "libraries": libraries, "hardware": "Intel(R) Xeon(R) 3, 2 cores"}
    row = report.tables({"0.1": {"speed": {"case": case}}})["speed"].splitlines()[-1]
    assert row == "| `case` | 0.1, Xeon | 80 | 7 | 50% (50 to 50) | SBX | 100 | 7 | 0.80x (0.80 to 0.80) |"


def test_rewriting_a_page_touches_only_the_named_section(tmp_path):
    page, rest = tmp_path / "page.md", "<!-- end -->\nprose\n<!-- b -->\nold\n<!-- end -->\n"
    page.write_text(f"<!-- a -->\n{rest}")
    for table in ("first", "second"):
        pages.rewrite(page, {"a": table})
        assert page.read_text() == f"<!-- a -->\n\n{table}\n\n{rest}"
