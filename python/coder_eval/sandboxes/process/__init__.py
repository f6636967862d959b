"""Starting commands, and what they are given: for every driver."""
