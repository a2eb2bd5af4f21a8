from trials.runner.agents.base import Agent, Ending


class NopAgent(Agent):
    is_one_command = True

    def run(self, instruction: str) -> Ending:
        return Ending()
