"""Training pairs: generated scenes, augmented patches and simulated noise.

Patches are [size, size, 3] on a 0..1 scale, and are made on the device.
"""
