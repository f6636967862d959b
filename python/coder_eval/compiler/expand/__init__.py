"""Makes many of one: a task for each row of a dataset, and a trial for each repeat."""
