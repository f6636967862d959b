use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::system::{self, Filter, tree};

impl From<system::Error> for PyErr {
    fn from(error: system::Error) -> Self {
        let text = error.cause.to_string();
        let reason = text
            .split(" (os error")
            .next()
            .unwrap_or_default()
            .to_owned();
        PyOSError::new_err((
            error.cause.raw_os_error(),
            reason,
            error.path.into_os_string(),
        ))
    }
}

#[pyclass(frozen)]
struct TreeFilter(Filter);

#[pymethods]
impl TreeFilter {
    #[new]
    #[pyo3(signature = (*, ignore=Vec::new(), include=Vec::new(), only=Vec::new(), links=true))]
    fn new(
        ignore: Vec<String>,
        include: Vec<String>,
        only: Vec<String>,
        links: bool,
    ) -> PyResult<Self> {
        Filter::new(ignore, &include, &only, links)
            .map(Self)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn keeps(&self, relative_path: PathBuf) -> bool {
        self.0.keeps(&relative_path)
    }
}

#[pyfunction]
fn digest_tree(py: Python<'_>, path: PathBuf, filter: &TreeFilter) -> PyResult<String> {
    Ok(py.detach(|| tree::digest(&path, &filter.0))?)
}

#[pyfunction]
#[pyo3(signature = (source, target, filter, at=PathBuf::new()))]
fn copy_tree(
    py: Python<'_>,
    source: PathBuf,
    target: PathBuf,
    filter: &TreeFilter,
    at: PathBuf,
) -> PyResult<()> {
    Ok(py.detach(|| tree::copy(&source, &target, &at, &filter.0))?)
}

#[pyfunction]
#[pyo3(signature = (target, at, content, executable=false))]
fn write_file(
    py: Python<'_>,
    target: PathBuf,
    at: PathBuf,
    content: &[u8],
    executable: bool,
) -> PyResult<()> {
    Ok(py.detach(|| tree::write(&target, &at, content, executable))?)
}

#[pyfunction]
fn remove_tree(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    Ok(py.detach(|| tree::remove(&path))?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<TreeFilter>()?;
    module.add_function(wrap_pyfunction!(digest_tree, module)?)?;
    module.add_function(wrap_pyfunction!(copy_tree, module)?)?;
    module.add_function(wrap_pyfunction!(write_file, module)?)?;
    module.add_function(wrap_pyfunction!(remove_tree, module)?)
}
