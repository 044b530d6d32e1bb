"""Known large benchmarks as data: listed, rendered for a cluster, or run on a site."""
