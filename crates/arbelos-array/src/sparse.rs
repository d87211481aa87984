//! Sparse derivatives of functions of arrays. The patterns hold for every input.

use std::sync::Arc;

use arbelos_ir::{Buffer, Builder, Element, Function, Result, Step, StepKind, Type, fail};
use arbelos_transform::Pattern;

use crate::derivatives::trace_real;
use crate::recorder::record;
use crate::tensor::Tensor;
use crate::{Dtype, Index, Spec, Traced, TracedArray, Ufunc};

/// A matrix of which only some entries may be other than zero.
#[derive(Clone)]
pub struct Sparse {
    /// Where those entries are.
    pub pattern: Arc<Pattern>,
    /// Their values, in order.
    pub values: Tensor,
}

fn indices(indices: impl Iterator<Item = u32>) -> Result<[Index; 1]> {
    let words: Vec<u64> = indices.map(u64::from).collect();
    let len = words.len();
    let data = Buffer::from_words(Element::I64, len, words);
    Ok([Index::Array(TracedArray::constant(&[len], Dtype::I64, data)?)])
}

impl Sparse {
    /// The same pattern, with a function of the values.
    pub fn map(&self, f: impl FnOnce(&Tensor) -> Tensor) -> Sparse {
        Sparse { pattern: self.pattern.clone(), values: f(&self.values) }
    }

    fn rearranged(&self, (pattern, positions): (Pattern, Vec<u32>)) -> Sparse {
        let values = self.values.then(|values| values.get(&indices(positions.into_iter())?));
        Sparse { pattern: Arc::new(pattern), values }
    }

    /// The transpose.
    pub fn transposed(&self) -> Sparse {
        self.rearranged(self.pattern.transposed())
    }

    /// The symmetric matrix of which this is the lower triangle.
    pub fn mirrored(&self) -> Sparse {
        self.rearranged(self.pattern.mirrored())
    }

    /// The product with a vector.
    pub fn times(&self, x: &Tensor) -> Tensor {
        let [height, width] = self.pattern.shape();
        x.then(|x| {
            if x.shape() != [width] {
                fail!(Value, "a sparse matrix with {width} columns cannot multiply {}", x.spec());
            }
            let factors = x.get(&indices(self.pattern.columns().iter().copied())?)?;
            let terms = Ufunc::Multiply.apply(&[self.values.array()?, &factors])?;
            let product = TracedArray::full(&[height], terms.dtype, 0.0)?;
            product.add_at(&indices(self.pattern.entries().map(|entry| entry.0))?, &terms)?;
            Ok(product)
        })
    }

    /// The matrix with all its entries.
    pub fn dense(&self) -> Tensor {
        self.values.then(|values| {
            let [rows] = indices(self.pattern.entries().map(|entry| entry.0))?;
            let [columns] = indices(self.pattern.columns().iter().copied())?;
            let dense = TracedArray::full(&self.pattern.shape(), values.dtype, 0.0)?;
            dense.set(&[rows, columns], values)?;
            Ok(dense)
        })
    }
}

impl Traced {
    /// The IR, with the first `inputs` arguments and every result as IR arrays, however small.
    pub fn on_buffers(&self, inputs: usize) -> Arc<Function> {
        let (b, mut args) = (Builder::new(), Vec::new());
        for spec in &self.inputs[..inputs] {
            let array = b.param(Type::array(spec.dtype.element(), spec.size()));
            match spec.is_unrolled() {
                true => args.extend((0..spec.size()).map(|k| b.load(array, b.index(k).id))),
                false => args.push(array),
            }
        }
        args.extend(b.params(&self.function.params()[args.len()..]));
        let mut results = b.step(self.step(), &args).into_iter();
        let result = |spec: &Spec| {
            let own: Vec<_> = results.by_ref().take(spec.value_count()).collect();
            if spec.is_unrolled() { b.pack(spec.dtype.element(), &own) } else { own[0] }
        };
        b.finish(&self.outputs.iter().map(result).collect::<Vec<_>>())
    }
}

fn derive(
    x: &TracedArray,
    body: impl FnOnce(TracedArray) -> Result<TracedArray>,
    transform: impl FnOnce(&Arc<Function>) -> Result<(Pattern, Arc<Function>)>,
) -> Result<Sparse> {
    let (f, args) = trace_real(std::slice::from_ref(x), |mut x| Ok(vec![body(x.remove(0))?]))?;
    let dtype = Dtype::common([&f.inputs[0], &f.outputs[0]].map(|spec| (spec.dtype, spec.weak)));
    let (pattern, values) = transform(&f.on_buffers(1))?;
    let values = record(|cx| {
        let operands = [vec![cx.buffer(&args[0])?], f.captured(cx)?].concat();
        let values = cx.step(Step::new(StepKind::Call, values), &operands)[0];
        Ok(cx.array_of_buffer(&[pattern.columns().len()], Dtype::F64, values))
    })?;
    Ok(Sparse { pattern: Arc::new(pattern), values: values.astype(dtype)?.into() })
}

/// The Jacobian of `body` at `x`, with a row for each element of the result. A pattern that is
/// `known` must hold every entry, or the values are wrong.
pub fn sparse_jacobian(
    x: &TracedArray,
    known: Option<&Pattern>,
    body: impl FnOnce(TracedArray) -> Result<TracedArray>,
) -> Result<Sparse> {
    derive(x, body, |f| arbelos_transform::sparse_jacobian(f, known))
}

/// The lower triangle of the Hessian at `x` of a `body` that returns one number. A pattern that is
/// `known` must hold every entry of both triangles.
pub fn sparse_hessian(
    x: &TracedArray,
    known: Option<&Pattern>,
    body: impl FnOnce(TracedArray) -> Result<TracedArray>,
) -> Result<Sparse> {
    let scalar = |x: TracedArray| {
        let value = body(x)?;
        if value.size() != 1 {
            let found = value.spec();
            fail!(
                Signature,
                "a sparse Hessian needs a function that returns one number, not {found}"
            );
        }
        Ok(value)
    };
    derive(x, scalar, |f| arbelos_transform::sparse_hessian(f, known))
}
