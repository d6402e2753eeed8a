"""One module a scenario. To add one, give it a `SCENARIO` and list it here."""

from bench.scenarios import acp_cancel, acp_start, ask, board, pubsub, send, steps, stream, tell

SCENARIOS = {module.SCENARIO.name: module.SCENARIO for module in (send, stream, steps, ask, tell)}
SCENARIOS |= {scenario.name: scenario for scenario in (*board.SCENARIOS, pubsub.SCENARIO)}
SCENARIOS |= {module.SCENARIO.name: module.SCENARIO for module in (acp_start, acp_cancel)}
