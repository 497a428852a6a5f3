from importlib import import_module

import pytest


def pytest_addoption(parser):
    parser.addoption("--app", default="fixed", choices=["faulty", "fixed", "refactored"])


@pytest.fixture
def app(request):
    return import_module(f"examples.incidents.{request.config.getoption('--app', 'fixed')}")
