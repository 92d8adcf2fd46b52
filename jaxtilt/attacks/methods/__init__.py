"""One file for each attack, under its published name."""
