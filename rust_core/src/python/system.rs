use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::system::checkpoint::{Checkpoint, Origins};
use crate::system::ignoring::{self, Rules};
use crate::system::{self, Filter, FilterSpec, changes, rebuild, scrub, stamps, supervisor, tree};

impl From<system::Error> for PyErr {
    fn from(error: system::Error) -> Self {
        let text = error.cause.to_string();
        let reason = text.split(" (os error").next().unwrap_or_default().to_owned();
        PyOSError::new_err((error.cause.raw_os_error(), reason, error.path.into_os_string()))
    }
}

#[pyclass(frozen)]
struct IgnoreRules(Arc<Rules>);

#[pymethods]
impl IgnoreRules {
    #[new]
    #[pyo3(signature = (generated, authored, *, mount=PathBuf::new(), reads_folder=true))]
    fn new(generated: Vec<String>, authored: Vec<String>, mount: PathBuf, reads_folder: bool) -> Self {
        Self(Arc::new(Rules::new(&generated, &authored, mount, reads_folder)))
    }

    fn skips(&self, root: PathBuf, path: PathBuf, is_dir: bool) -> bool {
        self.0.skips(&root, &path, is_dir)
    }

    #[staticmethod]
    fn pattern_error(pattern: &str) -> Option<String> {
        ignoring::pattern_error(pattern)
    }
}

#[pyclass(frozen)]
struct TreeFilter(Filter);

#[pymethods]
impl TreeFilter {
    #[new]
    #[pyo3(signature = (
        *, ignore=Vec::new(), rules=None, tracked=Vec::new(), include=Vec::new(), only=Vec::new(), without=Vec::new(),
        links=true, exact=false
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        ignore: Vec<String>,
        rules: Option<&IgnoreRules>,
        tracked: Vec<PathBuf>,
        include: Vec<String>,
        only: Vec<PathBuf>,
        without: Vec<PathBuf>,
        links: bool,
        exact: bool,
    ) -> PyResult<Self> {
        let rules = rules.map(|rules| rules.0.clone());
        let filter = Filter::new(FilterSpec { ignore, rules, tracked, include, only, without, links, exact });
        filter.map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    #[pyo3(signature = (relative_path, root=PathBuf::new()))]
    fn keeps(&self, relative_path: PathBuf, root: PathBuf) -> bool {
        self.0.at(&root).keeps(&relative_path, is_folder(&root, &relative_path))
    }

    fn is_rescuable(&self, relative_path: PathBuf, root: PathBuf) -> bool {
        self.0.at(&root).is_rescuable(&relative_path, is_folder(&root, &relative_path))
    }

    fn tracked_but_ignored(&self, py: Python<'_>, root: PathBuf) -> Vec<OsString> {
        py.detach(|| self.0.tracked_but_ignored(&root)).into_iter().map(PathBuf::into_os_string).collect()
    }

    fn links(&self, py: Python<'_>, root: PathBuf) -> PyResult<Vec<OsString>> {
        Ok(py.detach(|| tree::links(&root, &self.0))?.into_iter().map(PathBuf::into_os_string).collect())
    }
}

fn is_folder(root: &Path, path: &Path) -> bool {
    root.is_absolute() && root.join(path).symlink_metadata().is_ok_and(|entry| entry.is_dir())
}

#[pyfunction]
fn digest_tree(py: Python<'_>, path: PathBuf, filter: &TreeFilter) -> PyResult<String> {
    Ok(py.detach(|| tree::digest(&path, &filter.0))?)
}

#[pyfunction]
#[pyo3(signature = (source, target, filter, at=PathBuf::new(), spare_folders=false))]
fn copy_tree(
    py: Python<'_>,
    source: PathBuf,
    target: PathBuf,
    filter: &TreeFilter,
    at: PathBuf,
    spare_folders: bool,
) -> PyResult<()> {
    Ok(py.detach(|| tree::copy(&source, &target, &at, &filter.0, spare_folders))?)
}

#[pyfunction]
#[pyo3(signature = (target, at, content, executable=false))]
fn write_file(py: Python<'_>, target: PathBuf, at: PathBuf, content: &[u8], executable: bool) -> PyResult<()> {
    Ok(py.detach(|| tree::write(&target, &at, content, executable))?)
}

#[pyfunction]
fn remove_tree(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    Ok(py.detach(|| tree::remove(&path))?)
}

#[pyfunction]
fn prune_tree(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    Ok(py.detach(|| scrub::prune(&path))?)
}

#[pyfunction]
fn mentioning(py: Python<'_>, root: PathBuf, text: &[u8], largest: u64) -> PyResult<Vec<PathBuf>> {
    Ok(py.detach(|| tree::mentioning(&root, text, largest))?)
}

#[pyclass(frozen)]
struct TreeStamps(stamps::Stamps);

#[pymethods]
impl TreeStamps {
    #[new]
    fn new(py: Python<'_>, root: PathBuf) -> Self {
        Self(py.detach(|| stamps::Stamps::take(root)))
    }

