"""An agent loop small enough to follow, on the seams that every adapter uses."""

from click.testing import CliRunner

from ccs_core.calls import Guard
from ccs_core.cli import main


class Chat:
    def __init__(self, core, name="ana", *, lasting=True, run=None, **options):
        self.core, self.lasting = core, lasting
        self.agent = Guard(core=core, **options).agent(name, run=run)
        self.messages = []

    def ask(self, *said, keep=None, injected=()):
        """One model call, after `keep` has truncated the chat. Returns the notice."""
        self.messages += said
        if keep is not None:
            self.messages = self.messages[max(len(self.messages) - keep, 0) :]
        with self.agent.showing():
            fresh = [str(self.core.current().read(key).value) for key in injected]
        prompt = [*fresh, *self.messages]
        notice = self.agent.before_model_call(prompt, lasting=self.lasting, fresh=fresh)
        if notice and self.lasting:
            self.messages.append(notice)
        return notice

    def call(self, name, work=lambda view: "ok", /, **arguments):
        with self.agent.tool_call(name, arguments=arguments) as call:
            result = work(self.core.current())
        self.messages.append(call.refusal or str(result))

    def read(self, key):
        self.call("read", lambda view: view.read(key).value)

    def write(self, key, value, **how):
        self.call("write", lambda view: view.write(key, value, **how) and "Saved.")


def kinds(core, **settings):
    return [finding.kind for finding in core.doctor(**settings).findings]


def the_finding(core, kind, **settings):
    (finding,) = core.doctor(**settings).findings
    assert finding.kind == kind
    assert finding.evidence
    assert finding.fix
    return finding


def all_kinds(core, **settings):
    found = core.doctor(**settings)
    return [one.kind for one in (*found.findings, *found.suspicions)]


def ccs(core, *arguments):
    core.trace()
    return CliRunner().invoke(main, [*arguments, "--url", core.url])


def undone(core, finding):
    """Run the command that a finding gives. After that, the doctor has no more to say of it."""
    done = ccs(core, *finding.undo.split()[1:])
    assert done.exit_code == 0, done.output
    for key in finding.keys:  # A store that the command can't reach gets the value now.
        core.engine.keyspace.head(key)
    assert finding.id not in [one.id for one in core.doctor().findings]
