name: cfm-jax
display_name: cfm-jax
contributions:
  commands:
    - id: cfm-jax.panel
      title: Denoise
      python_name: cfm_jax.napari.panel:Panel
  widgets:
    - command: cfm-jax.panel
      display_name: Denoise
