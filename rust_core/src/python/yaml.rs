use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::yaml::{self, Node, Span, Value};

fn raise(error: yaml::Error) -> PyErr {
    PyValueError::new_err((error.message, error.at.0, error.at.1))
}

/// `child` makes each item of a list or mapping, given the span of its key.
fn convert<'py>(
    py: Python<'py>,
    node: &Node,
    child: fn(Python<'py>, &Node, Span) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    match &node.value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(value) => value.into_bound_py_any(py),
        Value::List(items) => {
            let list = PyList::empty(py);
            items.iter().try_for_each(|item| list.append(child(py, item, item.span)?))?;
            Ok(list.into_any())
        }
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for entry in entries {
                dict.set_item(PyString::intern(py, &entry.key), child(py, &entry.node, entry.span)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

fn plain<'py>(py: Python<'py>, node: &Node, _key: Span) -> PyResult<Bound<'py, PyAny>> {
    convert(py, node, plain)
}

fn placed<'py>(py: Python<'py>, node: &Node, key: Span) -> PyResult<Bound<'py, PyAny>> {
    let place = |span: Span| (span.start.0, span.start.1, span.end.0, span.end.1);
    (place(key), place(node.span), convert(py, node, placed)?).into_bound_py_any(py)
}

#[pyfunction]
fn parse_yaml<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let root = yaml::parse(text).map_err(raise)?;
    plain(py, &root, root.span)
}

#[pyfunction]
fn yaml_positions<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let root = yaml::parse(text).map_err(raise)?;
    placed(py, &root, root.span)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(parse_yaml, module)?)?;
    module.add_function(wrap_pyfunction!(yaml_positions, module)?)
}
