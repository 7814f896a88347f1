"""Several agents in one environment, whose policies each learn by themselves."""
