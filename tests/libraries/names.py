"""Every name in api-names.txt exists under the alias."""

import pkgutil
from pathlib import Path


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_listed_name_exists():
    lines = Path(__file__).with_name("api-names.txt").read_text().splitlines()
    names = [line for line in lines if line and not line.startswith("#")]
    assert names
    assert [name for name in names if not exists(name)] == []
