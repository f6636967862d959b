//! The probability distributions that reports need.

use std::fmt::Display;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use statrs::distribution::{Beta, ContinuousCDF, DiscreteCDF, Hypergeometric, StudentsT};

fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn quantile(distribution: &impl ContinuousCDF<f64, f64>, probability: f64) -> PyResult<f64> {
    if !(0.0..=1.0).contains(&probability) {
        return Err(invalid("a probability lies between 0 and 1"));
    }
    Ok(distribution.inverse_cdf(probability))
}

#[pyfunction]
fn beta_quantile(probability: f64, a: f64, b: f64) -> PyResult<f64> {
    quantile(&Beta::new(a, b).map_err(invalid)?, probability)
}

#[pyfunction]
fn t_quantile(probability: f64, freedom: f64) -> PyResult<f64> {
    quantile(&StudentsT::new(0.0, 1.0, freedom).map_err(invalid)?, probability)
}

#[pyfunction]
fn t_cdf(value: f64, freedom: f64) -> PyResult<f64> {
    Ok(StudentsT::new(0.0, 1.0, freedom).map_err(invalid)?.cdf(value))
}

#[pyfunction]
fn hypergeometric_cdf(seen: u64, population: u64, successes: u64, draws: u64) -> PyResult<f64> {
    Ok(Hypergeometric::new(population, successes, draws).map_err(invalid)?.cdf(seen))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(beta_quantile, module)?)?;
    module.add_function(wrap_pyfunction!(t_quantile, module)?)?;
    module.add_function(wrap_pyfunction!(t_cdf, module)?)?;
    module.add_function(wrap_pyfunction!(hypergeometric_cdf, module)?)
}
