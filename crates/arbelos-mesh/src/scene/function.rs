//! A scene's energy, or one of its attributes, as array code.

use std::sync::Arc;

use arbelos_array::tensor::Tensor;
use arbelos_array::{Dtype, Index, Spec, TracedArray, display_shape, vmap};
use arbelos_ir::{Buffer, Element, Result, fail};
use rustc_hash::FxHashMap;

use super::Scene;
use crate::formula::{Formula, Group, Source, State, WHOLE};

/// A function of some of a scene's data. The other data is as it was when this was made.
pub struct SceneFunction {
    state: Arc<State>,
    inputs: Vec<usize>,
    /// With its type at all instances. Without it, the result is the energy.
    attribute: Option<(Arc<Formula>, Spec)>,
}

impl State {
    /// An argument as the values of some data.
    pub(crate) fn argument(&self, data: usize, given: &Tensor) -> Result<Tensor> {
        let (Spec { shape, dtype, .. }, name) = (self.data_spec(data), &self.data[data].name);
        if given.shape()? != &shape[..] {
            let [own, given] = [&shape[..], given.shape()?].map(display_shape);
            fail!(Signature, "the attribute '{name}' has the shape {own}, not {given}");
        }
        if Dtype::common([(dtype, false), (given.dtype()?, false)]) != dtype {
            fail!(Type, "the attribute '{name}' holds {dtype}, not {}", given.dtype()?);
        }
        Ok(given.cast(dtype))
    }
}

impl Scene {
    /// The sum of the enabled energies, or `attribute` at all instances, as a function of `inputs`.
    pub fn function(
        &self,
        inputs: &[TracedArray],
        attribute: Option<&TracedArray>,
    ) -> Result<SceneFunction> {
        let formula = |array: &TracedArray| -> Result<_> {
            let (nodes, primitive) = self.locate(array)?;
            let primitive = primitive.unwrap_or(WHOLE);
            Ok((
                self.formula(primitive, &nodes)?,
                self.state().whole_spec(primitive, &array.spec()),
            ))
        };
        let (inputs, attribute) = (self.inputs(inputs)?, attribute.map(formula).transpose()?);
        let mut state = State::clone(&self.state());
        for &data in &inputs {
            state.data[data].epoch = state.sets[state.data[data].primitive].epoch;
        }
        Ok(SceneFunction { state: state.into(), inputs, attribute })
    }
}

fn integers(numbers: impl ExactSizeIterator<Item = u32>) -> Result<Tensor> {
    let shape = [numbers.len()];
    let buffer = Buffer::collect(Element::I64, numbers.map(u64::from));
    Ok(TracedArray::constant(&shape, Dtype::I64, buffer)?.into())
}

/// The arrays of the sources that have been needed so far, each with a row for each instance.
struct Arrays<'s>(&'s State, FxHashMap<Source, Tensor>);

