"""What the trials show: statistics, suite metrics, the gate and triage."""
