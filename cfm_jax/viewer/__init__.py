"""The page of `cfm view`. It shows what `cfm_jax.inference` computes, and computes nothing new."""
