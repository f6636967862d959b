//! The threads that share the work on large trees. Unlike rayon's global pool, this one can be ended.

use std::sync::{Arc, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

static POOL: Mutex<Option<Arc<ThreadPool>>> = Mutex::new(None);

/// Starts the threads on first use. `None` if the system allows no more.
pub(super) fn get() -> Option<Arc<ThreadPool>> {
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.is_none() {
        *pool = ThreadPoolBuilder::new().build().ok().map(Arc::new);
    }
    pool.clone()
}

/// Tells the threads to end, without waiting for them.
pub fn end() {
    POOL.lock().unwrap_or_else(PoisonError::into_inner).take();
}