impl Arrays<'_> {
    fn source(&mut self, source: Source) -> Result<Tensor> {
        if let Some(known) = self.1.get(&source) {
            return Ok(known.clone());
        }
        let (state, width) = (self.0, self.0.width(source));
        let made: Tensor = match source {
            Source::Data(number) => {
                let data = &state.data[number];
                let dtype = if data.spec.dtype.is_float() { Dtype::F64 } else { Dtype::I64 };
                let values = data.values.on_host()?.clone();
                TracedArray::constant(&[values.len() / width, width], dtype, values)?.into()
            }
            Source::Sum(number) => {
                let sum = &state.sums[number];
                let (link, dtype) =
                    (&state.links[sum.link], if sum.is_float { Dtype::F64 } else { Dtype::I64 });
                let count = state.sets[link.from].count;
                let sizes = (0..count).map(|row| link.rows.members(row).len());
                let rows =
                    sizes.clone().zip(0..).flat_map(|(len, row)| std::iter::repeat_n(row, len));
                let rows = integers(Vec::from_iter(rows).into_iter())?.into_array()?;
                let totals = TracedArray::full(&[count, width], dtype, 0.0)?;
                if rows.size() > 0 {
                    let members = integers(link.rows.indices.iter().copied())?;
                    let terms = self.evaluate(&sum.summand, dtype)?.at(&members);
                    totals.add_at(&[Index::Array(rows)], terms.array()?)?;
                }
                let divisors =
                    integers(sizes.map(|len| len.max(1) as u32))?.with_shape(&[count, 1]);
                if sum.is_mean { Tensor::from(totals) / divisors } else { totals.into() }
            }
        };
        self.1.insert(source, made.clone());
        Ok(made)
    }

    fn of_group(&mut self, group: &Group, dtype: Dtype) -> Result<Tensor> {
        let (f, reads) = (&group.variant.shape.function, &group.variant.reads);
        let sources: Vec<Tensor> =
            reads.iter().map(|read| self.source(read.source)).collect::<Result<_>>()?;
        let column = |rows: &Vec<u32>| match rows.iter().copied().eq(0..rows.len() as u32) {
            true => TracedArray::arange(rows.len()),
            false => integers(rows.iter().copied())?.into_array(),
        };
        let columns: Vec<_> = group.columns.iter().map(column).collect::<Result<_>>()?;
        let results = vmap(&columns, |rows| {
            let mut args = vec![None; f.params().len()];
            for (read, source) in reads.iter().zip(&sources) {
                let row = read.column.map_or(Tensor::from(0i64), |k| Tensor::from(&rows[k]));
                for &(component, k) in &read.params {
                    let own = source.at((&row, component));
                    let is_bool = f.params()[k].element == Element::Bool;
                    args[k] = Some(if is_bool { own.cast(Dtype::Bool) } else { own }.into_array()?);
                }
            }
            Ok(vec![TracedArray::of_results(
                f,
                &Vec::from_iter(args.into_iter().flatten()),
                dtype,
            )?])
        })?;
        Ok(Tensor::from(&results[0]))
    }

    fn evaluate(&mut self, formula: &Formula, dtype: Dtype) -> Result<Tensor> {
        let shape = [formula.count(self.0), formula.width()];
        if shape[0] > 0 {
            formula.check(self.0)?;
        }
        let groups = formula.groups(self.0)?;
        if let [only] = &groups[..] {
            return self.of_group(only, dtype);
        }
        let mut all = Tensor::from(TracedArray::full(&shape, dtype, 0.0)?);
        for group in groups.iter() {
            let rows = integers(group.columns[0].iter().copied())?;
            all = all.with(&rows, self.of_group(group, dtype)?);
        }
        Ok(all)
    }
}

impl SceneFunction {
    /// Records the function in the open trace. It takes one argument for each input.
    pub fn record(&self, args: &[Tensor]) -> Result<Tensor> {
        if args.len() != self.inputs.len() {
            let (expected, given) = (self.inputs.len(), args.len());
            fail!(Signature, "the function takes the values of {expected} inputs, not {given}");
        }
        let (state, mut arrays) = (&*self.state, Arrays(&self.state, FxHashMap::default()));
        for (&data, given) in self.inputs.iter().zip(args) {
            let shape =
                [state.sets[state.data[data].primitive].count, state.data[data].symbols.len()];
            arrays.1.insert(Source::Data(data), state.argument(data, given)?.with_shape(&shape));
        }
        if let Some((formula, Spec { shape, dtype, .. })) = &self.attribute {
            let wide = if dtype.is_float() { Dtype::F64 } else { Dtype::I64 };
            return Ok(arrays.evaluate(formula, wide)?.with_shape(shape).cast(*dtype));
        }
        let mut total = Tensor::zeros(&[]);
        for energy in state.enabled() {
            total += arrays.evaluate(&energy.formula, Dtype::F64)?.sum();
        }
        Ok(total)
    }
}
