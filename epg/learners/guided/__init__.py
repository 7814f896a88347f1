"""The `guided` loss: a base loss, and imitation of an evolved teacher."""
