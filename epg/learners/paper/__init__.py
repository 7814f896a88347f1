"""The `paper` loss of Houthooft et al. 2018."""
