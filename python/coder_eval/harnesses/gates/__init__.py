"""What runs beside a CLI in the sandbox, to hold its caps and to print what its stream leaves out."""
