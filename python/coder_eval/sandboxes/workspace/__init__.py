"""What a workspace starts with, what changed in it, and keeping it: for every driver."""
