"""The objective of MAML and ProMP on one task, and its derivatives, as JAX functions.

θ₀ = θ,  θₖ₊₁ = θₖ - α ∇Lₖ(θₖ),  J(θ, α) = L(θ_K) + η meanₖ KL(old ‖ θₖ) + β KL(old ‖ θ_K)

Lₖ is the inner objective on batch k, and L the outer one on the last batch (Finn et al. 2017,
Eq. 4; Rothfuss et al. 2019, Eq. 13). No gradient is stopped: a first-order step is `held`.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from epg.algorithms.maml.spec import (
    LossMetrics,
    MetaParams,
    ModelSpec,
    Penalties,
    Rows,
    Sample,
    TaskData,
)
from epg.rl.distribution import Distribution, outputs, tensors_of, times_fisher
from epg.rl.network import is_forbidden
from epg.rl.ppo import plain_policy_loss, surrogate


@dataclass(frozen=True)
class MetaLosses:
    model: ModelSpec

    def policy(self, weights: Array, rows: Rows) -> Distribution:
        net, shapes = self.model.net, self.model.shapes
        *tensors, log_std = tensors_of(weights, [*net.layout, (shapes.continuous,)])
        policy = Distribution(shapes, outputs(net, tensors, rows.observation), log_std)
        return policy.without(is_forbidden(rows.output))

    def inner_loss(self, weights: Array, sample: Sample) -> tuple[Array, Array]:
        """-mean(A log π) or -mean(A π / π_old), and the policy's outputs [T, A].

        At π_old the two have the same gradient, but not the same Hessian.
        """
        rows = self.model.rows_of(sample.table)
        new = self.policy(weights, rows)
        log_prob = new.log_prob(rows.action)
        if not self.model.inner_ratio:
            return -(log_prob * rows.advantage).mean(), new.output
        log_ratio = log_prob - self._acted(sample).log_prob(rows.action)
        return plain_policy_loss(log_ratio, rows.advantage), new.output

    def inner_gradient(self, weights: Array, sample: Sample) -> tuple[Array, Array]:
        gradient, output = jax.grad(self.inner_loss, has_aux=True)(weights, sample)
        return gradient, output

    def adapted(self, params: MetaParams, data: TaskData) -> tuple[Array, Array]:
        """θ_K, and the mean inner KL."""

        def step(weights: Array, sample: Sample) -> tuple[Array, Array]:
            gradient, output = self.inner_gradient(weights, sample)
            new = Distribution(self.model.shapes, output, weights[self.model.net.size :])
            return weights - params.rates * gradient, self._acted(sample).kl(new).mean()

        weights = params.weights - params.rates * data.held
        if data.inner is None:
            return weights, jnp.zeros(())
        weights, kls = jax.lax.scan(step, weights, data.inner)
        return weights, kls.mean()

    def measures(self, params: MetaParams, penalties: Penalties, data: TaskData) -> LossMetrics:
        weights, inner_kl = self.adapted(params, data)
        rows, old = self.model.rows_of(data.outer.table), self._acted(data.outer)
        new = self.policy(weights, rows)
        log_ratio = new.log_prob(rows.action) - old.log_prob(rows.action)
        objective = "clip" if self.model.clipped else "plain"
        loss = surrogate(objective, log_ratio, rows.advantage, penalties.clip)
        return LossMetrics(loss, inner_kl, old.kl(new).mean())

    def objective(
        self, params: MetaParams, penalties: Penalties, data: TaskData
    ) -> tuple[Array, LossMetrics]:
        measures = self.measures(params, penalties, data)
        inner = penalties.inner_kl_weight * measures.inner_kl
        return measures.loss + inner + penalties.outer_kl_weight * measures.outer_kl, measures

    def gradient(
        self, params: MetaParams, penalties: Penalties, data: TaskData
    ) -> tuple[MetaParams, LossMetrics]:
        gradient, measures = jax.grad(self.objective, has_aux=True)(params, penalties, data)
        return gradient, measures

    def curvature(self, params: MetaParams, vector: MetaParams, data: TaskData) -> MetaParams:
        """The outer KL's Hessian times `vector`, at the parameters that acted."""
        rows = self.model.rows_of(data.outer.table)

        def policy_at(there: MetaParams) -> Distribution:
            return self.policy(self.adapted(there, data)[0], rows)

        product: MetaParams = times_fisher(self.model.shapes, policy_at, params, vector)
        return product

    def _acted(self, sample: Sample) -> Distribution:
        output = self.model.rows_of(sample.table).output
        return Distribution(self.model.shapes, output, sample.log_std)
