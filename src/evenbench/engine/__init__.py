"""Start, drive, meter and record single trials. Which trials to run is for each shape's `Rounds` to say."""
