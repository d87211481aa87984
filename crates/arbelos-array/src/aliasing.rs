//! Writes to arrays that a trace does not own, and to arrays that may be another's memory.
//!
//! A trace that writes to an outer array makes its own version of the storage, which it and the
//! traces inside it read from then on. The outer trace does not see that version.
//!
//! After a branch, an array may be the memory of another in some runs only. The two are then
//! *linked*, and a write to one makes the other *stale*: reading it is an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_ir::sync::lock;
use arbelos_ir::{Error, ErrorKind, Result, fail};

use crate::TracedArray;
use crate::layout::Layout;
use crate::recorder::{Context, Key, Trace, record};
use crate::storage::Storage;

pub(crate) fn stale() -> Error {
    Error::new(
        ErrorKind::Trace,
        "this array shares its memory with another on some paths through the function only, and that one was written.\n\
         Use .copy() where a branch or a loop gives an array a second name.",
    )
}

impl Context<'_> {
    /// The trace and the position of the version of an array's storage that this trace reads.
    pub fn locate(&self, array: &TracedArray) -> (Arc<Trace>, usize) {
        let own_place = || (array.trace.clone(), array.slot);
        if Arc::ptr_eq(&array.trace, self.trace) {
            return own_place();
        }
        let version = |trace: &Arc<Trace>| match Arc::ptr_eq(trace, &array.trace) {
            true => Some(own_place()),
            false => Some((trace.clone(), *lock(&trace.1).written.get(&array.key())?)),
        };
        self.trace.outwards(version).unwrap_or_else(own_place)
    }

    /// Looks at the version of an array's storage that this trace reads.
    pub fn inspect<T>(
        &self,
        array: &TracedArray,
        look: impl FnOnce(&Context, usize) -> T,
    ) -> Result<T> {
        let (trace, slot) = self.locate(array);
        match Arc::ptr_eq(&trace, self.trace) {
            true => Ok(look(self, slot)),
            false => trace.visit(|cx| Ok(look(cx, slot))),
        }
    }

    fn stored(&self, array: &TracedArray) -> Result<Storage> {
        self.inspect(array, |cx, slot| cx.recorder.storages.borrow()[slot].clone())
    }

    /// The whole of an array's storage, as a vector.
    fn base(&self, array: &TracedArray) -> Result<TracedArray> {
        let len = self.inspect(array, |cx, slot| match &cx.recorder.storages.borrow()[slot] {
            Storage::Scalars(scalars) => scalars.len(),
            Storage::Buffer(buffer, _) => cx.ty(*buffer).fixed_len().unwrap_or(0),
            Storage::Stale(len) => *len,
        })?;
        Ok(TracedArray { shift: None, read_only: false, ..array.view(Layout::contiguous(&[len])) })
    }

    /// Gives an array's storage new contents, in this trace's own version.
    fn replace(&self, array: &TracedArray, contents: Storage) -> Result<()> {
        let (trace, mut slot) = self.locate(array);
        if Arc::ptr_eq(&trace, self.trace) {
            self.recorder.storages.borrow_mut()[slot] = contents;
        } else {
            let base = self.base(array)?;
            let mut foreign = lock(&self.trace.1);
            if !foreign.may_write {
                fail!(
                    Trace,
                    "a traced function assigns into an array that was made outside it.\n\
                     Assign into a copy, and return that."
                );
            }
            let storages = &mut *self.recorder.storages.borrow_mut();
            slot = storages.len();
            storages.push(contents);
            foreign.written.insert(array.key(), slot);
            foreign.order.push(base);
        }
        *self.recorder.versions.borrow_mut().entry(slot).or_default() += 1;
        Ok(())
    }

    /// The storages that an array's is linked to, and that can still be read.
    fn partners(&self, array: &TracedArray) -> Vec<TracedArray> {
        let mut all = Vec::new();
        self.trace.outwards(|trace| {
            all.extend(lock(&trace.1).links.get(&array.key()).into_iter().flatten().cloned());
            Arc::ptr_eq(trace, &array.trace).then_some(())
        });
        all.retain(|other| self.is_stale(other).is_ok_and(|is_stale| !is_stale));
        all
    }

    fn is_stale(&self, array: &TracedArray) -> Result<bool> {
        self.inspect(array, |cx, slot| {
            matches!(cx.recorder.storages.borrow()[slot], Storage::Stale(_))
        })
    }

    fn spoil(&self, array: &TracedArray) -> Result<()> {
        self.replace(array, Storage::Stale(self.base(array)?.size()))
    }

    /// Precedes every write. Afterwards the array's storage is this trace's own.
    pub fn prepare_write(&self, array: &TracedArray) -> Result<()> {
        if array.read_only {
            fail!(Value, "assignment destination is read-only");
        }
        self.partners(array).iter().try_for_each(|partner| self.spoil(partner))?;
        let (trace, slot) = self.locate(array);
        if Arc::ptr_eq(&trace, self.trace) {
            *self.recorder.versions.borrow_mut().entry(slot).or_default() += 1;
            return Ok(());
        }
        let contents = match self.stored(array)? {
            Storage::Scalars(_) => Storage::Scalars(self.scalars(&self.base(array)?)?),
            _ => Storage::Buffer(self.storage(array)?, BTreeMap::new()),
        };
        self.replace(array, contents)
    }
}

