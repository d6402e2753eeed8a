from .kernel import *  # noqa: F403
