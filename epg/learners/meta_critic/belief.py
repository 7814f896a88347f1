"""What a lifetime has found out about its task, step by step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from epg.learners.critic.history import History
from epg.learners.meta_critic.context import Evidence, draw
from epg.learners.meta_critic.spec import CONTEXT, Family
from epg.learners.protocol import Steps

PATIENCE = 2  # episodes without a reward, after which the search for one begins again


class Belief(NamedTuple):
    """Steps are *paid* if a reward among them is unlike the lifetime's first.

    They all are under a dense reward, or where episodes can terminate.
    """

    paid: Evidence  # of the steps that `update` has seen
    unpaid: Array  # [tasks] the misfit of the others
    recent: Evidence  # of the steps since, which `act` adds one by one
    first_reward: Array
    steps: Array  # that `update` has seen
    paid_at: Array  # how many there were when the latest paid ones came
    is_paid: Array  # lately
    gumbel: Array  # [tasks] this episode's draw from the posterior
    context: Array  # [Z]

    @classmethod
    def empty(cls, tasks: int) -> "Belief":
        none, zero, zeros = Evidence.empty(tasks), jnp.float32(0), jnp.zeros(tasks)
        return cls(none, zeros, none, zero, zero, zero, zero > 0, zeros, jnp.zeros(CONTEXT))

    def after_step(self, family: Family, step: tuple[Array, ...], counts: Array) -> "Belief":
        """`step` is (s, a, r, s′). It `counts` unless an episode ended between s and s′."""
        first_reward = jnp.where(self.steps + self.recent.steps > 0, self.first_reward, step[2])
        return self._replace(
            recent=self.recent.plus(Evidence.of(family, *(x[None] for x in step)), counts),
            first_reward=first_reward,
            is_paid=self.is_paid | (counts & (step[2] != first_reward)),
        )

    def after_update(self, family: Family, steps: Steps, history: History) -> "Belief":
        """These `steps` replace the recent ones, which lacked each episode's last."""
        first_reward = jnp.where(self.steps > 0, self.first_reward, steps.reward[0])
        are_paid = (steps.reward != first_reward).any() | history.reward_statistics.terminates
        new, count = Evidence.of(family, *steps[:4]), self.steps + len(steps.reward)
        paid_at = jnp.where(are_paid, count, self.paid_at)
        return self._replace(
            paid=self.paid.plus(new, are_paid),
            unpaid=self.unpaid + ~are_paid * new.misfit,
            recent=Evidence.empty(len(self.unpaid)),
            first_reward=first_reward,
            steps=count,
            paid_at=paid_at,
            is_paid=(paid_at > 0) & (count - paid_at < PATIENCE * history.lengths.longest),
        )

    def drawn(self, family: Family, weight: Array) -> "Belief":
        """With its context up to date."""
        paid = self.paid.plus(self.recent, self.is_paid)
        unpaid = self.unpaid + ~self.is_paid * self.recent.misfit
        return self._replace(context=draw(family, paid, unpaid, self.is_paid, weight, self.gumbel))
