"""Run a study on other machines: `sites` launches the jobs, and `agent` and `main` run there."""
