//! The traces that are open on each thread, and values that cross from one to another.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Builder, Id, Node, Result, fail};
use rustc_hash::FxHashMap;

use crate::domain::Domains;
use crate::storage::Storage;

/// Traces may be open inside each other this deep, and the steps they record may nest twice as deep.
pub(crate) const MAX_DEPTH: usize = 64;
/// The most nodes in one trace.
const MAX_NODES: usize = 50_000_000;
/// The least that the passes over a node take.
const BYTES_PER_NODE: usize = 128;

/// A function being traced. It is empty once the trace has ended.
pub(crate) struct Trace(Mutex<Option<Recorder>>);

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
            let mut room = Vec::<u8>::new();
            // A smaller request would be met from an allocator's reserve, which large tables cannot use.
            let wanted = nodes.max(1 << 20) * BYTES_PER_NODE;
            if std::hint::black_box(&mut room).try_reserve(wanted).is_err() {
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

impl Trace {
    fn new() -> Arc<Trace> {
        Arc::new(Trace(Mutex::new(Some(Recorder::default()))))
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
        if !OPEN.with_borrow(|open| open.iter().any(|trace| Arc::ptr_eq(trace, self)))
            && !self.is_free()
        {
            fail!(
                Trace,
                "a traced value is used after its trace has ended, or on another thread.\n\
                 Return it from the function that made it, instead of keeping it in a variable outside."
            );
        }
        visit(&Context {
            trace: self,
            recorder: self.lock().as_ref().expect("an open trace has its recorder"),
        })
    }
}

/// Keeps a trace open on this thread.
pub(crate) struct Open(Arc<Trace>);

impl Open {
    pub fn new() -> Result<Open> {
        if OPEN.with_borrow(Vec::len) >= MAX_DEPTH {
            fail!(
                Limit,
                "compiled functions and transforms nest more than {MAX_DEPTH} deep. Does a function call itself?"
            );
        }
        let trace = Trace::new();
        OPEN.with_borrow_mut(|open| open.push(trace.clone()));
        Ok(Open(trace))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        OPEN.with_borrow_mut(Vec::pop);
        self.0.lock().take();
    }
}

/// A trace, locked for recording.
pub(crate) struct Context<'c> {
    pub trace: &'c Arc<Trace>,
    pub recorder: &'c Recorder,
}

/// Runs `record` on the current trace. It must not call this again.
pub(crate) fn record<T>(record: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
    OPEN.with_borrow(|open| open.last().cloned()).unwrap_or_else(Trace::free).visit(|cx| {
        cx.recorder.check_size()?;
        let outcome = record(cx);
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

    fn capture(&self, outer: &Context, id: Id) -> Id {
        let key = (Arc::as_ptr(outer.trace) as usize, id);
        match outer.node(id) {
            Node::Const(element, bits) => self.constant(element, bits),
            Node::Table(index) => self.table(outer.function().table(index).clone()),
            Node::Fill([_, value]) if outer.ty(id).fixed_len().is_some() => {
                self.fill(self.capture(outer, outer.length(id)), self.capture(outer, value))
            }
            _ => *self.recorder.captured.borrow_mut().entry(key).or_insert_with(|| {
                let param = self.param(outer.ty(id));
                self.recorder.captures.borrow_mut().push((outer.trace.clone(), id, param));
                param
            }),
        }
    }
}
