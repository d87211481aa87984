//! Connections between primitives, and the attributes that come through them.

use std::sync::Arc;

use arbelos_array::{Dtype, TracedArray, Ufunc, display_shape};
use arbelos_ir::sync::lock;
use arbelos_ir::{Id, Result, fail};

use super::{Primitive, Scene, check_width};
use crate::formula::state::{Link, MAX_COUNT, Rows, Set, Sum, tick};
use crate::formula::{Meaning, Source, WHOLE};

/// For each instance of one primitive, some instances of another.
#[derive(Clone)]
pub struct Connection {
    pub(super) scene: Scene,
    pub(super) number: usize,
    pub(super) _handle: Arc<()>,
}

/// Indices as a caller gives them.
struct Given<'g> {
    shape: &'g [usize],
    indices: &'g [i64],
    offsets: Option<&'g [i64]>,
}

impl Given<'_> {
    /// The number of rows, and the arity if it is fixed.
    fn extent(&self) -> Result<(usize, Option<usize>)> {
        let len = self.indices.len();
        if len > MAX_COUNT {
            fail!(Limit, "a connection may have up to {MAX_COUNT} indices, not {len}");
        }
        match (self.shape, self.offsets) {
            (&[rows], None) => Ok((rows, Some(1))),
            (&[rows, arity @ (1..)], None) => Ok((rows, Some(arity))),
            (&[_], Some(offsets)) => {
                let ends = (offsets.first(), offsets.last());
                if ends != (Some(&0), Some(&(len as i64))) || !offsets.is_sorted() {
                    fail!(
                        Value,
                        "offsets must rise from 0 to the number of indices, which is {len}"
                    );
                }
                Ok((offsets.len() - 1, None))
            }
            (shape, _) => fail!(
                Signature,
                "indices have the shape (instances, arity), or one axis beside offsets, not {}",
                display_shape(shape)
            ),
        }
    }

    fn rows(&self, arity: Option<usize>, to: &Set, count: usize) -> Result<Arc<Rows>> {
        if let Some(at) = self.indices.iter().position(|&index| index as u64 >= count as u64) {
            let row = match self.offsets {
                Some(offsets) => offsets.partition_point(|&start| start <= at as i64) - 1,
                None => at / arity.unwrap_or(1),
            };
            let (index, to) = (self.indices[at], &to.name);
            fail!(
                Index,
                "the index {index} in row {row} is out of range: {to} has {count} instances"
            );
        }
        let narrow = |numbers: &[i64]| numbers.iter().map(|&k| k as u32).collect::<Vec<u32>>();
        Ok(Arc::new(Rows::new(narrow(self.indices), narrow(self.offsets.unwrap_or_default()))))
    }
}

impl Primitive {
    /// Connects each instance to a row of `indices`, which have the given shape. With `offsets`,
    /// the row of instance `k` runs from `offsets[k]` to `offsets[k + 1]`.
    pub fn connect(
        &self,
        target: &Primitive,
        shape: &[usize],
        indices: &[i64],
        offsets: Option<&[i64]>,
    ) -> Result<Connection> {
        if target.scene != self.scene {
            fail!(Signature, "the primitive '{}' belongs to another scene", target.name());
        }
        let given = Given { shape, indices, offsets };
        let (count, arity) = given.extent()?;
        self.scene.make_room(4 * indices.len())?;
        let handle = Arc::new(());
        let number = self.scene.change(|state| {
            let (from, to) = (&state.sets[self.number], &state.sets[target.number]);
            if count != from.count {
                let (name, expected) = (&from.name, from.count);
                fail!(Signature, "{name} has {expected} instances, but {count} rows of indices");
            }
            let (rows, epoch) = (given.rows(arity, to, to.count)?, from.epoch);
            let (from, to, handle) = (self.number, target.number, Arc::downgrade(&handle));
            state.links.push(Link { from, to, arity, rows, epoch, revision: 0, handle });
            Ok(state.links.len() - 1)
        })?;
        Ok(Connection { scene: self.scene.clone(), number, _handle: handle })
    }
}

impl Connection {
    /// Its scene, and its number there.
    pub fn place(&self) -> (&Scene, usize) {
        (&self.scene, self.number)
    }

