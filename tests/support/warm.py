"""`python -m MODULE` without the seconds that it takes to import a framework.

A server does the imports once and nothing else, and each run is a fork of it: a real process, which
shares nothing with the test's, and exits or is killed as any other. Runs take turns, so processes
that have to race need `subprocess`, as does a test that is about a fresh interpreter.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from pkgutil import resolve_name

FORKS = sys.platform == "linux"  # Windows has no fork, and macOS's libraries don't survive one.
STREAMS = ("stdin", "stdout", "stderr")

_servers = {}
_turn = threading.Lock()


def run(module, *arguments, imports, input="", env=None, timeout=120):
    """Like `subprocess.run`, capturing text. `imports` are names for `pkgutil.resolve_name`."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    env = {**(env or os.environ), "PYTHONPATH": os.pathsep.join(sys.path)}
    if not FORKS:
        text = {"capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run(command, input=input, env=env, timeout=timeout, **text)
    with _turn, tempfile.TemporaryDirectory() as folder:
        stdin, *outputs = files = [Path(folder, name) for name in STREAMS]
        stdin.write_text(input)
        request = [command[2:], env, os.getcwd(), list(map(str, files)), timeout]
        status = _ask(_server(tuple(imports), env), request)
        stdout, stderr = (file.read_text(errors="replace") for file in outputs)
    if status == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(command, timeout, stdout, stderr)
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def _server(imports, env):
    """Only the latest is kept, since tests come framework by framework."""
    if imports not in _servers:
        stop()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        _servers[imports] = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *imports], env=env, process_group=0, **pipes
        )
    return _servers[imports]


def _ask(server, request):
    try:
        print(json.dumps(request), file=server.stdin, flush=True)
        return int(server.stdout.readline())
    except BaseException:
        stop()  # Or the next run would get this one's answer.
        raise


@atexit.register
def stop():
    while _servers:
        _, server = _servers.popitem()
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


def _serve(imports):
    answers = os.dup(1)
    os.dup2(2, 1)  # An import may print.
    gc.disable()
    for name in imports:
        resolve_name(name)
    gc.freeze()
    gc.enable()
    sys.stdout.flush()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            os.close(answers)
            _become(*json.loads(line))
            return
        os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _become(argv, env, folder, files, timeout):
    signal.alarm(timeout)
    for descriptor, path in enumerate(files):
        with open(path, "w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    sys.modules.pop(argv[0], None)  # It may be among the imports, and is now to run as the program.
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve(sys.argv[1:])
