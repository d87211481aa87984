//! Symbols that stand for one of many instances, such as a vertex of a mesh.
//!
//! They are free symbols, so every operation on arrays applies to them. Each node belongs to the
//! domain of the symbols that it reads, and an array may not read two unrelated domains.

use std::any::Any;
use std::sync::{Arc, Weak};

use arbelos_ir::{Element, Error, ErrorKind, Function, Id, Result, Type, fail};

use crate::recorder::{Context, Trace, record};
use crate::storage::Storage;
use crate::{Dtype, TracedArray};

/// Whatever gives a domain's symbols their meaning. The arrays of the domain keep it alive.
pub type Owner = Arc<dyn Any + Send + Sync>;

type Belonging = (Domain, Owner);

/// What a node reads.
#[derive(Clone, Copy, PartialEq)]
enum Reads {
    Nothing,
    One(u32),
    Two(u32, u32),
}

struct Entry {
    name: String,
    parent: Option<u32>,
    owner: Weak<dyn Any + Send + Sync>,
}

/// An array and its views, for as long as one of them exists.
struct Holder {
    handle: Weak<dyn Any + Send + Sync>,
    slot: usize,
    shift: Option<Id>,
}

/// The domains of a trace.
#[derive(Default)]
pub(crate) struct Domains {
    entries: Vec<Entry>,
    /// For each node, as far as they have been looked at.
    nodes: Vec<Reads>,
    /// The arrays that were made since the first domain, but for some that are gone.
    holders: Vec<Holder>,
    /// The number of storages that were made before it. They count as held for good.
    earlier: usize,
    /// Why an array that the current operation has made is refused.
    pub clash: Option<Error>,
}

impl Domains {
    fn merge(&self, left: Reads, right: Reads) -> Reads {
        let parent = |domain: u32| self.entries[domain as usize].parent;
        match (left, right) {
            (Reads::Two(..), _) | (_, Reads::Nothing) => left,
            (_, Reads::Two(..)) | (Reads::Nothing, _) => right,
            (Reads::One(a), Reads::One(b)) if a == b || parent(a) == Some(b) => left,
            (Reads::One(a), Reads::One(b)) if parent(b) == Some(a) => right,
            (Reads::One(a), Reads::One(b)) => Reads::Two(a, b),
        }
    }

    fn catch_up(&mut self, f: &Function) {
        for id in (self.nodes.len() as u32..f.node_count() as u32).map(Id) {
            let reads = self.merge_all(f.operands(id).iter().copied());
            self.nodes.push(reads);
        }
    }

    fn merge_all(&self, ids: impl Iterator<Item = Id>) -> Reads {
        ids.fold(Reads::Nothing, |reads, id| self.merge(reads, self.nodes[id]))
    }

    /// The domain that these nodes have together.
    fn of(&mut self, f: &Function, ids: impl Iterator<Item = Id>) -> Result<Option<u32>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        self.catch_up(f);
        let [a, b] = match self.merge_all(ids) {
            Reads::Nothing => return Ok(None),
            Reads::One(domain) => return Ok(Some(domain)),
            Reads::Two(a, b) => [a, b].map(|domain| &self.entries[domain as usize]),
        };
        let message = match Weak::ptr_eq(&a.owner, &b.owner) {
            true => format!(
                "an attribute of {} is combined with one of {}.\n\
                 Bring one to the other through a connection, with join, sum or mean.",
                a.name, b.name
            ),
            false => "attributes of two different scenes are combined".into(),
        };
        Err(Error::new(ErrorKind::Signature, message))
    }
}

impl Context<'_> {
    /// What a new array keeps in place of its `owner`, so that it can be told when the array is gone.
    pub fn hold(&self, owner: Option<Owner>, slot: usize, shift: Option<Id>) -> Option<Owner> {
        let domains = &mut *self.recorder.domains.borrow_mut();
        if domains.entries.is_empty() {
            return owner;
        }
        let (handle, holders): (Owner, _) = (Arc::new(owner), &mut domains.holders);
        if holders.len() == holders.capacity() {
            holders.retain(|holder| holder.handle.strong_count() > 0);
            holders.reserve(holders.len());
        }
        holders.push(Holder { handle: Arc::downgrade(&handle), slot, shift });
        Some(handle)
    }

    /// The owner of the domain that these nodes have together. It fails if they have none in common.
    pub fn owner(&self, ids: impl Iterator<Item = Id>) -> Result<Option<Owner>> {
        let domains = &mut *self.recorder.domains.borrow_mut();
        let domain = domains.of(&self.function(), ids)?;
        Ok(domain.and_then(|domain| domains.entries[domain as usize].owner.upgrade()))
    }
}

/// A set of instances. Its symbols combine with each other and with those of its parent.
#[derive(Clone)]
pub struct Domain {
    trace: Arc<Trace>,
    number: u32,
}

