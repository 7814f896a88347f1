"""The `critic` loss: a critic trained on the lifetime's history gives the policy's gradient."""
