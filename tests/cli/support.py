from unittest import mock

import pytest

from jaxrl.cli.flags import Parser
from jaxrl.cli.main import main


class _Reading(Exception):
    pass


def parser_of(command):
    """The parser that a command builds, taken as it is about to read its arguments."""
    with mock.patch.object(Parser, "read", autospec=True, side_effect=_Reading) as read, pytest.raises(_Reading):
        main([command])
    return read.call_args.args[0]
