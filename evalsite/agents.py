"""What a Python agent of your own imports."""

from trials.runner.agents.python_class.agent import OwnAgent as Agent
from trials.runner.agents.python_class.agent import Result, Task

__all__ = ["Agent", "Result", "Task"]
