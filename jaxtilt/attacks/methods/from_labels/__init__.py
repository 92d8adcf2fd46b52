"""The default attack on a model that gives only labels."""
