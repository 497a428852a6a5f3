"""An app with a dict and two plain tools, in each framework's real run loop."""

import pytest

from ccs_core import InvalidInput, guard_store
from ccs_core.conformance import Call, Role, runner
from ccs_core.conformance.model import ScriptedModel
from tests.support import drivers
from tests.support.processes import in_thread

PROFILES = {}


def get_profile(user: str) -> str:
    """Read a user's profile."""
    return PROFILES[user]


def set_profile(user: str, text: str) -> str:
    """Replace a user's profile."""
    PROFILES[user] = text
    return "Profile stored."


@pytest.fixture(params=drivers.WITH_AGENTS)
def race(request, core, tmp_path):
    """Ana reads, Bob writes, and Ana writes. If she is offered a repair, she takes it."""
    PROFILES["u1"] = "likes tea\n"
    results = []

    def race(declared=None, **options):
        if declared:
            options |= {"core": core, "stores": guard_store(PROFILES, core=core).tools(**declared)}
        driver = runner.load_driver(request.param)(tmp_path, options or None, "stores")
        request.addfinalizer(driver.close)

        def run(name, script):
            errors = []
            model = ScriptedModel(script, errors.append)
            in_thread(lambda: driver.run([Role(name, model, (get_profile, set_profile))]))
            assert (errors, model.finished) == ([], True)

        def bob():
            yield [Call("get_profile", {"user": "u1"})]
            yield [Call("set_profile", {"user": "u1", "text": "likes tea\nhas a dog\n"})]

        def ana():
            yield [Call("get_profile", {"user": "u1"})]
            run("bob", bob())
            prompt = yield [Call("set_profile", {"user": "u1", "text": "likes tea\nis vegan\n"})]
            results.extend(prompt.results)
            if prompt.refused:
                assert PROFILES["u1"] == "likes tea\nhas a dog\n"
                assert r'"likes tea\nhas a dog\nis vegan\n"' in prompt.results[0]
                yield [Call("set_profile", {"user": "u1", "text": BOTH})]

        run("ana", ana())
        return results[0]

    return race


GET_TOOLS_LATER = ("autogen-classic", "pydantic-ai")
BOTH = "likes tea\nhas a dog\nis vegan\n"
DECLARED = {"reads": {"get_profile": "user"}, "writes": {"set_profile": "user"}}


def test_plain_loses_a_write(race):
    race()
    assert PROFILES["u1"] == "likes tea\nis vegan\n"


def test_one_declaration_keeps_both(race):
    assert "Profile stored" not in race(DECLARED)
    assert PROFILES["u1"] == BOTH


def test_merging_keeps_both_with_no_refusal(race):
    assert race(DECLARED, on_stale_write="merge").startswith("Profile stored.")
    assert PROFILES["u1"] == BOTH


@pytest.mark.parametrize(
    ("writes", "named"),
    [
        ({"set_profil": "user"}, "the tool 'set_profil'"),
        ({"set_profile": "name"}, "the argument 'name'"),
        ({"set_profile": lambda name: name}, "the argument 'name'"),
    ],
)
def test_a_wrong_name_is_an_error_when_wrapping(race, writes, named, request, caplog, monkeypatch):
    if "tool" in named and request.node.callspec.params["race"] in GET_TOOLS_LATER:
        monkeypatch.setattr("ccs_core.log._warned", {})
        race({"writes": writes})
        assert f"{named}, which isn't here. Is it 'set_profile'?" in caplog.text
        return
    with pytest.raises(InvalidInput, match=named):
        race({"writes": writes})
    assert PROFILES["u1"] == "likes tea\n"
