//! Arrays of known numbers, and running a traced function on them.

use arbelos_array::{Dtype, Spec, TracedArray, Ufunc, from_values, to_values, trace};
use arbelos_cpu::{Backend, Executable, InstructionSet, Values};
use arbelos_ir::{Buffer, Element, Result, Value, verify};

#[derive(Clone, Debug)]
pub struct Numbers {
    pub shape: Vec<usize>,
    pub data: Vec<f64>,
}

impl Numbers {
    pub fn new(shape: &[usize], data: &[f64]) -> Numbers {
        assert_eq!(shape.iter().product::<usize>(), data.len());
        Numbers { shape: shape.into(), data: data.into() }
    }

    pub fn random(shape: &[usize], seed: u64) -> Numbers {
        let mut generator = fastrand::Rng::with_seed(seed);
        let data = (0..shape.iter().product()).map(|_| 2.0 * generator.f64() - 1.0).collect();
        Numbers { shape: shape.into(), data }
    }

    pub fn tabulate(m: usize, n: usize, entry: impl Fn(usize, usize) -> f64) -> Numbers {
        Numbers { shape: vec![m, n], data: (0..m * n).map(|k| entry(k / n, k % n)).collect() }
    }

    pub fn diagonal(m: usize, n: usize, values: &[f64]) -> Numbers {
        Numbers::tabulate(m, n, |i, j| if i == j { values[i] } else { 0.0 })
    }

    pub fn eye(n: usize) -> Numbers {
        Numbers::diagonal(n, n, &vec![1.0; n])
    }

    pub fn of_rank(m: usize, n: usize, rank: usize) -> Numbers {
        Numbers::random(&[m, rank], 7).dot(&Numbers::random(&[rank, n], 8))
    }

    /// A lower triangle of a positive definite matrix, with unrelated numbers above it.
    pub fn definite(n: usize) -> Numbers {
        let root = Numbers::random(&[n, n], 9);
        let gram = root.dot(&root.t()).plus(1.0, &Numbers::eye(n));
        Numbers::tabulate(n, n, |i, j| if i >= j { gram.at(i, j) } else { root.at(i, j) })
    }

    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.data[i * self.shape[1] + j]
    }

    pub fn row(&self, i: usize) -> Numbers {
        let len = self.data.len() / self.shape[0];
        Numbers::new(&self.shape[1..], &self.data[i * len..][..len])
    }

    pub fn t(&self) -> Numbers {
        Numbers::tabulate(self.shape[1], self.shape[0], |i, j| self.at(j, i))
    }

    pub fn mirrored(&self) -> Numbers {
        Numbers::tabulate(self.shape[0], self.shape[0], |i, j| self.at(i.max(j), i.min(j)))
    }

    pub fn dot(&self, other: &Numbers) -> Numbers {
        assert_eq!(self.shape[1], other.shape[0]);
        let entry = |i, j| (0..self.shape[1]).map(|k| self.at(i, k) * other.at(k, j)).sum();
        Numbers::tabulate(self.shape[0], other.shape[1], entry)
    }

    pub fn inner(&self, other: &Numbers) -> f64 {
        self.data.iter().zip(&other.data).map(|(x, y)| x * y).sum()
    }

    pub fn scaled(&self, factor: f64) -> Numbers {
        Numbers { shape: self.shape.clone(), data: self.data.iter().map(|x| x * factor).collect() }
    }

    pub fn plus(&self, factor: f64, other: &Numbers) -> Numbers {
        let data = self.data.iter().zip(&other.data).map(|(x, y)| x + factor * y).collect();
        Numbers { shape: self.shape.clone(), data }
    }

    fn buffer(&self) -> Buffer<'static> {
        Buffer::collect(Element::F64, self.data.iter().map(|x| x.to_bits()))
    }

    pub fn constant(&self) -> Result<TracedArray> {
        TracedArray::constant(&self.shape, Dtype::F64, self.buffer())
    }

    /// The error may be `tolerance` times the largest expected magnitude, or times one if more.
    #[track_caller]
    pub fn assert_near(&self, expected: &Numbers, tolerance: f64) {
        assert_eq!(self.shape, expected.shape);
        let bound = tolerance * expected.data.iter().fold(1f64, |largest, x| largest.max(x.abs()));
        for (k, (found, wanted)) in self.data.iter().zip(&expected.data).enumerate() {
            assert!(
                (found - wanted).abs() <= bound,
                "{found} for {wanted} at {k} of {:?}",
                self.shape
            );
        }
    }
}

pub fn sum(a: &TracedArray) -> Result<TracedArray> {
    a.reduce(Ufunc::Add, &(0..a.ndim() as isize).collect::<Vec<_>>(), false)
}

pub fn times(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    Ufunc::Multiply.apply(&[a, b])
}

/// The results of `f`, on which the interpreter, one lane and the widest vectors agree to the bit.
pub fn try_run(
    args: &[&Numbers],
    f: impl FnOnce(&[TracedArray]) -> Result<Vec<TracedArray>>,
) -> Result<Vec<Numbers>> {
    let specs: Vec<Spec> = args.iter().map(|arg| Spec::new(&arg.shape, Dtype::F64)).collect();
    let traced = trace(&specs, |args| f(&args))?;
    verify(traced.function())?;
    let on = |set: InstructionSet| -> Result<Vec<Numbers>> {
        let mut values = Values::default();
        for value in to_values(args.iter().map(|arg| arg.buffer()).collect()) {
            match value {
                Value::Scalar(bits) => values.scalars.push(bits),
                Value::Array(buffer) => values.arrays.push(buffer),
            }
        }
        Executable::new(traced.function(), Backend::new(set, 2)?)?.run(&mut values, &|| Ok(()))?;
        let (mut scalars, mut arrays) = (values.scalars.into_iter(), values.arrays.into_iter());
        let types = traced.function().result_types();
        let results = types.iter().filter_map(|ty| match ty.is_array() {
            true => arrays.next().map(Value::Array),
            false => scalars.next().map(Value::Scalar),
        });
        let buffers = from_values(traced.outputs(), results.collect());
        let numbers = |(buffer, spec): (&Buffer, &Spec)| Numbers {
            shape: spec.shape.to_vec(),
            data: buffer.iter().map(|bits| buffer.element().decode(bits)).collect(),
        };
        Ok(buffers.iter().zip(traced.outputs()).map(numbers).collect())
    };
    let (reference, sets) = (on(InstructionSet::Interpreter), InstructionSet::available());
    let text = |outcome: &Result<Vec<Numbers>>| {
        format!("{:?}", outcome.as_ref().map_err(|error| error.kind()))
    };
    for &set in sets.get(1).into_iter().chain(sets.last().filter(|_| sets.len() > 2)) {
        assert!(text(&on(set)) == text(&reference), "{set:?} differs from the interpreter");
    }
    reference
}

#[track_caller]
pub fn run<const N: usize>(
    args: &[&Numbers],
    f: impl FnOnce(&[TracedArray]) -> Result<[TracedArray; N]>,
) -> [Numbers; N] {
    try_run(args, |args| Ok(f(args)?.into())).unwrap().try_into().unwrap()
}
