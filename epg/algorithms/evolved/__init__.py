"""One policy, trained under an evolved `critic` loss for as long as the user likes."""
