"""The means by which `attach.writes` and `attach.trackers` keep a trial's writes to itself."""
