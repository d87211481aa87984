//! Sharing pieces of work between the calling thread and a pool.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use arbelos_ir::{Error, ErrorKind, Poll, Result, interrupt};

use crate::Backend;
use crate::pool::Pool;

/// Works through the ranges of pieces that it is handed.
type Worker<'w> = &'w (dyn Fn(&mut dyn Iterator<Item = Range<u64>>, Poll) -> Result<()> + Sync);

pub(crate) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Runs `worker` on up to `threads` threads until it has had all of `0..pieces`. The calling thread
/// takes part and keeps polling, and the first error stops them all.
pub(crate) fn share(threads: usize, pieces: u64, poll: Poll, worker: Worker) -> Result<()> {
    thread_local! {
        /// The threads are busy already with the work around this.
        static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    }
    let helpers = (threads as u64).min(pieces).saturating_sub(1);
    let Some(pool) =
        (helpers > 0 && !IS_WORKING.get()).then(|| Pool::of_at_least(threads - 1)).flatten()
    else {
        return worker(&mut std::iter::once(0..pieces), poll);
    };
    let (next, stopped, failure) =
        (AtomicU64::new(0), Arc::new(AtomicBool::new(false)), OnceLock::new());
    let record = |outcome: Result<()>| {
        if let Err(error) = outcome {
            failure.get_or_init(|| error);
            stopped.store(true, Relaxed);
        }
    };
    let check = || {
        if stopped.load(Relaxed) {
            Err(Error::new(ErrorKind::Interrupted, "stopped"))
        } else {
            Ok(())
        }
    };
    let work = |poll: Poll| {
        // Long ranges first keep memory streaming, and short ones last let the threads end together.
        let after = |start: u64| start + (pieces - start).div_ceil(4 * (helpers + 1));
        let take = || {
            next.fetch_update(Relaxed, Relaxed, |start| {
                (start < pieces && !stopped.load(Relaxed)).then(|| after(start))
            })
            .ok()
        };
        IS_WORKING.set(true);
        record(worker(&mut std::iter::from_fn(take).map(|start| start..after(start)), poll));
        IS_WORKING.set(false);
    };
    pool.with_helpers(
        helpers as usize,
        &|| interrupt::until(stopped.clone(), || work(&check)),
        || work(&|| check().and_then(|()| poll())),
        || record(poll()),
    );
    failure.into_inner().map_or(Ok(()), Err)
}

/// Runs `job` on each of `items`, on a back end's threads. The first error stops the rest.
pub fn for_each<T: Send>(
    backend: Backend,
    items: impl IntoIterator<Item = T>,
    poll: Poll,
    job: impl Fn(T, Poll) -> Result<()> + Sync,
) -> Result<()> {
    for_each_on(backend.threads, items, poll, job)
}

pub(crate) fn for_each_on<T: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    poll: Poll,
    job: impl Fn(T, Poll) -> Result<()> + Sync,
) -> Result<()> {
    let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
    let take = |k: u64| items[k as usize].lock().ok()?.take();
    share(threads, items.len() as u64, poll, &|pieces, poll| {
        pieces.flatten().filter_map(take).try_for_each(|item| job(item, poll))
    })
}
