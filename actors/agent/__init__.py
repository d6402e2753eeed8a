"""The built-in agents. They use only the public `Turn`, so yours can do all that they do."""

from .echo import echo
from .llm import llm_agent

__all__ = ["echo", "llm_agent"]
