//! Formulas on the GPU: a thread for each instance, which gathers, computes and adds.

use std::sync::{Arc, OnceLock};

use arbelos_cuda::{DeviceBuffer, DeviceProgram, DeviceValue};
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{
    Buffer, Builder, Element, Extent, Function, Id, Poll, Result, Scope, StepKind, Type, Val, Write,
};

use super::groups::Read;
use super::tiles::{from_word, to_word};
use super::{Formula, Group, MirroredBuffer, Run, Source};

/// For each read: the width of its source, its column, and its components with their parameters.
pub(crate) type Reads = Vec<(usize, Option<usize>, Vec<(usize, usize)>)>;

fn any_length(b: &Builder, element: Element) -> Val<'_> {
    b.val(b.param(Type { element, extent: Extent::Dynamic }))
}

/// Columns of `len` numbers each, two to a word, so that neighbouring threads read neighbouring words.
pub(crate) fn table(
    [columns, len]: [usize; 2],
    entry: impl Fn(usize, usize) -> u32,
) -> Result<DeviceBuffer> {
    let mut words: Vec<u64> = crate::zeros(columns.div_ceil(2) * len)?;
    for k in 0..columns {
        for (position, word) in words[k / 2 * len..][..len].iter_mut().enumerate() {
            *word |= u64::from(entry(k, position)) << (32 * (k % 2));
        }
    }
    DeviceBuffer::upload(&Buffer::from_words(Element::I64, words.len(), words))
}

/// A map over a group. `body` gets the arguments of `f`, the instance's entry in any column of the
/// table, and the output, which it adds to.
pub(crate) fn over_group(
    (f, reads): (&Function, &Reads),
    output: Element,
    body: impl for<'s> FnOnce(Vec<Id>, &dyn Fn(usize) -> Val<'s>, Val<'s>) -> Val<'s>,
) -> Arc<Function> {
    let b = Builder::new();
    let (len, output) = (b.val(b.param(Type::INDEX)), any_length(&b, output));
    let table = any_length(&b, Element::I64);
    let sources: Vec<Val> = reads.iter().map(|_| any_length(&b, Element::F64)).collect();
    let output = b.map(&[len.id], output.id, |scope, at, output| {
        let entry = |k: usize| {
            let word = table.within(scope).load(len.within(scope) * (k / 2) as i64 + at[0]);
            (word >> (32 * (k % 2)) as i64) & i64::from(u32::MAX)
        };
        let mut args = vec![Id(0); f.params().len()];
        for ((width, column, params), source) in reads.iter().zip(sources) {
            let start = column.map_or(scope.index(0), entry) * *width as i64;
            for &(component, k) in params {
                let word = source.within(scope).load(start + component as i64);
                args[k] = from_word(word, f.params()[k].element).id;
            }
        }
        body(args, &entry, output)
    });
    b.finish(&[output])
}

/// From the terms, the indices, the offsets and the width to the totals, in the host's order.
fn summation(element: Element, is_mean: bool) -> Arc<Function> {
    let b = Builder::new();
    let [terms, indices, offsets] =
        [element, Element::I64, Element::I64].map(|element| any_length(&b, element));
    let width = b.val(b.param(Type::INDEX));
    let len = (b.val(b.length(offsets.id)) - 1) * width;
    let totals = b.map(&[len.id], b.fill(len.id, b.constant(element, 0)), |scope, at, totals| {
        let [terms, indices, offsets, width] =
            [terms, indices, offsets, width].map(|each| each.within(scope));
        let (row, first) = (at[0] / width, offsets.load(at[0] / width));
        let (count, component) = (offsets.load(row + 1) - first, at[0] - row * width);
        let inner = Scope::new(scope);
        let [k, sum] = [count, totals.like(0.0)].map(|each| inner.val(inner.bind(each.id)));
        let member = indices.within(&inner).load(first.within(&inner) + k);
        let place = member * width.within(&inner) + component.within(&inner);
        let sum = (sum + terms.within(&inner).load(place)).id;
        let sum = scope.val(inner.close(StepKind::For, &[sum])[0]);
        let total = if is_mean { sum / count.max(1).cast(element) } else { sum };
        totals.write(Write::Put, at[0], total)
    });
    b.finish(&[totals])
}

