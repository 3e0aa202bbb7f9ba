"""Networks, their losses, the one training loop and the two engines under it."""
