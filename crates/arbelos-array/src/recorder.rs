//! The traces that are open on each thread, and values that cross from one to another.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Builder, Id, Node, Result, Site, fail, memory};
use rustc_hash::FxHashMap;

use crate::concrete::Concrete;
use crate::domain::Domains;
use crate::inspection::Progress;
use crate::ranges::Ranges;
use crate::storage::{Ids, Storage};
use crate::{Spec, TracedArray};

/// Traces may be open inside each other this deep, and the steps they record may nest twice as deep.
pub(crate) const MAX_DEPTH: usize = 64;
/// The most nodes in one trace.
const MAX_NODES: usize = 50_000_000;
/// The least that the passes over a node take.
const BYTES_PER_NODE: usize = 128;

/// A function being traced. It is empty once the trace has ended.
pub(crate) struct Trace(Mutex<Option<Recorder>>, pub Mutex<Foreign>);

/// A storage, by the address of its trace and its position there.
pub(crate) type Key = (usize, usize);

/// What a trace knows of storages that other traces may own. The traces inside it read this while
/// it is recording, so it has a lock of its own.
#[derive(Default)]
pub(crate) struct Foreign {
    /// Whether it may write to the arrays of the traces around it.
    pub may_write: bool,
    /// The storages of those that it has written, each with the position of its own version.
    pub written: FxHashMap<Key, usize>,
    /// The same, as whole arrays, in the order of their first writes.
    pub order: Vec<TracedArray>,
    /// For a storage, those that are the same memory in some runs of the program.
    pub links: FxHashMap<Key, Vec<TracedArray>>,
}

/// The name of an argument or a symbol, with the element's position if it is one of several.
type Label = (Arc<str>, Option<usize>);

#[derive(Default)]
pub(crate) struct Recorder {
    pub builder: Builder,
    pub storages: RefCell<Vec<Storage>>,
    /// The values of outer traces that have become parameters, each with its parameter.
    pub captures: RefCell<Vec<(Arc<Trace>, Id, Id)>>,
    captured: RefCell<FxHashMap<(usize, Id), Id>>,
    pub labels: RefCell<FxHashMap<Id, Label>>,
    pub domains: RefCell<Domains>,
    /// Large constants by a hash of their contents, so that each is kept once.
    pub constants: RefCell<FxHashMap<u64, Buffer<'static>>>,
    /// The arguments, each with its parameters.
    pub inputs: RefCell<Vec<(Spec, Ids)>>,
    /// How often each storage has been written.
    pub versions: RefCell<FxHashMap<usize, u64>>,
    pub progress: RefCell<Progress>,
    pub concrete: RefCell<Concrete>,
    pub ranges: Ranges,
    /// The nodes that there was last found to be memory for.
    afforded: Cell<usize>,
}

impl Recorder {
    /// Nodes are allocated with no way to fail, so a trace is stopped well before they would.
    fn check_size(&self) -> Result<()> {
        const ADVICE: &str = "Use scan or vmap in place of long Python loops.";
        let nodes = self.builder.function().node_count();
        if nodes > MAX_NODES {
            fail!(Limit, "the trace has passed {MAX_NODES} operations. {ADVICE}");
        }
        if nodes > (self.afforded.get() / 4 * 5).max(1 << 18) {
            if !memory::has_room(nodes.max(1 << 20) * BYTES_PER_NODE) {
                fail!(
                    Limit,
                    "there is no memory to compile a trace of {nodes} operations. {ADVICE}"
                );
            }
            self.afforded.set(nodes);
        }
        Ok(())
    }
}

thread_local! {
    static OPEN: RefCell<Vec<Arc<Trace>>> = const { RefCell::new(Vec::new()) };
}

/// The trace of the arrays made outside any other. It lives as long as one of them does.
static FREE: Mutex<Weak<Trace>> = Mutex::new(Weak::new());

/// Whether a function is being traced on this thread.
pub fn is_tracing() -> bool {
    OPEN.with_borrow(|open| !open.is_empty())
}

/// Runs `job` as if no function were being traced on this thread.
pub fn untraced<T>(job: impl FnOnce() -> T) -> T {
    let open = OPEN.take();
    let outcome = job();
    OPEN.set(open);
    outcome
}

impl Trace {
    pub fn new() -> Arc<Trace> {
        Arc::new(Trace(Mutex::new(Some(Recorder::default())), Mutex::default()))
    }

    /// The innermost of this thread's open traces.
    pub fn current() -> Option<Arc<Trace>> {
        OPEN.with_borrow(|open| open.last().cloned())
    }

