"""Plays Claude Code's side of the hook protocol, with the payloads of its hooks reference."""

from itertools import count

from ccs_adapters.claude_code.hook import answer

_ids = count()


class Claude:
    def __init__(self, project, session, subagent=None, *, send=answer, batches=True):
        self.project, self.send, self.batches = project, send, batches
        self.common = {
            "session_id": session,
            "transcript_path": str(project / f"{session}.jsonl"),
            "cwd": str(project),
            "permission_mode": "default",
            **({"agent_id": subagent, "agent_type": "general-purpose"} if subagent else {}),
        }
        self.context = []
        self._batch = []

    def fire(self, event, **fields):
        """Returns the reason for a denial, and keeps any added context."""
        output = self.send({**self.common, "hook_event_name": event, **fields})
        if output is None:
            return None
        ((field, specific),) = output.items()
        assert (field, specific.pop("hookEventName")) == ("hookSpecificOutput", event)
        if list(specific) == ["additionalContext"]:
            self.context.append(specific["additionalContext"])
            return None
        assert (event, specific.pop("permissionDecision")) == ("PreToolUse", "deny")
        assert list(specific) == ["permissionDecisionReason"]
        return specific["permissionDecisionReason"]

    def use(self, tool, path, *, meanwhile=None, afterwards=None, last=True, **inputs):
        """One tool call. `meanwhile` happens at its permission prompt, `afterwards` once it ran."""
        file = self.project / path
        call = {
            "tool_name": tool,
            "tool_input": {"file_path": str(file), **inputs},
            "tool_use_id": f"toolu_{next(_ids):02}",
        }
        denial = self.fire("PreToolUse", **call)
        if denial is None and (meanwhile is None or meanwhile() != "declined"):
            if tool == "Write":
                file.write_bytes(inputs["content"].encode())
            elif tool == "Edit":
                edited = file.read_text("utf-8").replace(inputs["old_string"], inputs["new_string"])
                file.write_bytes(edited.encode())
            if afterwards:
                afterwards()
            if file.exists():
                self.fire("PostToolUse", **call, tool_response={"filePath": str(file)})
        self._batch.append({**call, "tool_response": denial or "…"})
        if last:
            self.end_batch()
        return denial

    def end_batch(self, *calls):
        if self.batches:
            self.fire("PostToolBatch", tool_calls=[*self._batch, *calls])
        self._batch = []

    def read(self, path="CLAUDE.md", **options):
        return self.use("Read", path, **options)

    def write(self, content, path="CLAUDE.md", **options):
        return self.use("Write", path, content=content, **options)

    def edit(self, old, new, path="CLAUDE.md", **options):
        return self.use("Edit", path, old_string=old, new_string=new, replace_all=False, **options)

    def prompt(self):
        self.fire("UserPromptSubmit", prompt="Go on.")
