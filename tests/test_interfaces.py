import inspect

from benchmarks import command, interfaces


def test_every_call_fits_the_function_that_measures_it():
    for case in interfaces.CALLS:
        inspect.signature(getattr(interfaces, case.kind)).bind(case, **case.given)
        assert case.label.count("; ") == 1 and not case.differences(case.settings())


def test_a_call_is_measured_and_shown(capsys):
    given = command.new_parser("", "", interfaces.STUDIES).parse_args(
        ["interfaces", "--only", "import jaxrl; alone", "--no-store"]
    )
    command.run(given, interfaces.STUDIES, interfaces.measure)
    assert "| `import jaxrl` | alone |" in capsys.readouterr().out
