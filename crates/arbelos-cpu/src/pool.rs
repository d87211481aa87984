//! The threads that help with maps. A caller never waits for one that is busy with another's.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use arbelos_ir::sync::lock;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// How long a thread waits before it sleeps.
const SPIN: Duration = Duration::from_micros(150);
/// How long a caller sleeps between polls.
const NAP: Duration = Duration::from_millis(20);
/// With this many offers unanswered the pool is taken, and more would only pile up.
const MAX_UNANSWERED: usize = 4096;
/// The bit of an offer's state that says that it is withdrawn. The others count the helpers at work.
const WITHDRAWN: usize = 1 << (usize::BITS - 1);

pub(crate) struct Pool {
    threads: ThreadPool,
    unanswered: Arc<AtomicUsize>,
}

/// Work that helpers may join until its caller withdraws it.
struct Offer {
    state: AtomicUsize,
    /// Valid only while the state counts the helper that follows it.
    help: *const (dyn Fn() + Sync),
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to a function that is `Sync`, and the other fields are `Send`.
unsafe impl Send for Offer {}
// SAFETY: as above, and the other fields are `Sync`.
unsafe impl Sync for Offer {}

impl Offer {
    fn join(&self) {
        let enter = |state| (state & WITHDRAWN == 0).then(|| state + 1);
        if self.state.fetch_update(Acquire, Relaxed, enter).is_err() {
            return;
        }
        // SAFETY: this helper is counted, so `with_helpers` has not returned.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(unsafe { &*self.help })) {
            *lock(&self.panic) = Some(panic);
        }
        if self.state.fetch_sub(1, Release) == WITHDRAWN + 1 {
            self.caller.unpark();
        }
    }
}

/// Withdraws an offer and waits for its helpers, even while a panic unwinds.
struct Withdrawal<'o>(&'o Offer);

impl Withdrawal<'_> {
    fn wait(&self, mut meanwhile: impl FnMut()) {
        let is_over = || self.0.state.load(Acquire) == WITHDRAWN;
        if self.0.state.fetch_or(WITHDRAWN, AcqRel) & !WITHDRAWN == 0 {
            return;
        }
        // The others are about to finish, and sleeping would take longer than that.
        let spinning = Instant::now();
        while !is_over() && spinning.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        while !is_over() {
            thread::park_timeout(NAP);
            if !is_over() {
                meanwhile();
            }
        }
    }
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.wait(|| ());
    }
}

impl Pool {
    /// A pool of at least `size` threads, if one can be had now.
    pub fn of_at_least(size: usize) -> Option<Arc<Pool>> {
        static POOL: Mutex<Option<(u32, Arc<Pool>)>> = Mutex::new(None);
        // Waiting could hang: after a fork, the lock may belong to a thread that is not there.
        let mut current = match POOL.try_lock() {
            Ok(current) => current,
            Err(TryLockError::WouldBlock | TryLockError::Poisoned(_)) => return None,
        };
        let process = std::process::id();
        // Nor are the pool's threads there, so it must not be told to stop.
        std::mem::forget(current.take_if(|(owner, _)| *owner != process));
        if current.as_ref().is_none_or(|(_, pool)| pool.threads.current_num_threads() < size) {
            let threads = ThreadPoolBuilder::new()
                .num_threads(size)
                .thread_name(|k| format!("arbelos-{k}"))
                .build()
                .ok()?;
            *current = Some((process, Arc::new(Pool { threads, unanswered: Arc::default() })));
        }
        let pool = current.as_ref().map(|(_, pool)| pool.clone());
        pool.filter(|pool| pool.unanswered.load(Relaxed) < MAX_UNANSWERED)
    }

    /// Runs `own`, while up to `count` threads that are free in time run `help`. Then waits for those
    /// that have started, and calls `meanwhile` now and then.
    pub fn with_helpers(
        &self,
        count: usize,
        help: &(dyn Fn() + Sync),
        own: impl FnOnce(),
        meanwhile: impl FnMut(),
    ) {
        // SAFETY: only the lifetime changes, and the withdrawal keeps every use within the true one.
        let help: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(help) };
        let (state, panic) = Default::default();
        let offer = Arc::new(Offer { state, help, caller: thread::current(), panic });
        let withdrawal = Withdrawal(&offer);
        self.unanswered.fetch_add(count, Relaxed);
        for (offer, unanswered) in
            std::iter::repeat_n((offer.clone(), self.unanswered.clone()), count)
        {
            self.threads.spawn(move || {
                unanswered.fetch_sub(1, Relaxed);
                offer.join();
                linger();
            });
        }
        own();
        withdrawal.wait(meanwhile);
        if let Some(panic) = lock(&offer.panic).take() {
            resume_unwind(panic);
        }
    }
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
