"""The `credit` loss: PPO with an evolved advantage."""