    /// Makes this the trace that operations are recorded in, until [`Trace::leave`].
    pub fn enter(self: &Arc<Self>) -> Result<()> {
        if OPEN.with_borrow(Vec::len) >= MAX_DEPTH {
            fail!(
                Limit,
                "compiled functions, transforms, loops and branches nest more than {MAX_DEPTH} deep. Does a function call itself?"
            );
        }
        OPEN.with_borrow_mut(|open| open.push(self.clone()));
        Ok(())
    }

    pub fn leave() {
        OPEN.with_borrow_mut(Vec::pop);
    }

    /// Frees what was recorded. The trace's arrays can no longer be used.
    pub fn end(&self) {
        self.lock().take();
        // The links hold arrays, which hold this trace.
        drop(std::mem::take(&mut *lock(&self.1)));
    }

    pub fn is_open(self: &Arc<Self>) -> bool {
        OPEN.with_borrow(|open| open.iter().any(|trace| Arc::ptr_eq(trace, self))) || self.is_free()
    }

    /// The first answer of `look` for this trace and then each one around it.
    pub fn outwards<T>(self: &Arc<Self>, look: impl FnMut(&Arc<Trace>) -> Option<T>) -> Option<T> {
        OPEN.with_borrow(|open| {
            let own = open.iter().position(|trace| Arc::ptr_eq(trace, self))?;
            open[..=own].iter().rev().find_map(look)
        })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Recorder>> {
        lock(&self.0)
    }

    pub fn free() -> Arc<Trace> {
        let mut free = lock(&FREE);
        let trace = free.upgrade().unwrap_or_else(Trace::new);
        *free = Arc::downgrade(&trace);
        trace
    }

    pub fn is_free(self: &Arc<Self>) -> bool {
        lock(&FREE).as_ptr() == Arc::as_ptr(self)
    }

    /// Runs `visit` on a trace that is open on this thread, and not locked by the caller.
    pub fn visit<T>(self: &Arc<Self>, visit: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        if !self.is_open() {
            fail!(
                Trace,
                "a traced value is used after its trace has ended, or on another thread.\n\
                 Return it from the function that made it, instead of keeping it in a variable outside."
            );
        }
        let recorder = self.lock();
        let recorder = recorder.as_ref().expect("an open trace has its recorder");
        visit(&Context { trace: self, recorder })
    }
}

/// Keeps a trace open on this thread.
pub(crate) struct Open(Arc<Trace>);

impl Open {
    pub fn new() -> Result<Open> {
        let trace = Trace::new();
        trace.enter()?;
        Ok(Open(trace))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        Trace::leave();
        self.0.end();
    }
}

/// A trace, locked for recording.
pub(crate) struct Context<'c> {
    pub trace: &'c Arc<Trace>,
    pub recorder: &'c Recorder,
}

/// Runs `record` on the current trace. It must not call this again.
pub(crate) fn record<T>(record: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
    Trace::current().unwrap_or_else(Trace::free).visit(|cx| {
        cx.recorder.check_size()?;
        // Copying nodes, as inlining does, changes the current site.
        let (site, outcome) = (Site::current(), record(cx));
        site.enter();
        let clash = cx.recorder.domains.borrow_mut().clash.take();
        clash.map_or(outcome, Err)
    })
}

impl Deref for Context<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        &self.recorder.builder
    }
}

impl Context<'_> {
    /// Runs `read` on `trace`, and gives the values that it returns as values of this trace.
    pub fn fetch<L: AsMut<[Id]>>(
        &self,
        trace: &Arc<Trace>,
        read: impl FnOnce(&Context) -> Result<L>,
    ) -> Result<L> {
        if Arc::ptr_eq(trace, self.trace) {
            return read(self);
        }
        trace.visit(|outer| {
            let mut ids = read(outer)?;
            ids.as_mut().iter_mut().for_each(|id| *id = self.capture(outer, *id));
            Ok(ids)
        })
    }

    pub fn capture(&self, outer: &Context, id: Id) -> Id {
        let key = (Arc::as_ptr(outer.trace) as usize, id);
        match outer.node(id) {
            Node::Const(element, bits) => self.constant(element, bits),
            Node::Table(index) => self.table(outer.function().table(index).clone()),
            Node::Fill([_, value]) if outer.ty(id).fixed_len().is_some() => {
                self.fill(self.capture(outer, outer.length(id)), self.capture(outer, value))
            }
            _ => *self.recorder.captured.borrow_mut().entry(key).or_insert_with(|| {
                let param = self.param(outer.ty(id));
                self.inherit_range(param, outer, id);
                self.recorder.captures.borrow_mut().push((outer.trace.clone(), id, param));
                param
            }),
        }
    }
}
