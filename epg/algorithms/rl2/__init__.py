"""RL²: a recurrent policy whose memory adapts to a task."""
