"""A thin module for each format that has a library of its own. `formats.TABLE` lists them."""
