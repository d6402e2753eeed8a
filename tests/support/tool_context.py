"""A tool context that records what tools tell it, for calling them without a model."""

import msgspec

from tercet.actors.agent.files import READ_TOOLS, SHELL_TOOLS, WRITE_TOOLS

TOOLS = {tool.name: tool for tool in (*READ_TOOLS, *WRITE_TOOLS, *SHELL_TOOLS)}


class RecordingContext:
    def __init__(self, workspace):
        self.workspace = workspace
        self.seen = {}
        self.descriptions = []
        self.live = []
        self.proposals = []
        self.while_approving = lambda: None

    async def call(self, tool, /, **arguments):
        """Every result must fit the loop's limit, and be fit for JSON."""
        result = await TOOLS[tool].run(self, arguments)
        assert len(result) < 50_000
        msgspec.json.encode([result, self.descriptions, self.proposals, self.live])
        return result

    async def describe(self, title, *, paths=(), change=None):
        self.descriptions.append((title, paths, change))

    async def output(self, text):
        self.live.append(text)

    async def approve(self, **proposal):
        self.proposals.append(proposal)
        self.while_approving()
