"""A chat back end that builds a team for each request, and keeps each user's state in a file.

python -m examples.services.autogen_chat
"""

import asyncio
import json
import tempfile
from contextlib import chdir
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.replay import ReplayChatCompletionClient

from ccs_adapters.autogen import coherent, coverage
from examples.services.traffic import MESSAGES, check


def team_for(user):
    agents = [
        AssistantAgent(name, ReplayChatCompletionClient([reply]))
        for name, reply in (("concierge", "Noted."), ("checker", "Approved."))
    ]
    team = RoundRobinGroupChat(agents, max_turns=2, name="desk")
    return coherent(team, session=f"chat/{user}")  # The one line. It names the conversation.


async def handle(user, text):
    team, file = team_for(user), Path(f"{user}.json")
    if file.exists():
        await team.load_state(json.loads(file.read_text()))
    await team.run(task=text)
    file.write_text(json.dumps(await team.save_state()))


def main():
    async def serve():
        await asyncio.gather(*(handle(user, text) for user, text in MESSAGES))

    print(coverage(team_for("ana")))
    asyncio.run(serve())
    check(lambda user: Path(f"{user}.json").read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        main()