impl TracedArray {
    /// What arrays have in common exactly if they share their storage.
    pub fn key(&self) -> Key {
        (Arc::as_ptr(&self.trace) as usize, self.slot)
    }

    /// The whole of this array's storage, as a vector that shares it.
    pub fn base(&self) -> Result<TracedArray> {
        record(|cx| cx.base(self))
    }

    /// Something that changes whenever the storage is written.
    pub fn version(&self) -> Result<(Key, u64)> {
        record(|cx| {
            cx.inspect(self, |cx, slot| {
                let count = cx.recorder.versions.borrow().get(&slot).copied().unwrap_or(0);
                ((Arc::as_ptr(cx.trace) as usize, slot), count)
            })
        })
    }

    /// Whether the storage is one IR array, and not a scalar for each element.
    pub fn is_buffer(&self) -> Result<bool> {
        let is_buffer = |storage: &Storage| matches!(storage, Storage::Buffer(..));
        record(|cx| cx.inspect(self, |cx, slot| is_buffer(&cx.recorder.storages.borrow()[slot])))
    }

    /// Gives the storage the contents of another's, or with `None` makes it stale. This is no write
    /// of the user's, and so leaves what is linked alone.
    pub fn restore(&self, contents: Option<&TracedArray>) -> Result<()> {
        record(|cx| match contents {
            None => cx.spoil(self),
            Some(other) if matches!(cx.stored(other)?, Storage::Scalars(_)) => {
                cx.replace(self, Storage::Scalars(cx.scalars(other)?))
            }
            Some(other) => cx.replace(self, Storage::Buffer(cx.buffer(other)?, BTreeMap::new())),
        })
    }

    /// Whether a write to a linked array has made this one unknown.
    pub fn is_stale(&self) -> Result<bool> {
        record(|cx| cx.is_stale(self))
    }

    /// Notes, for the rest of the current trace, that the two may be one memory.
    pub fn link(&self, other: &TracedArray) -> Result<()> {
        record(|cx| {
            let pair = [cx.base(self)?, cx.base(other)?];
            let links = &mut lock(&cx.trace.1).links;
            for (from, to) in [(0, 1), (1, 0)].into_iter().filter(|_| self.key() != other.key()) {
                links.entry(pair[from].key()).or_default().push(pair[to].clone());
            }
            Ok(())
        })
    }

    /// The whole storages that this array's is linked to.
    pub fn partners(&self) -> Result<Vec<TracedArray>> {
        record(|cx| Ok(cx.partners(self)))
    }

    /// The first element's position in the storage, and the step along each axis. There are none
    /// for a view through a traced index.
    pub fn placement(&self) -> Option<(i64, Vec<i64>)> {
        self.shift.is_none().then(|| (self.layout.offset, self.layout.strides.to_vec()))
    }

    /// The view of the storage with this placement. With `shift`, that is added to every position.
    pub fn placed(
        &self,
        shape: &[usize],
        (offset, strides): (i64, &[i64]),
        shift: Option<&TracedArray>,
    ) -> Result<TracedArray> {
        let view = self.view(Layout { shape: shape.into(), strides: strides.into(), offset });
        let Some(shift) = shift else { return Ok(view) };
        record(|cx| {
            let total =
                cx.val(cx.shift(self)?.unwrap_or(cx.int(0))) + cx.val(cx.scalars(shift)?[0]);
            Ok(TracedArray { shift: Some((cx.trace.clone(), total.id)), ..view })
        })
    }

    /// `len` positions of an axis from a traced `start` on. Reading beyond the storage fails.
    pub fn window(&self, axis: usize, start: &TracedArray, len: usize) -> Result<TracedArray> {
        let Layout { shape, strides, offset } = self.narrow(axis, 0, len).layout;
        let shift = crate::elementwise(&[start], crate::Dtype::I64, |x| x[0] * strides[axis])?;
        self.placed(&shape, (offset, &strides), Some(&shift))
    }
}
