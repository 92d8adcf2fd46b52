"""Faster forms of convolution and pooling for XLA's CPU backend.

They are tuned to what XLA is slow at today, and they define their own gradients, which rules out
``jax.jvp``. ``JAXTILT_CPU_WORKAROUNDS=0`` turns them all off: see `switch`.
"""