fn only_array(results: Vec<DeviceValue>) -> DeviceBuffer {
    match results.into_iter().next() {
        Some(DeviceValue::Array(array)) => array,
        _ => unreachable!("these functions return one array"),
    }
}

impl Group {
    pub(super) fn device_columns(&self) -> Result<&DeviceBuffer> {
        let size = [self.columns.len(), self.len()];
        get_or_make(&self.on_device, || table(size, |k, at| self.columns[k][at]))
    }
}

impl Run<'_> {
    pub fn reads(&self, group: &Group) -> Reads {
        let entry = |read: &Read| (self.state.width(read.source), read.column, read.params.clone());
        group.variant.reads.iter().map(entry).collect()
    }

    pub fn compile_for_device(&self, function: &Arc<Function>) -> Result<DeviceProgram> {
        self.count_compilation();
        DeviceProgram::new(function)
    }

    /// Runs what [`over_group`] has made.
    pub fn launch(
        &self,
        (kernel, group, table): (&DeviceProgram, &Group, &DeviceBuffer),
        output: DeviceBuffer,
        poll: Poll,
    ) -> Result<DeviceBuffer> {
        let mut args = vec![DeviceValue::Scalar(group.len() as u64)];
        args.extend([output, table.clone()].map(DeviceValue::Array));
        for read in &group.variant.reads {
            let words = self.words(read.source).on_device()?;
            args.push(DeviceValue::Array(words.reinterpreted(Element::F64)));
        }
        kernel.run(args, poll).map(only_array)
    }

    /// The words of a prepared formula, as integers. Added to zeros, those keep their bits.
    pub(super) fn evaluate_on_device(
        &self,
        formula: &Formula,
        poll: Poll,
    ) -> Result<MirroredBuffer> {
        let width = formula.width();
        let mut all = DeviceBuffer::zeros(Element::I64, formula.count(self.state) * width)?;
        for group in formula.groups(self.state)?.iter() {
            let shape = &group.variant.shape;
            let kernel = shape.product(self.reads(group), |reads| {
                let f = &*shape.function;
                let map = over_group((f, reads), Element::I64, |args, entry, all| {
                    let results = all.builder.inline(f, &args).into_iter().zip(0..);
                    results.fold(all, |all, (result, k)| {
                        let bits = to_word(all.with(result)).bits();
                        all.write(Write::Add, entry(0) * width as i64 + k as i64, bits)
                    })
                });
                self.compile_for_device(&map)
            })?;
            all = self.launch((&kernel, group, group.device_columns()?), all, poll)?;
        }
        Ok(all.into())
    }

    pub(super) fn sum_on_device(
        &self,
        number: usize,
        terms: &MirroredBuffer,
        poll: Poll,
    ) -> Result<MirroredBuffer> {
        static KERNELS: [OnceLock<DeviceProgram>; 3] = [const { OnceLock::new() }; 3];
        let sum = &self.state.sums[number];
        let element = if sum.is_float { Element::F64 } else { Element::I64 };
        let kernel = &KERNELS[usize::from(sum.is_float) + usize::from(sum.is_mean)];
        let kernel = get_or_make(kernel, || DeviceProgram::new(&summation(element, sum.is_mean)))?;
        let rows = &self.state.links[sum.link].rows;
        let upload = |numbers: &[u32]| {
            DeviceBuffer::upload(&Buffer::collect(Element::I64, numbers.iter().map(|&k| k.into())))
        };
        let [indices, offsets] =
            get_or_make(&rows.on_device, || Ok([upload(&rows.indices)?, upload(&rows.offsets)?]))?
                .clone();
        let arrays =
            [terms.on_device()?.reinterpreted(element), indices, offsets].map(DeviceValue::Array);
        let width = DeviceValue::Scalar(self.state.width(Source::Sum(number)) as u64);
        Ok(only_array(kernel.run(arrays.into_iter().chain([width]).collect(), poll)?).into())
    }
}