    fn touched(&self, py: Python<'_>) -> PyResult<(Vec<OsString>, Vec<OsString>)> {
        let touched = py.detach(|| self.0.touched())?;
        let texts = |paths: Vec<PathBuf>| paths.into_iter().map(PathBuf::into_os_string).collect();
        Ok((texts(touched.paths), texts(touched.folders)))
    }
}

#[pyclass(frozen)]
struct TreeBaseline(changes::Baseline);

type Counted = (String, &'static str);
type Ignored = (String, &'static str, String);

#[pymethods]
impl TreeBaseline {
    #[new]
    #[pyo3(signature = (root, rules, origins, templates=Vec::new(), given=Vec::new(), part=None))]
    fn new(
        py: Python<'_>,
        root: PathBuf,
        rules: &IgnoreRules,
        origins: Vec<(PathBuf, PathBuf)>,
        templates: Vec<PathBuf>,
        given: Vec<PathBuf>,
        part: Option<(PathBuf, Vec<PathBuf>)>,
    ) -> PyResult<Self> {
        let part = part.map(|(start, paths)| changes::Part { start, paths });
        let start = changes::Start { origins, templates, given, part };
        Ok(Self(py.detach(|| changes::Baseline::take(root, rules.0.clone(), start))?))
    }

    fn compare(&self, py: Python<'_>) -> PyResult<(Vec<Counted>, Vec<Ignored>, String)> {
        let changes = py.detach(|| self.0.compare())?;
        let text = |name: &OsStr| name.to_string_lossy().into_owned();
        let counted = changes.counted.iter().map(|(path, kind)| (text(path.as_os_str()), *kind));
        let ignored = changes.ignored.iter().map(|(path, kind, name)| (text(path.as_os_str()), *kind, text(name)));
        Ok((counted.collect(), ignored.collect(), changes.diff))
    }
}

#[pyclass]
struct TreeCheckpoint(Checkpoint);

#[pymethods]
impl TreeCheckpoint {
    #[new]
    fn new(
        py: Python<'_>,
        root: PathBuf,
        origins: Vec<(PathBuf, PathBuf)>,
        copied_ns: i64,
        store: PathBuf,
    ) -> PyResult<Self> {
        let origins = Origins { folders: origins, copied_ns };
        Ok(Self(py.detach(|| Checkpoint::take(&root, &origins, store))?))
    }

    fn keep_later_changes(&mut self, py: Python<'_>) -> PyResult<()> {
        Ok(py.detach(|| self.0.keep_later_changes())?)
    }

    fn roll_back(&self, py: Python<'_>, in_use: HashSet<(u64, u64)>) -> PyResult<()> {
        Ok(py.detach(|| self.0.roll_back(&in_use))?)
    }

    fn finish(&self, py: Python<'_>, in_use: HashSet<(u64, u64)>, originals: PathBuf) -> PyResult<Vec<OsString>> {
        let added = py.detach(|| self.0.finish(&in_use, &originals))?;
        Ok(added.into_iter().map(PathBuf::into_os_string).collect())
    }
}

#[pyfunction]
#[pyo3(signature = (source, target, without=Vec::new()))]
fn overlay_tree(py: Python<'_>, source: PathBuf, target: PathBuf, without: Vec<PathBuf>) -> PyResult<()> {
    Ok(py.detach(|| rebuild::overlay(&source, &target, &without))?)
}

#[pyfunction]
fn copy_all(py: Python<'_>, files: Vec<(PathBuf, PathBuf)>, folders: Vec<(PathBuf, PathBuf)>) -> PyResult<()> {
    Ok(py.detach(|| rebuild::copy_all(&files, &folders))?)
}

#[pyfunction]
fn serve_supervisors(kill_seconds: f64) -> PyResult<()> {
    Ok(supervisor::serve(Duration::from_secs_f64(kill_seconds))?)
}

#[pyfunction]
fn descendants(pid: i32) -> Vec<i32> {
    supervisor::descendants(pid)
}

#[pyfunction]
fn end_threads() {
    system::pool::end();
}

#[pyfunction]
fn enter_namespace() -> PyResult<()> {
    #[cfg(target_os = "linux")]
    system::namespace::enter()?;
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<IgnoreRules>()?;
    module.add_class::<TreeFilter>()?;
    module.add_class::<TreeStamps>()?;
    module.add_class::<TreeBaseline>()?;
    module.add_class::<TreeCheckpoint>()?;
    module.add_function(wrap_pyfunction!(overlay_tree, module)?)?;
    module.add_function(wrap_pyfunction!(copy_all, module)?)?;
    module.add_function(wrap_pyfunction!(prune_tree, module)?)?;
    module.add_function(wrap_pyfunction!(mentioning, module)?)?;
    module.add_function(wrap_pyfunction!(serve_supervisors, module)?)?;
    module.add_function(wrap_pyfunction!(descendants, module)?)?;
    module.add_function(wrap_pyfunction!(end_threads, module)?)?;
    module.add_function(wrap_pyfunction!(enter_namespace, module)?)?;
    module.add_function(wrap_pyfunction!(digest_tree, module)?)?;
    module.add_function(wrap_pyfunction!(copy_tree, module)?)?;
    module.add_function(wrap_pyfunction!(write_file, module)?)?;
    module.add_function(wrap_pyfunction!(remove_tree, module)?)
}
