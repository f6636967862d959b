//! An agent's output: framed, decoded and accounted for.
