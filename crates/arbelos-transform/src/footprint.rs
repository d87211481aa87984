//! Which elements the instances of a map write, and so which instances may run together.

use arbelos_ir::{Function, Id, Node, Step, StepKind, Type, Write};
use rustc_hash::FxHashMap;

use crate::affine::{self, Affine};

/// Stands for an extent that only the run can tell.
const UNBOUNDED: i64 = 1 << 48;

struct Access {
    mode: Write,
    index: Option<Affine>,
    /// Inside a step of the body, so not exactly once per instance.
    nested: bool,
}

/// Evenly spaced runs of adjacent elements.
pub struct Block {
    start: usize,
    run: usize,
    /// The stride and the count of each repetition, the innermost first.
    repeats: Vec<(usize, usize)>,
}

impl Block {
    /// The stretches of an array of `len` elements that lie outside the block.
    pub fn gaps(&self, len: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        let start = |mut row: usize| {
            self.repeats.iter().fold(self.start, |start, &(stride, count)| {
                let position = row % count;
                row /= count;
                start + stride * position
            })
        };
        let rows: usize = self.repeats.iter().map(|repeat| repeat.1).product();
        let mut end = 0;
        (0..rows)
            .map(start)
            .chain([len])
            .map(move |start| std::mem::replace(&mut end, start + self.run)..start)
    }
}

/// The writes of a map to each of its outputs. Every answer is proved from the indices.
pub struct Footprint {
    axes: usize,
    /// The extent of each counter, the map's own first; `None` for an integer that all share.
    variables: Vec<Option<i64>>,
    outputs: Vec<Vec<Access>>,
}

impl Footprint {
    /// Examines a map with these operands in `f`.
    pub fn of(f: &Function, map: &Step, operands: &[Id]) -> Footprint {
        let (axes, body) = (map.axes(), &map.bodies[0]);
        let mut footprint =
            Footprint { axes, variables: vec![], outputs: map.carries().map(|_| vec![]).collect() };
        let mut forms = FxHashMap::default();
        for (k, _) in body.params().iter().enumerate().filter(|(_, ty)| **ty == Type::INDEX) {
            let extent = (k < axes).then(|| f.count(operands[k]).unwrap_or(UNBOUNDED));
            forms.insert(Id(k as u32), footprint.variable(extent));
        }
        let outputs = map.carries().map(|k| (Id(k as u32), k - axes)).collect();
        footprint.walk(body, forms, outputs, false);
        footprint
    }

    fn variable(&mut self, extent: Option<i64>) -> Affine {
        self.variables.push(extent);
        Affine::counter(self.variables.len() - 1, extent.unwrap_or(UNBOUNDED))
    }

    /// Follows the `outputs` through `f`, and tells which of them each result is.
    fn walk(
        &mut self,
        f: &Function,
        params: FxHashMap<Id, Affine>,
        mut outputs: FxHashMap<Id, usize>,
        nested: bool,
    ) -> Vec<Option<usize>> {
        let forms = affine::forms(f, params);
        for id in f.ids() {
            match f.node(id) {
                Node::Write(mode, [array, index, _]) if outputs.contains_key(&array) => {
                    self.outputs[outputs[&array]].push(Access {
                        mode,
                        index: forms.get(&index).cloned(),
                        nested,
                    });
                    outputs.insert(id, outputs[&array]);
                }
                Node::Step(index)
                    if f.operands(id).iter().any(|operand| outputs.contains_key(operand)) =>
                {
                    let step = f.step(index);
                    let (mut inner_forms, mut inner_outputs) =
                        (FxHashMap::default(), FxHashMap::default());
                    for (k, operand) in f.operands(id).iter().enumerate() {
                        let form = match k {
                            _ if k < step.axes() => {
                                Some(self.variable(f.count(*operand).or(Some(UNBOUNDED))))
                            }
                            _ if step.carries().contains(&k) => None,
                            _ => forms.get(operand).cloned(),
                        };
                        inner_forms.extend(form.map(|form| (Id(k as u32), form)));
                        inner_outputs
                            .extend(outputs.get(operand).map(|&output| (Id(k as u32), output)));
                    }
                    for body in step
                        .bodies
                        .iter()
                        .take(1 + usize::from(matches!(step.kind, StepKind::Branch)))
                    {
                        let results =
                            self.walk(body, inner_forms.clone(), inner_outputs.clone(), true);
                        outputs.extend(
                            f.outputs(id).filter_map(|(k, output)| Some((output, results[k]?))),
                        );
                    }
                }
                _ => {}
            }
        }
        f.results().iter().map(|result| outputs.get(result).copied()).collect()
    }

