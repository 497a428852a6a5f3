from ccs_adapters.langgraph.driver import LangGraphDriver
from ccs_core.conformance import Call, Role, ScriptedModel


def test_a_roles_window_summarises_early_results_away(core, tmp_path):
    def echo(text: str) -> str:
        """Say it back."""
        return text

    turns = ([Call("echo", {"text": f"result {number}"})] for number in range(6))
    model = ScriptedModel(turns)
    LangGraphDriver(tmp_path, {"core": core}, "any").run([Role("ana", model, [echo], window=4)])
    assert "result 0" in model.prompts[1].text
    assert "result 0" not in model.prompts[-1].text
    assert "result 5" in model.prompts[-1].text
