"""Judges an imported attempt by the rules that judge our own attempts."""

from dataclasses import replace

from trials.core.faults import fault_patterns
from trials.core.outcomes import RULES, Outcome, Phase, Reason, counted_key, judge
from trials.core.records import Verdict
from trials.formats.results.found import Contents, Fault
from trials.formats.rewards import NoReward, require_counted, with_reward_text

_OUTPUT_CHARS = 16_000


def decide(contents: Contents, named_reward: str = "") -> Verdict:
    fault = contents.fault if contents.judged else _with_last_words(contents)
    reward = None
    try:
        contents = _with_reward_text(contents, named_reward)
        reward = _counted_reward(contents, named_reward)
    except NoReward as error:
        if not RULES[fault.reason].outcome:
            fault = Fault(error.reason, Phase.VERIFIER, str(error)) if contents.rewards else _without_reward(fault)
    if contents.cancelled:
        fault, reward = Fault(phase=contents.fault.phase), None
    suspect = _suspicion(contents, fault) if judge(fault.reason, reward) is Outcome.FAILED else ""
    grades = tuple(
        replace(grade, reward_key=counted_key(grade.rewards, named_reward) or "", output=grade.output[-_OUTPUT_CHARS:])
        for grade in contents.grades
    )
    return Verdict(fault.reason, fault.phase, fault.evidence, reward, suspect, grades, cancelled=contents.cancelled)


def _with_reward_text(contents: Contents, named: str) -> Contents:
    if not contents.rewards or contents.reward_text is None:
        return contents
    rewards = with_reward_text(contents.rewards, contents.reward_text, named)
    return replace(contents, rewards=rewards, grades=[replace(grade, rewards=rewards) for grade in contents.grades])


def _counted_reward(contents: Contents, named: str) -> float:
    key = require_counted(contents.rewards, named)
    # Steps with 2 points and 0 points must not average to a pass.
    if not named and key != "reward":
        for grade in contents.grades:
            if grade.rewards:
                require_counted(grade.rewards)
    return contents.rewards[key]


def _suspicion(contents: Contents, fault: Fault) -> str:
    if contents.suspect or contents.judged:
        return contents.suspect
    tested = "\n".join(grade.output for grade in contents.grades)
    return fault_patterns.suspicion(contents.agent_output, tested, fault.reason)


def _with_last_words(contents: Contents) -> Fault:
    # An agent that was cut off by the clock did not choose its last words: it may have been about to try again.
    if contents.fault.reason in (Reason.NONE, Reason.AGENT_CRASH, Reason.UNKNOWN):
        said = fault_patterns.fault_in_last_words(contents.agent_output)
        if said:
            return Fault(said.reason, Phase.AGENT, said.line)
    return contents.fault


def _without_reward(fault: Fault) -> Fault:
    if fault.reason is Reason.AGENT_CRASH:
        return Fault(Reason.UNKNOWN, fault.phase, fault.evidence)
    return Fault(Reason.REWARD_MISSING, Phase.VERIFIER, fault.evidence or "The files record no reward")
