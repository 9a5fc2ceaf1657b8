"""One adapter for each coding CLI. `registry` lists them."""
