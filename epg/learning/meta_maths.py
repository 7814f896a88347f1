"""The objective of MAML and ProMP on one task, and its derivatives, as JAX functions.

θ₀ = θ,  θₖ₊₁ = θₖ - α ∇Lₖ(θₖ),  J(θ, α) = L(θ_K) + η meanₖ KL(old ‖ θₖ) + β KL(old ‖ θ_K)

Lₖ is the inner objective on batch k, and L the outer one on the last batch (Finn et al. 2017,
Eq. 4; Rothfuss et al. 2019, Eq. 13). No gradient is stopped: a first-order step is `held`.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from epg.learning.meta_recipe import Evidence, Measures, MetaForm, Origin, Penalties, Sample
from epg.losses.ppo import plain_policy_loss, surrogate
from epg.nets.distribution import Distribution, times_fisher
from epg.nets.forward import outputs, tensors_of


@dataclass(frozen=True)
class MetaMaths:
    form: MetaForm

    def policy(self, weights: Array, observation: Array) -> Distribution:
        net, shapes = self.form.net, self.form.shapes
        *tensors, log_std = tensors_of(weights, [*net.layout, (shapes.continuous,)])
        return Distribution(shapes, outputs(net, tensors, observation), log_std)

    def inner_loss(self, weights: Array, sample: Sample) -> tuple[Array, Array]:
        """-mean(A log π) or -mean(A π / π_old), and the policy's outputs [T, A].

        At π_old the two have the same gradient, but not the same Hessian.
        """
        rows = self.form.rows_of(sample.table)
        new = self.policy(weights, rows.observation)
        log_prob = new.log_prob(rows.action)
        if not self.form.inner_ratio:
            return -(log_prob * rows.advantage).mean(), new.output
        log_ratio = log_prob - self._acted(sample).log_prob(rows.action)
        return plain_policy_loss(log_ratio, rows.advantage), new.output

    def inner_gradient(self, weights: Array, sample: Sample) -> tuple[Array, Array]:
        gradient, output = jax.grad(self.inner_loss, has_aux=True)(weights, sample)
        return gradient, output

    def adapted(self, origin: Origin, evidence: Evidence) -> tuple[Array, Array]:
        """θ_K, and the mean inner KL."""

        def step(weights: Array, sample: Sample) -> tuple[Array, Array]:
            gradient, output = self.inner_gradient(weights, sample)
            new = Distribution(self.form.shapes, output, weights[self.form.net.size :])
            return weights - origin.rates * gradient, self._acted(sample).kl(new).mean()

        weights = origin.weights - origin.rates * evidence.held
        if evidence.inner is None:
            return weights, jnp.zeros(())
        weights, kls = jax.lax.scan(step, weights, evidence.inner)
        return weights, kls.mean()

    def measures(self, origin: Origin, penalties: Penalties, evidence: Evidence) -> Measures:
        weights, inner_kl = self.adapted(origin, evidence)
        rows, old = self.form.rows_of(evidence.outer.table), self._acted(evidence.outer)
        new = self.policy(weights, rows.observation)
        log_ratio = new.log_prob(rows.action) - old.log_prob(rows.action)
        objective = "clip" if self.form.clipped else "plain"
        loss = surrogate(objective, log_ratio, rows.advantage, penalties.clip)
        return Measures(loss, inner_kl, old.kl(new).mean())

    def objective(
        self, origin: Origin, penalties: Penalties, evidence: Evidence
    ) -> tuple[Array, Measures]:
        measures = self.measures(origin, penalties, evidence)
        inner = penalties.inner_kl_weight * measures.inner_kl
        return measures.loss + inner + penalties.outer_kl_weight * measures.outer_kl, measures

    def gradient(
        self, origin: Origin, penalties: Penalties, evidence: Evidence
    ) -> tuple[Origin, Measures]:
        gradient, measures = jax.grad(self.objective, has_aux=True)(origin, penalties, evidence)
        return gradient, measures

    def curvature(self, origin: Origin, vector: Origin, evidence: Evidence) -> Origin:
        """The outer KL's Hessian times `vector`, at the origin that acted."""
        observation = self.form.rows_of(evidence.outer.table).observation

        def policy_at(there: Origin) -> Distribution:
            return self.policy(self.adapted(there, evidence)[0], observation)

        product: Origin = times_fisher(self.form.shapes, policy_at, origin, vector)
        return product

    def _acted(self, sample: Sample) -> Distribution:
        output = self.form.rows_of(sample.table).output
        return Distribution(self.form.shapes, output, sample.log_std)
