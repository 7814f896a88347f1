"""A learner that is given a secret."""

from own_learners import Climber


class Licensed(Climber):
    def __init__(self, spec, token):
        assert token.startswith("zq")
        super().__init__(spec)
