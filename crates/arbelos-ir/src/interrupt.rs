//! Stopping work that is handed no [`Poll`](crate::Poll), such as a pass or a factorisation.
//!
//! Our own long loops call [`check`]. A library's call cannot, so it runs under [`abandonable`].

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::{Result, fail};

/// How often a waiting thread checks.
const INTERVAL: Duration = Duration::from_millis(20);
/// That of a main thread, since steps may nest as deep here as there.
const STACK_BYTES: usize = 8 << 20;

static HOOK: OnceLock<fn() -> Result<()>> = OnceLock::new();

thread_local! {
    /// While this thread works for another: whether that one has given up.
    static STOPPED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Has [`check`] call `hook`, whose error stops the work. Only the first hook of a process counts.
pub fn set_hook(hook: fn() -> Result<()>) {
    HOOK.get_or_init(|| hook);
}

/// Fails if this thread's work is to stop.
pub fn check() -> Result<()> {
    match STOPPED.with_borrow(|flag| flag.as_ref().map(|flag| flag.load(Relaxed))) {
        Some(true) => fail!(Interrupted, "stopped"),
        Some(false) => Ok(()),
        None => HOOK.get().map_or(Ok(()), |hook| hook()),
    }
}

/// As [`check`], at one in many thousand values of a loop's counter.
#[inline]
pub fn check_at(count: usize) -> Result<()> {
    if (count + 1).is_multiple_of(1 << 14) { check() } else { Ok(()) }
}

/// Runs `job` for another thread, which makes [`check`] fail here by setting `stopped`.
pub fn until<T>(stopped: Arc<AtomicBool>, job: impl FnOnce() -> T) -> T {
    let outer = STOPPED.replace(Some(stopped));
    let outcome = catch_unwind(AssertUnwindSafe(job));
    STOPPED.set(outer);
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// `job()`, which runs on a thread of its own if it `may_be_long`. If [`check`] fails meanwhile, that
/// error is returned at once, and the job goes on alone until it checks or ends.
pub fn abandonable<T: Send + 'static>(
    may_be_long: bool,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if !may_be_long {
        return job();
    }
    let (stopped, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let flag = stopped.clone();
    let thread = std::thread::Builder::new().name("arbelos-job".into()).stack_size(STACK_BYTES);
    let Ok(thread) = thread.spawn(move || drop(sender.send(until(flag, job)))) else {
        fail!(Limit, "there is no memory for another thread");
    };
    loop {
        match receiver.recv_timeout(INTERVAL) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => {
                check().inspect_err(|_| stopped.store(true, Relaxed))?
            }
            Err(RecvTimeoutError::Disconnected) => {
                resume_unwind(thread.join().expect_err("only a panic sends nothing"))
            }
        }
    }
}