    /// Replaces the indices, and with them the count of a dynamic primitive. The arity stays.
    pub fn update(&self, shape: &[usize], indices: &[i64], offsets: Option<&[i64]>) -> Result<()> {
        let given = Given { shape, indices, offsets };
        let (count, given_arity) = given.extent()?;
        self.scene.change(|state| {
            let Link { from, to, arity, .. } = state.links[self.number];
            let (own, other) = (&state.sets[from], &state.sets[to]);
            let may_grow = own.is_dynamic && own.members.is_empty();
            if !may_grow && (count != own.count || !(own.is_dynamic || other.is_dynamic)) {
                fail!(Value, "{} cannot change its instances. Create it as dynamic.", own.name);
            }
            if given_arity != arity && (shape, offsets) != (&[0][..], None) {
                let form = |arity: Option<usize>| {
                    arity.map_or("offsets".into(), |arity| format!("the arity {arity}"))
                };
                let (old, new) = (form(arity), form(given_arity));
                fail!(Signature, "this connection from {} has {old}, not {new}", own.name);
            }
            let rows = given.rows(arity, other, if from == to { count } else { other.count })?;
            state.set_count(from, count)?;
            let link = &mut state.links[self.number];
            (link.rows, link.epoch) = (rows, state.sets[from].epoch);
            link.revision = tick();
            state.version = link.revision;
            Ok(())
        })
    }

    /// The nodes of an attribute at the far end, with the connection and its two ends.
    fn reach(&self, array: &TracedArray) -> Result<(Vec<Id>, Link, [Set; 2])> {
        let (nodes, primitive) = self.scene.locate(array)?;
        let state = self.scene.state();
        let link = state.links[self.number].clone();
        let ends = [link.from, link.to].map(|end| state.sets[end].clone());
        if let Some(other) = primitive.filter(|&found| found != WHOLE && found != link.to) {
            let [from, to, other] = [link.from, link.to, other].map(|set| &state.sets[set].name);
            fail!(
                Signature,
                "this connection leads from {from} to {to}, but the attribute belongs to {other}"
            );
        }
        Ok((nodes, link, ends))
    }

    /// An attribute's values at the connected instances, along a new first axis.
    pub fn join(&self, array: &TracedArray) -> Result<TracedArray> {
        let (nodes, link, [from, to]) = self.reach(array)?;
        let Some(arity) = link.arity else {
            let from = from.name;
            fail!(Signature, "the arity of this connection from {from} varies. Use sum or mean.");
        };
        let shape = [&[arity], array.shape()].concat();
        check_width(&shape)?;
        let (own, link) = (link.from, self.number);
        let at = |slot| nodes.iter().map(move |&node| Meaning::Join { link, slot, node });
        let (name, meanings) = (format!("join({})", to.name), (0..arity).flat_map(at).collect());
        let element = array.dtype().element();
        let symbols = lock(&self.scene.0.symbols).intern(
            (&self.scene.state(), own),
            element,
            &name,
            meanings,
        )?;
        from.domain.array((&shape, array.dtype()), &symbols, false)
    }

    /// The sum of an attribute over the connected instances.
    pub fn sum(&self, array: &TracedArray) -> Result<TracedArray> {
        let dtype = if array.dtype().is_float() { Dtype::F64 } else { Dtype::I64 };
        self.reduce(&array.astype(dtype)?, false)
    }

    /// The mean of an attribute over the connected instances, which is zero if there are none.
    pub fn mean(&self, array: &TracedArray) -> Result<TracedArray> {
        self.reduce(&array.astype(Dtype::F64)?, true)
    }

    fn reduce(&self, array: &TracedArray, is_mean: bool) -> Result<TracedArray> {
        let (nodes, link, [from, to]) = self.reach(array)?;
        if let Some(arity) = link.arity {
            let total = self.join(array)?.reduce(Ufunc::Add, &[0], false)?;
            return match is_mean {
                true => Ufunc::Divide.apply(&[&total, &TracedArray::float(arity as f64)?]),
                false => Ok(total),
            };
        }
        let (width, summand) = (check_width(array.shape())?, self.scene.formula(link.to, &nodes)?);
        let mut table = lock(&self.scene.0.symbols);
        let key = (self.number, is_mean, nodes);
        let number = match table.sums.get(&key) {
            Some(&known) => known,
            None => self.scene.change(|state| {
                let is_float = array.dtype().is_float();
                state.sums.push(Arc::new(Sum { link: self.number, is_mean, is_float, summand }));
                Ok(state.sums.len() - 1)
            })?,
        };
        table.sums.insert(key, number);
        let meanings = (0..width).map(|k| Meaning::Read(Source::Sum(number), k)).collect();
        let name = format!("{}({})", if is_mean { "mean" } else { "sum" }, to.name);
        let symbols = table.intern(
            (&self.scene.state(), link.from),
            array.dtype().element(),
            &name,
            meanings,
        )?;
        from.domain.array((array.shape(), array.dtype()), &symbols, false)
    }
}
