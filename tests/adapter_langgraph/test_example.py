import threading

from examples import langgraph_lost_update as example
from tests.support.wire import Call, Reply, WireServer


def test_the_example_loses_an_edit_and_then_keeps_both(capsys):
    assert example.main(None) == 0
    plain, wrapped = capsys.readouterr().out.split("With coherent(graph):")
    assert "Not saved:" not in plain
    assert "Not saved:" in wrapped


def test_the_example_fails_if_the_guard_does_nothing(monkeypatch):
    monkeypatch.setattr(example, "coherent", lambda graph, core: graph)
    assert example.main(None) == 1


def test_the_example_takes_a_real_model(monkeypatch):
    both_have_read = threading.Barrier(2, timeout=20)

    def answer(request):
        step = next(s for s in example.STEPS.values() if s in request.messages[0]["content"])
        results = [m["content"] for m in request.messages if m["role"] == "tool"]
        if not results or results[-1].startswith("Not saved:"):
            return Reply(calls=[Call("read_plan")])
        if results[-1] == "Saved.":
            return "done"
        if len(results) == 1:
            both_have_read.wait()
        return Reply(calls=[Call("write_plan", {"text": f"{results[-1]}\n{step}"})])

    with WireServer(answer) as wire:
        monkeypatch.setenv("OPENAI_API_BASE", wire.openai_url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        assert example.main("openai:any") == 0
