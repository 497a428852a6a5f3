"""Every test here that takes `core` or `url` is a contract test: it runs on both ledgers."""

import uuid

import pytest

from ccs_core import CoherenceAdapterCore, guard_store


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").url("postgres") + f"?schema=t{uuid.uuid4().hex}"


@pytest.fixture
def open_core(url):
    cores = []

    def open_(**options):
        cores.append(CoherenceAdapterCore(url, **options))
        return cores[-1]

    yield open_
    for core in cores:
        core.close()


@pytest.fixture
def core(open_core):
    return open_core()


@pytest.fixture
def ana(core):
    return core.agent("ana")


@pytest.fixture
def bob(core):
    return core.agent("bob")


@pytest.fixture
def rows():
    return {"u1": "milk\n"}


@pytest.fixture
def notes(rows, core):
    return guard_store(rows, core=core)
