"""The principal components of images."""
