"""Images, labels, devices and tracing. Importing the package does not start JAX."""
