//! Sharing pieces of work between the calling thread and a pool.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::{Duration, Instant};

use arbelos_ir::{Error, ErrorKind, Poll, Result};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::Backend;

/// How long a thread waits before it sleeps.
const SPIN: Duration = Duration::from_micros(150);

/// Works through the ranges of pieces that it is handed.
type Worker<'w> = &'w (dyn Fn(&mut dyn Iterator<Item = Range<u64>>, Poll) -> Result<()> + Sync);

pub(crate) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// A pool of at least `size` threads, if one can be had now.
fn pool(size: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    // Waiting could hang: after a fork, the lock may belong to a thread that is not there.
    let mut current = match POOL.try_lock() {
        Ok(current) => current,
        Err(TryLockError::WouldBlock | TryLockError::Poisoned(_)) => return None,
    };
    let process = std::process::id();
    // Nor are the pool's threads there, so it must not be told to stop.
    std::mem::forget(current.take_if(|(owner, _)| *owner != process));
    if current.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < size) {
        let pool = ThreadPoolBuilder::new()
            .num_threads(size)
            .thread_name(|k| format!("arbelos-{k}"))
            .build()
            .ok()?;
        *current = Some((process, Arc::new(pool)));
    }
    current.as_ref().map(|(_, pool)| pool.clone())
}

/// Keeps a thread of the pool awake for the next map, since waking takes as long as many a map.
fn linger() {
    thread_local! {
        static IDLE_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    if IDLE_SINCE.replace(Some(Instant::now())).is_none() {
        while IDLE_SINCE.get().is_some_and(|since| since.elapsed() < SPIN) {
            rayon_core::yield_now();
            std::hint::spin_loop();
        }
        IDLE_SINCE.set(None);
    }
}

/// Runs `worker` on up to `threads` threads until it has had all of `0..pieces`. The calling thread
/// takes part and keeps polling, and the first error stops them all.
pub(crate) fn share(threads: usize, pieces: u64, poll: Poll, worker: Worker) -> Result<()> {
    thread_local! {
        /// A worker that waited for the pool would wait for itself.
        static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    }
    let helpers = (threads as u64).min(pieces).saturating_sub(1);
    let Some(pool) = (helpers > 0 && !IS_WORKING.get()).then(|| pool(threads - 1)).flatten() else {
        return worker(&mut std::iter::once(0..pieces), poll);
    };
    let (next, stopped, failure) = (AtomicU64::new(0), AtomicBool::new(false), OnceLock::new());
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
    pool.in_place_scope(|scope| {
        let (busy, idle) = mpsc::channel::<()>();
        for busy in std::iter::repeat_n(busy, helpers as usize) {
            scope.spawn(|_| {
                work(&check);
                drop(busy);
                rayon_core::spawn(linger);
            });
        }
        work(&|| check().and_then(|()| poll()));
        // The others are about to finish, and sleeping would take longer than that.
        let spinning = Instant::now();
        while idle.try_recv() == Err(mpsc::TryRecvError::Empty) && spinning.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        while idle.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            record(poll());
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Runs `job` on each of `items`, on a back end's threads. The first error stops the rest.
pub fn for_each<T: Send>(
    backend: Backend,
    items: impl IntoIterator<Item = T>,
    poll: Poll,
    job: impl Fn(T, Poll) -> Result<()> + Sync,
) -> Result<()> {
    let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
    let take = |k: u64| items[k as usize].lock().ok()?.take();
    share(backend.threads, items.len() as u64, poll, &|pieces, poll| {
        pieces.flatten().filter_map(take).try_for_each(|item| job(item, poll))
    })
}
