"""The short rule is read back from its sentence, and held against the fit."""

import re

import numpy as np
import pandas as pd
import pytest

import kbrl_stats as ks


def described(best):
    """The log's states, the policy's actions there, and the rule's sentence or None."""
    rng = np.random.default_rng(0)
    states = pd.DataFrame(
        {
            "wear": rng.uniform(-5, 5, 3000),
            "load": rng.integers(0, 8, 3000) * 1500,
            "site": rng.choice(["east", "north", "south"], 3000),
        }
    )
    wanted = best(states)
    actions = rng.choice(np.unique(wanted), len(states))
    log = states.assign(action=actions, reward=1.0 * (actions == wanted))
    data = ks.read_transitions(log, states=list(states), single_decisions=True)
    appraisal = ks.Appraisal(ks.KBRL(0, 0.06).fit(data))
    sentence = next((each for each in appraisal.findings if each.startswith("Roughly")), None)
    return states, appraisal.fit.policy(data.states), sentence


def followed(sentence, states):
    *clauses, last = sentence.partition(". This rule")[0].split("; otherwise ")
    names, holds = [], []
    for clause in clauses:
        name, condition = re.search("“(.*)” if (.*)", clause).groups()
        condition = re.sub(
            r" is (\w+)", r" == '\1'", re.sub(r"is not (\w+)", r"!= '\1'", condition)
        )
        for old, new in (", or if", " or"), ("≥", ">="), ("−", "-"), (",", ""):
            condition = condition.replace(old, new)
        names.append(name)
        holds.append(states.eval(condition))
    return np.select(holds, names, last.strip("“”"))


POLICIES = {
    "a corner": lambda s: np.where((s.wear > -2) & (s.load > 6000), "fix", "run"),
    "a category": lambda s: np.where((s.site != "north") & (s.wear > 1), "fix", "run"),
    "a slope": lambda s: np.where(s.wear + s.load / 2000 > 4, "fix", "run"),
    "three actions": lambda s: np.select([s.wear > 2, s.load > 7000], ["fix", "slow"], "run"),
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_rule_agrees_as_often_as_it_says(name):
    states, policy, sentence = described(POLICIES[name])
    agreement = np.mean(followed(sentence, states) == policy)
    assert agreement >= 0.9
    assert 100 * agreement == pytest.approx(float(re.search(r"(\d+)%", sentence)[1]), abs=1)


def test_one_condition_is_not_padded_with_others():
    sentence = described(lambda s: np.where(s.site == "east", "fix", "run"))[2]
    assert sentence.startswith("Roughly, it takes “fix” if site is east; otherwise “run”.")


@pytest.mark.parametrize("share", [0.5, 0.08])
def test_a_chequered_policy_gets_no_rule_even_if_one_action_is_rare(share):
    def best(s):
        return np.where((s.wear / 4 + 0.37 * s.load / 1500) % 1 < share, "fix", "run")

    _, policy, sentence = described(best)
    assert len(set(policy)) == 2
    assert sentence is None
