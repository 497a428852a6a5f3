import importlib
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ccs_core import MissingDependency, StaleView
from ccs_core.diagnose.spans import emit_spans
from examples.incidents import record
from tests.incidents.support import race


@pytest.fixture
def spans_of(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def spans_of(core):
        assert emit_spans(core.trace(), provider) == len(exporter.get_finished_spans())
        return exporter.get_finished_spans()

    return spans_of


def test_a_refusal_is_under_its_agent_and_links_to_the_peers_commit(memory, spans_of):
    ana, bob = memory.agent("ana", session="run-1"), memory.agent("bob", session="run-1")
    bob.read("plan")
    ana.write("plan", "hunter2")
    with pytest.raises(StaleView):
        bob.write("plan", "hunter3")
    run, lane, _, _, write, refusal = spans = spans_of(memory)
    assert (run.parent, lane.parent, refusal.parent) == (None, run.context, lane.context)
    assert [link.context for link in refusal.links] == [write.context]
    assert dict(refusal.attributes) == {
        "ccs.component": "memory",
        "ccs.agent": "bob",
        "ccs.run": "run-1",
        "ccs.key": "plan",
        "ccs.version": 1,
        "ccs.rested_on": 0,
        "ccs.detail.code": "stale_view",
    }
    assert refusal.start_time / 1e9 == pytest.approx(memory.trace()[-1].at, abs=1e-5)
    assert not any("hunter" in span.to_json() for span in spans)


def test_only_a_loss_is_an_error(memory, spans_of):
    race(memory)
    record.dead_embedder(memory)
    assert [span.name for span in spans_of(memory) if not span.status.is_ok] == ["ccs.failed-save"]


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "ccs_core.diagnose.spans")
    with pytest.raises(MissingDependency, match=r"\.\[otel\]"):
        importlib.import_module("ccs_core.diagnose.spans")
