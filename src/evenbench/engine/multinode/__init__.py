"""Run one trial on several nodes of a site."""
