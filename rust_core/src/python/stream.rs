use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::stream::ledger::{self, Limits, Options, Rates, Trajectory, write_array};
use crate::stream::search::Search;
use crate::stream::usage::{self, Tier, Tokens};
use crate::stream::{Reader, dialects, meter};

const CHUNK: usize = 256 << 10;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("DIALECTS", dialects::NAMES)?;
    module.add_function(wrap_pyfunction!(cost, module)?)?;
    module.add_class::<Ledger>()?;
    module.add_class::<Meter>()
}

#[pyfunction]
fn cost(rates: Vec<Tier>, input: u64, output: u64, cache_write: u64, cache_read: u64) -> f64 {
    usage::cost(&rates, Tokens { input, output, cache_write, cache_read, cache_write_1h: 0 }.into()).unwrap_or_default()
}

fn rates_from(function: Py<PyAny>) -> Rates {
    Box::new(move |model, with_table| {
        Python::attach(|py| {
            let tiers = function.call1(py, (model, with_table)).and_then(|tiers| tiers.extract(py));
            tiers.map_err(|error| error.write_unraisable(py, None)).ok()?
        })
    })
}

#[pyclass(frozen)]
struct Ledger(Mutex<Reader>);

impl Ledger {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Reader> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn detached<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut Reader) -> T + Send) -> T {
        py.detach(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn item(&self, py: Python<'_>, index: usize, count: Count, write: Write<Vec<u8>>) -> PyResult<Vec<u8>> {
        let trajectory = &mut self.lock(py).ledger.trajectory;
        let mut json = Vec::new();
        if index >= count(trajectory) {
            return Err(PyIndexError::new_err(index));
        }
        write(trajectory, index, &mut json)?;
        Ok(json)
    }

    fn write_all(&self, py: Python<'_>, fd: RawFd, count: Count, write: Write<BufWriter<File>>) -> io::Result<()> {
        if fd < 0 {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        // SAFETY: the descriptor is only duplicated, which fails cleanly if the caller has closed it.
        let file = File::from(unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?);
        self.detached(py, |reader| {
            let trajectory = &mut reader.ledger.trajectory;
            let mut out = BufWriter::with_capacity(CHUNK, file);
            write_array(&mut out, count(trajectory), |index, out| write(trajectory, index, out))
        })
    }
}

type Count = fn(&Trajectory) -> usize;
type Write<W> = fn(&mut Trajectory, usize, &mut W) -> io::Result<()>;

#[pymethods]
impl Ledger {
    #[new]
    #[pyo3(signature = (
        dialect, *, model=None, rates=None, secrets=Vec::new(), mcp_servers=Vec::new(), raw_path=None, spill_dir=None, watch=false,
        max_turns=None, max_tool_calls=None, max_input_tokens=None, max_output_tokens=None, max_total_tokens=None,
        count_cached_input=false, count_cache_creation=false, max_usd=None, ignore_reported_costs=false,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        dialect: &str,
        model: Option<String>,
        rates: Option<Py<PyAny>>,
        secrets: Vec<String>,
        mcp_servers: Vec<String>,
        raw_path: Option<PathBuf>,
        spill_dir: Option<PathBuf>,
        watch: bool,
        max_turns: Option<u64>,
        max_tool_calls: Option<u64>,
        max_input_tokens: Option<u64>,
        max_output_tokens: Option<u64>,
        max_total_tokens: Option<u64>,
        count_cached_input: bool,
        count_cache_creation: bool,
        max_usd: Option<f64>,
        ignore_reported_costs: bool,
    ) -> PyResult<Self> {
        let unknown =
            || PyValueError::new_err(format!("no dialect `{dialect}`; there are {}", dialects::NAMES.join(", ")));
        let dialect = dialects::named(dialect).ok_or_else(unknown)?;
        let limits = Limits {
            max_turns,
            max_tool_calls,
            max_input_tokens,
            max_output_tokens,
            max_total_tokens,
            count_cached_input,
            count_cache_creation,
            max_usd,
        };
        let options = Options {
            model,
            rates: rates.map(rates_from),
            ignore_reported_costs,
            secrets,
            mcp_servers,
            spill_dir,
            watch,
            limits,
        };
        let raw = raw_path.map(File::create).transpose()?;
        Ok(Self(Mutex::new(Reader::new(dialect, ledger::Ledger::new(options), raw))))
    }

    #[pyo3(signature = (chunk, now_ms=None))]
    fn feed(&self, py: Python<'_>, chunk: &[u8], now_ms: Option<f64>) -> io::Result<Vec<Vec<u8>>> {
        let controls = self.detached(py, |reader| reader.feed(chunk, now_ms))?;
        Ok(controls.into_iter().map(String::into_bytes).collect())
    }

    fn read_request(&self, py: Python<'_>, body: &[u8], model: &str) {
        self.lock(py).read_request(body, model);
    }

    fn add_secrets(&self, py: Python<'_>, secrets: Vec<String>) {
        self.lock(py).add_secrets(&secrets);
    }

    fn feed_file(&self, py: Python<'_>, path: PathBuf) -> io::Result<()> {
        self.detached(py, |reader| {
            let mut file = File::open(path)?;
            let mut chunk = vec![0; CHUNK];
            while let size @ 1.. = file.read(&mut chunk)? {
                reader.feed(&chunk[..size], None)?;
            }
            reader.finish(None)
        })
    }

    #[pyo3(signature = (now_ms=None))]
    fn finish(&self, py: Python<'_>, now_ms: Option<f64>) -> io::Result<()> {
        self.lock(py).finish(now_ms)
    }

    #[getter]
    fn stop_reason(&self, py: Python<'_>) -> Option<&'static str> {
        self.lock(py).ledger.stop.map(|stop| stop.name())
    }

    #[getter]
    fn ended(&self, py: Python<'_>) -> bool {
        self.lock(py).ledger.ended
    }

    #[getter]
    fn has_background_work(&self, py: Python<'_>) -> bool {
        self.lock(py).ledger.has_background_work
    }

    #[getter]
    fn cost_usd(&self, py: Python<'_>) -> f64 {
        self.lock(py).ledger.cost_usd()
    }

    #[getter]
    fn call_count(&self, py: Python<'_>) -> usize {
        self.lock(py).ledger.trajectory.call_count()
    }

    #[getter]
    fn message_count(&self, py: Python<'_>) -> usize {
        self.lock(py).ledger.trajectory.message_count()
    }

    fn open_calls(&self, py: Python<'_>) -> Vec<usize> {
        self.lock(py).ledger.trajectory.open_calls()
    }

    fn take_updates(&self, py: Python<'_>) -> Vec<usize> {
        self.lock(py).ledger.trajectory.take_updates()
    }

    fn summary(&self, py: Python<'_>) -> io::Result<Vec<u8>> {
        Ok(self.lock(py).ledger.summary()?.to_string().into_bytes())
    }

    fn call(&self, py: Python<'_>, index: usize) -> PyResult<Vec<u8>> {
        self.item(py, index, Trajectory::call_count, Trajectory::write_call)
    }

    fn message(&self, py: Python<'_>, index: usize) -> PyResult<Vec<u8>> {
        self.item(py, index, Trajectory::message_count, Trajectory::write_message)
    }

    fn write_calls(&self, py: Python<'_>, fd: RawFd) -> io::Result<()> {
        self.write_all(py, fd, Trajectory::call_count, Trajectory::write_call)
    }

    fn write_messages(&self, py: Python<'_>, fd: RawFd) -> io::Result<()> {
        self.write_all(py, fd, Trajectory::message_count, Trajectory::write_message)
    }

    fn calls_holding(&self, py: Python<'_>, needles: Vec<String>) -> io::Result<Vec<usize>> {
        self.detached(py, |reader| reader.ledger.trajectory.calls_holding(&Search::new(&needles)))
    }

    fn messages_holding(&self, py: Python<'_>, needles: Vec<String>) -> io::Result<Vec<usize>> {
        self.detached(py, |reader| reader.ledger.trajectory.messages_holding(&Search::new(&needles)))
    }

    fn admit(&self, py: Python<'_>) -> Option<&'static str> {
        self.lock(py).ledger.admit().map(|stop| stop.name())
    }

    #[pyo3(signature = (content_type, model, *, has_tools, replayed))]
    fn meter(ledger: Py<Self>, content_type: &str, model: Option<&str>, has_tools: bool, replayed: bool) -> Meter {
        Meter { ledger, meter: meter::Meter::new(content_type, model.unwrap_or_default(), has_tools, replayed) }
    }
}

#[pyclass]
struct Meter {
    ledger: Py<Ledger>,
    meter: meter::Meter,
}

#[pymethods]
impl Meter {
    fn feed(&mut self, py: Python<'_>, chunk: &[u8]) {
        self.meter.feed(chunk, &mut self.ledger.get().lock(py).ledger);
    }

    fn finish(&mut self, py: Python<'_>) -> Option<String> {
        self.meter.finish(&mut self.ledger.get().lock(py).ledger)
    }
}
