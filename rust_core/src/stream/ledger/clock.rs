//! Divides a process's wall time, by when its events arrive.

use serde_json::{Value, json};

#[derive(Clone, Copy, Default)]
pub enum Phase {
    #[default]
    Startup,
    Generation,
    Tools,
    Teardown,
}

#[derive(Default)]
pub struct Clock {
    /// Absent for a recording, which has no times.
    pub now: Option<f64>,
    phase: Phase,
    spent: [Option<f64>; 4],
}

pub fn rounded(milliseconds: f64) -> f64 {
    (milliseconds * 1e3).round() / 1e3
}

impl Clock {
    pub fn advance(&mut self, now: Option<f64>) {
        let before = self.now.unwrap_or(0.0);
        if let Some(now) = now.filter(|now| now.is_finite()).map(|now| now.max(before)) {
            *self.spent[self.phase as usize].get_or_insert(0.0) += now - before;
            self.now = Some(now);
        }
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub fn report(&self) -> Value {
        let started = self.now.is_some() && !matches!(self.phase, Phase::Startup);
        let [startup, generation, tools, teardown] = self.spent.map(|spent| spent.map(rounded));
        let zero = started.then_some(0.0);
        json!({"startup_ms": startup, "generation_ms": generation.or(zero), "tool_ms": tools.or(zero), "teardown_ms": teardown})
    }
}