impl PartialEq for Domain {
    fn eq(&self, other: &Domain) -> bool {
        Arc::ptr_eq(&self.trace, &other.trace) && self.number == other.number
    }
}

impl Domain {
    /// A new domain, which messages call `name`.
    pub fn new(
        name: String,
        parent: Option<&Domain>,
        owner: Weak<dyn Any + Send + Sync>,
    ) -> Result<Domain> {
        let (trace, parent) = (Trace::free(), parent.map(|parent| parent.number));
        let number = trace.visit(|cx| {
            let Domains { entries, earlier, .. } = &mut *cx.recorder.domains.borrow_mut();
            if entries.is_empty() {
                *earlier = cx.recorder.storages.borrow().len();
            }
            entries.push(Entry { name, parent, owner });
            Ok(entries.len() as u32 - 1)
        })?;
        Ok(Domain { trace, number })
    }

    /// A new scalar symbol, with a name and a position in what has that name.
    pub fn symbol(&self, element: Element, name: &Arc<str>, position: Option<usize>) -> Result<Id> {
        self.trace.visit(|cx| {
            let (id, domains) =
                (cx.param(Type::scalar(element)), &mut *cx.recorder.domains.borrow_mut());
            domains.catch_up(&cx.function());
            domains.nodes[id] = Reads::One(self.number);
            cx.recorder.labels.borrow_mut().insert(id, (name.clone(), position));
            Ok(id)
        })
    }

    /// An array of these nodes.
    pub fn array(
        &self,
        spec: (&[usize], Dtype),
        nodes: &[Id],
        read_only: bool,
    ) -> Result<TracedArray> {
        let array = self.trace.visit(|cx| Ok(cx.array_of_scalars(spec.0, spec.1, nodes.into())))?;
        Ok(TracedArray { read_only, ..array })
    }

    /// Copies a function of scalars to where the symbols are, and returns its results.
    pub fn inline(&self, f: &Function, args: &[Id]) -> Result<Vec<Id>> {
        self.trace.visit(|cx| Ok(cx.inline(f, args)))
    }

    /// The nodes of all arrays that still exist, of any domain.
    pub fn held_nodes(&self) -> Result<Vec<Id>> {
        self.trace.visit(|cx| {
            let (domains, storages) = (cx.recorder.domains.borrow(), cx.recorder.storages.borrow());
            let holders = domains.holders.iter().filter(|holder| holder.handle.strong_count() > 0);
            let mut nodes: Vec<Id> = holders.clone().filter_map(|holder| holder.shift).collect();
            for slot in holders.map(|holder| holder.slot).chain(0..domains.earlier) {
                nodes.extend(storages[slot].nodes());
                if let Storage::Buffer(_, assigned) = &storages[slot] {
                    nodes.extend(assigned.values());
                }
            }
            Ok(nodes)
        })
    }

    /// Looks at the function that holds every domain's symbols, and all that was made of them.
    pub fn read<T>(&self, read: impl FnOnce(&Function) -> Result<T>) -> Result<T> {
        self.trace.visit(|cx| read(&cx.function()))
    }
}

impl TracedArray {
    /// The results of a function of scalars, as a vector of `f64` or `i64`.
    pub fn of_results(f: &Function, args: &[TracedArray], dtype: Dtype) -> Result<TracedArray> {
        record(|cx| {
            let results = cx.inline(f, &cx.all_values(args)?).into_iter();
            let results = results.map(|id| cx.val(id).cast(dtype.element()).id);
            Ok(cx.array_of_scalars(&[f.results().len()], dtype, results.collect()))
        })
    }

    /// Whether a write to this array is refused.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether it reads a domain's symbols.
    pub fn has_owner(&self) -> bool {
        self.trace.is_free() && !matches!(self.free_nodes(), Ok((_, None)))
    }

    /// The nodes of an array that was made outside any function, in row-major order, with their
    /// domain and its owner if they read one.
    pub fn free_nodes(&self) -> Result<(Vec<Id>, Option<Belonging>)> {
        if !self.trace.is_free() {
            fail!(
                Trace,
                "a value of a compiled function is used as an attribute.\n\
                 Join, unite and compute attributes outside, and pass them to the function."
            );
        }
        self.trace.visit(|cx| {
            let nodes = cx.scalars(self)?.to_vec();
            let domains = &mut *cx.recorder.domains.borrow_mut();
            let Some(number) = domains.of(&cx.function(), nodes.iter().copied())? else {
                return Ok((nodes, None));
            };
            let Some(owner) = domains.entries[number as usize].owner.upgrade() else {
                fail!(Value, "the scene of this attribute no longer exists");
            };
            Ok((nodes, Some((Domain { trace: self.trace.clone(), number }, owner))))
        })
    }
}
