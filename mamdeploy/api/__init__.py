"""The public functions. Each chains the stages and returns a report; none prints or changes its arguments."""
