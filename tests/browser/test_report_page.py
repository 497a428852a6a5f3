import pytest
from selenium.webdriver import ActionChains, Keys

from ccs_core import CoherenceAdapterCore, StaleView
from ccs_core.ledger.trace import event
from ccs_core.protocol.records import Author
from tests.incidents.support import race


def find(page, selector):
    return page.find_elements("css selector", selector)


def texts(page, selector):
    return [element.get_property("textContent") for element in find(page, selector)]


def lane_of(page, chip):
    (lane,) = [
        lane
        for lane in find(page, ".lane")
        if 0 <= chip.rect["y"] - lane.rect["y"] <= lane.rect["height"] - chip.rect["height"]
    ]
    return lane.text


def steps(page):
    """The marked events as they are drawn, from left to right."""
    chips = sorted(find(page, ".chip.marked"), key=lambda chip: chip.rect["x"])
    assert all(chip.is_displayed() for chip in chips)
    return [(lane_of(page, chip), *chip.text.split("\n")) for chip in chips]


def test_the_stale_read_the_commit_and_the_refusal_are_in_their_lanes(core, open_report):
    race(core)
    page = open_report()
    assert steps(page) == [
        ("bob", "read v1", "plan"),
        ("ana", "write v2", "plan"),
        ("bob", "refused", "plan"),
    ]
    assert texts(page, ".tag") == ["1. stale read", "2. peer's commit", "3. refused"]
    assert texts(page, ".diff .write") == ["+ from ana", "+ from bob"]
    assert texts(page, ".diff .bad") == ["- from ana"]
    assert page.execute_script("return performance.getEntriesByType('resource')") == []


def test_filtering_by_key_and_stepping_through_conflicts(core, open_report):
    race(core)
    race(core, "Budget", names=("cy", "di"))
    page = open_report()
    find(page, "#next")[0].click()
    assert (texts(page, "#position"), steps(page)[0][0]) == (["Conflict 2 of 2"], "di")
    find(page, "#next")[0].click()
    find(page, "#filter")[0].send_keys("bud")
    assert texts(page, "#shown, #position") == ["4 of 8 events", "Conflict 1 of 1"]
    assert (texts(page, ".lane"), set(texts(page, ".chip code"))) == (["cy", "di"], {"Budget"})
    find(page, ".chip")[0].click()
    assert {"cy", "Budget", "memory"} <= set(texts(page, "#detail dd"))
    find(page, "#filter")[0].send_keys("x")
    assert (find(page, ".chip"), find(page, "#empty")[0].text) == ([], "No events.")


def test_a_finding_leads_to_its_key(core, open_report):
    race(core, "plan/other")
    with CoherenceAdapterCore(core.url, observe_only=True) as observing:
        race(observing)
    page = open_report()
    assert texts(page, ".badge")[0] == "lost-update"
    find(page, ".finding button")[0].click()
    assert set(texts(page, ".chip code")) == {"plan"}
    assert texts(page, ".tag")[-1] == "3. got through"


def test_users_text_stays_text(core, open_report):
    markup = "</script><!--<img src=x>\"'&amp;{{ 7 * 7 }}<b id=made>"
    with CoherenceAdapterCore(core.url, observe_only=True) as observing:
        race(observing, markup, (markup, "__proto__"), ("a\n", f"a\n{markup}\n", "a\n\ud800"))
    page = open_report()
    find(page, ".finding button")[0].click()
    assert find(page, "img, #made") == []
    assert texts(page, ".lane") == [markup, "__proto__"]
    assert set(texts(page, ".chip code")) == {markup}
    assert texts(page, ".finding li") == [markup]
    assert find(page, ".diff .write")[0].text == f"+ {markup}"


def test_an_empty_ledger(open_report):
    page = open_report()
    assert (find(page, "#empty")[0].text, texts(page, "#shown")) == ("No events.", ["0 events"])


def test_100_000_events_need_no_more_elements_than_ten(core, open_report):
    ana, bob = core.agent("ana"), core.agent("bob")
    ana.write("plan", "a\n")
    bob.read("plan")
    for n in range(99_996):
        core.engine.ledger.trace.add(event("read", Author(f"w{n % 300}", "r"), f"k/{n % 997}/", 0))
        if n == 50_000:
            ana.write("plan", "b\n")
    with pytest.raises(StaleView):
        bob.write("plan", "c\n")
    page = open_report()
    assert texts(page, "#shown") == ["100,000 events"]
    assert [step[1] for step in steps(page)] == ["read v1", "write v2", "refused"]
    assert texts(page, ".gap") == ["… 50,001 events …", "… 49,995 events …"]

    def in_sight():
        assert page.execute_script("return document.querySelectorAll('#timeline *').length") < 200
        return [int(chip.get_attribute("data-event")) for chip in find(page, ".chip")]

    ActionChains(page).click(find(page, "#overview")[0]).perform()
    assert 49_000 < in_sight()[0] < 51_000
    find(page, "#lanes")[0].send_keys(Keys.HOME, Keys.ARROW_RIGHT)
    assert in_sight()[0] == 1
    find(page, "#lanes")[0].send_keys(Keys.END)
    assert in_sight()[-1] == 99_999
    find(page, "#filter")[0].send_keys("plan")
    assert in_sight() == [0, 1, 50_003, 99_999]