    /// Whether instances that differ on `axis` never write the same element of `output`.
    pub fn separates(&self, output: usize, axis: usize) -> bool {
        let extent = self.variables[axis].unwrap_or(UNBOUNDED) as i128;
        let indices: Option<Vec<&Affine>> =
            self.outputs[output].iter().map(|access| access.index.as_ref()).collect();
        let Some(indices) = indices else { return extent <= 1 };
        let Some(&first) = indices.first().filter(|_| extent > 1) else { return true };
        let is_fixed = |term: &&(usize, i64)| term.0 == axis || self.variables[term.0].is_none();
        let stride = first.coefficient(axis).unsigned_abs() as i128;
        if indices.iter().any(|index| {
            !index.terms.iter().filter(is_fixed).eq(first.terms.iter().filter(is_fixed))
        }) {
            return false;
        }
        // Modulo a period that divides all the longer strides, an index is `stride × position` plus
        // a remainder. If the remainders span less than a stride, the position can be read back.
        let longer = |step: &i128| step.abs() > stride;
        let steps = indices.iter().flat_map(|index| &index.terms).filter(|term| !is_fixed(term));
        let period = steps.map(|term| term.1 as i128).filter(longer).fold(0, gcd);
        [period, gcd(period, stride * extent)].into_iter().any(|period| {
            let (mut low, mut high) = (i128::MAX, i128::MIN);
            for index in &indices {
                let mut offset = index.constant as i128 - first.constant as i128;
                if period != 0 {
                    offset = (offset + stride).rem_euclid(period) - stride;
                    offset += if offset == -stride { period } else { 0 };
                }
                let shorter =
                    index.terms.iter().filter(|term| !is_fixed(term) && !longer(&(term.1 as i128)));
                let reaches = shorter
                    .map(|term| term.1 as i128 * (self.variables[term.0].unwrap_or(1) - 1) as i128);
                low = low.min(offset + reaches.clone().filter(|&reach| reach < 0).sum::<i128>());
                high = high.max(offset + reaches.filter(|&reach| reach > 0).sum::<i128>());
            }
            high - low < stride && (period == 0 || stride * (extent - 1) + high - low < period)
        })
    }

    /// Whether no two instances write the same element of `output`.
    pub fn is_disjoint(&self, output: usize) -> bool {
        (0..self.axes).all(|axis| self.separates(output, axis))
    }

    /// Whether every write to `output` adds.
    pub fn only_adds(&self, output: usize) -> bool {
        self.outputs[output].iter().all(|access| access.mode == Write::Add)
    }

    /// Whether running an instance twice leaves every output as running it once does.
    pub fn is_idempotent(&self) -> bool {
        self.outputs.iter().flatten().all(|access| access.mode != Write::Add)
    }

    /// Whether every write to `output` happens exactly once per instance.
    pub fn is_flat(&self, output: usize) -> bool {
        self.outputs[output].iter().all(|access| !access.nested)
    }

    /// The elements of `output` that a run that succeeds replaces, if they are a block among `len`.
    pub fn block(&self, output: usize, len: usize) -> Option<Block> {
        if self.covers(output, len) {
            return Some(Block { start: 0, run: len, repeats: vec![] });
        }
        let [Access { mode: Write::Set | Write::Put, index: Some(index), nested: false }] =
            &self.outputs[output][..]
        else {
            return None;
        };
        let axis = |&(variable, stride): &(usize, i64)| {
            Some((usize::try_from(stride).ok()?, usize::try_from(self.variables[variable]?).ok()?))
        };
        let mut repeats: Vec<(usize, usize)> =
            index.terms.iter().map(axis).collect::<Option<_>>()?;
        repeats.sort_unstable();
        let (start, run) =
            (usize::try_from(index.constant).ok()?, repeats.first().filter(|axis| axis.0 == 1)?.1);
        repeats.remove(0);
        let widen = |reach: usize, &(stride, count): &(usize, usize)| {
            stride
                .checked_mul(count.checked_sub(1)?)?
                .checked_add(reach)
                .filter(|_| stride >= reach)
        };
        let runs = self.variables[..self.axes]
            .iter()
            .flatten()
            .all(|extent| (1..UNBOUNDED).contains(extent));
        (runs && repeats.iter().try_fold(run, widen)?.checked_add(start)? <= len).then_some(Block {
            start,
            run,
            repeats,
        })
    }

    /// Whether a run that succeeds replaces all `len` elements of `output`.
    pub fn covers(&self, output: usize, len: usize) -> bool {
        let accesses = &self.outputs[output];
        let Some(first) = accesses.first().and_then(|access| access.index.as_ref()) else {
            return false;
        };
        let offset = |access: &Access| {
            let index = access.index.as_ref().filter(|index| index.terms == first.terms)?;
            (access.mode != Write::Add && !access.nested).then_some(index.constant)
        };
        let Some(mut offsets) = accesses.iter().map(offset).collect::<Option<Vec<i64>>>() else {
            return false;
        };
        offsets.sort_unstable();
        offsets.dedup();
        let mut extents = self.variables[..self.axes].iter().flatten();
        let written = extents
            .try_fold(offsets.len() as i64, |count, &extent| count.checked_mul(extent.max(0)));
        written == Some(len as i64) && (len as i64) < UNBOUNDED && self.is_disjoint(output)
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
