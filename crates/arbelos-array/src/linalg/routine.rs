//! The external steps that linear algebra records, each made once for its operands' shapes.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use arbelos_ir::archive::{self, Kind, ensure};
use arbelos_ir::sync::{get_or_make, lock};
use arbelos_ir::{
    Buffer, Builder, Derivative, External, Function, Id, InPlace, Poll, Result, Site, Step,
    StepKind, Type, Value,
};
use arbelos_transform::optimise;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::solve::System;
use super::{
    dense, determinant, kernel, least_squares, loops, multiply, spectral, spectral_gradient,
    triangular,
};
use crate::recorder::record;
use crate::signature::{Passed, Signature};
use crate::tensor::{Tensor, tensors, unwrap, wrap};
use crate::traced::specs;
use crate::{Dtype, Spec, TracedArray, trace};

/// A matrix with up to this many rows and columns is factorised by scalar code in the kernel.
pub(super) const MAX_SMALL: usize = 16;
/// Up to this many, elimination is loops in the kernel, which keep the lanes of a `vmap`.
const MAX_LOOPED: usize = 28;
/// Up to this many, a `vmap` runs such loops in place of `dense`.
const MAX_ACROSS_LANES: usize = 64;
/// What `MAX_SMALL` was for every file of version 1, which does not record the forms.
const VERSION_1_MAX_SMALL: usize = 16;
/// No file has scalar code or loops for a larger matrix.
const MAX_SAVED_SMALL: usize = 64;
const _: () = assert!(MAX_SMALL <= MAX_SAVED_SMALL && MAX_LOOPED <= MAX_SAVED_SMALL);
/// The cache starts again at this many steps.
const MAX_CACHED: usize = 4096;

/// A step on single matrices, none of them empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Routine {
    /// From `a` to its factors, which have U's diagonal, its pivots, and their sign.
    Lu,
    /// From `a` to `l`.
    Cholesky,
    /// From `a` to `q`, with this many columns, and `r`.
    Qr(usize),
    /// From `a` to its eigenvalues.
    Eigenvalues,
    /// From `a` to its eigenvalues and eigenvectors.
    Eigh,
    /// From a general `a` to the parts of its eigenvalues, and its eigenvectors in real form.
    Eig,
    /// From an `a` that is not wide to its singular values.
    SingularValues,
    /// From an `a` that is not wide to `u`, with this many columns, `s` and `v`.
    Svd(usize),
    /// From `a`, its factors and pivots unless it is triangular, and `b`, to `x`.
    Solve(System),
    /// From two matrices, or the transposes of the marked ones, to their product.
    Product([bool; 2]),
    /// From `a` and results that are known to the same results, now with their derivative in `a`.
    Known(Rule),
    /// From `a` to `l`, whose last entry is not positive if `a` is not positive definite.
    UncheckedCholesky,
}

/// What the operands after `a` are. Those after a semicolon serve the rule and are not results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Rule {
    /// A more accurate value of `a` itself.
    Same,
    /// The determinant; the factors and pivots.
    Det,
    /// The matrix of cofactors.
    Cofactors,
    /// The logarithm of the determinant's magnitude; the factors and pivots.
    LogDet,
    /// `l`.
    Cholesky,
    /// `q` and `r`.
    Qr,
    /// The eigenvalues and eigenvectors.
    Eigh,
    /// `u`, `s` and `v`.
    Svd,
    /// The pseudo-inverse; `u`, `s`, `v`, and whether each singular value is kept.
    Pinv,
}

impl Rule {
    /// The positions of the results among the operands.
    fn results(self) -> Range<usize> {
        match self {
            Rule::Svd => 1..4,
            Rule::Qr | Rule::Eigh => 1..3,
            _ => 1..2,
        }
    }
}

type Cache = FxHashMap<(Routine, Vec<Spec>, Site), (Arc<Instance>, Vec<Arc<Function>>)>;

/// How a routine is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Form {
    /// By a body of scalar IR. LU's factors lie by rows, with a boolean pivot for each pair of rows.
    Scalar,
    /// By `dense`. LU's factors lie by columns, with an `int64` pivot for each row.
    Dense,
    /// By a body of loops, whose solve takes one column. LU's factors lie by rows, with an `int32`
    /// pivot for each row.
    Looped,
}

impl Form {
    /// The form of the LU that made these pivots. In a loaded function, its size does not tell.
    pub fn of_pivots(pivots: Dtype) -> Form {
        match pivots {
            Dtype::Bool => Form::Scalar,
            Dtype::I32 => Form::Looped,
            _ => Form::Dense,
        }
    }
}

/// A routine as a file has it. Version 1 ends after the inputs.
#[derive(Deserialize)]
struct SavedRoutine {
    routine: Routine,
    inputs: Vec<Passed>,
    #[serde(default)]
    form: Option<Form>,
    /// Whether each output is passed as scalars.
    #[serde(default)]
    unrolled: Option<Vec<bool>>,
}

pub(crate) const ROUTINE: Kind = Kind {
    name: "linalg",
    load: |bytes| {
        let SavedRoutine { routine, inputs, form, unrolled } = archive::record(bytes)?;
        let specs: Vec<Spec> = inputs.iter().map(|input| input.spec.clone()).collect();
        ensure(routine.takes(&specs), "a routine does not fit its matrices")?;
        let form = form.unwrap_or_else(|| routine.form(&specs, [VERSION_1_MAX_SMALL, 0]));
        let limits = [[0, 0], [0, MAX_SAVED_SMALL], [MAX_SAVED_SMALL, 0]];
        let is_possible = limits.into_iter().any(|limits| routine.form(&specs, limits) == form);
        ensure(is_possible, "a routine has no such form")?;
        let instance = Instance::new(routine, specs, form);
        let is_complete = unrolled.as_ref().is_none_or(|all| all.len() == instance.outputs.len());
        ensure(is_complete, "a routine does not fit its results")?;
        let output = |(k, spec): (usize, &Spec)| {
            crate::storage::check_len(&spec.shape)?;
            Passed::saved(spec.clone(), unrolled.as_ref().map(|all| all[k]))
        };
        let outputs = instance.outputs.iter().enumerate().map(output).collect::<Result<_>>()?;
        Ok(Signature { inputs, outputs }.entry(Arc::new(instance)))
    },
};

impl Routine {
    /// Whether arguments from a file have the shapes that running this relies on.
    fn takes(self, inputs: &[Spec]) -> bool {
        let matrix = |k: usize| {
            let spec = inputs.get(k).filter(|spec| spec.size() > 0 && spec.dtype.is_float())?;
            <[usize; 2]>::try_from(&spec.shape[..]).ok()
        };
        let (Some([m, n]), count) = (matrix(0), inputs.len()) else {
            return matches!(self, Routine::Known(rule) if rule.results().end <= inputs.len());
        };
        match self {
            Routine::Known(rule) => rule.results().end <= count,
            Routine::Product(flipped) => {
                count == 2
                    && inputs[0].dtype == inputs[1].dtype
                    && matrix(1).is_some_and(|other| {
                        [n, m][usize::from(flipped[0])] == other[usize::from(flipped[1])]
                    })
            }
            _ if inputs[0].dtype != Dtype::F64 => false,
            Routine::Solve(_) => {
                m == n
                    && matrix(count - 1).is_some_and(|rhs| rhs[0] == n)
                    && (count == 2
                        || count == 4
                            && inputs[1..3]
                                == Routine::Lu.outputs(inputs, Form::of_pivots(inputs[2].dtype))
                                    [..2])
            }
            _ if count != 1 => false,
            Routine::Qr(kept) => kept == m || kept == m.min(n),
            Routine::Svd(kept) => m >= n && (kept == m || kept == n),
            Routine::Eig => m == n,
            Routine::SingularValues => m >= n,
            Routine::Lu
            | Routine::Cholesky
            | Routine::UncheckedCholesky
            | Routine::Eigenvalues
            | Routine::Eigh => m == n,
        }
    }

    /// The form for these arguments, given the most rows and columns for scalar code and for loops.
    fn form(self, inputs: &[Spec], [max_small, max_looped]: [usize; 2]) -> Form {
        let size = inputs[0].shape.iter().copied().max().unwrap_or(0);
        match (self, inputs) {
            (Routine::Known(_), _) => Form::Scalar,
            (Routine::Eig, _) => Form::Dense,
            (Routine::Product(_) | Routine::Eigenvalues | Routine::SingularValues, _) => {
                Form::Dense
            }
            (Routine::Solve(_), [_, _, pivots, _]) => Form::of_pivots(pivots.dtype),
            _ if size <= max_small => Form::Scalar,
            (
                Routine::Lu | Routine::Cholesky | Routine::UncheckedCholesky | Routine::Solve(_),
                _,
            ) if size <= max_looped => Form::Looped,
            _ => Form::Dense,
        }
    }

    /// The form that this build records.
    pub fn form_for(self, args: &[&TracedArray]) -> Form {
        self.form(&args.iter().map(|arg| arg.spec()).collect::<Vec<_>>(), [MAX_SMALL, MAX_LOOPED])
    }

    /// Records this routine and returns its `N` results.
    pub fn apply<const N: usize>(self, args: &[&TracedArray]) -> Result<[TracedArray; N]> {
        let args: Vec<TracedArray> = args.iter().map(|&arg| arg.clone().with_weak(false)).collect();
        let results = self.record(&args)?;
        Ok(std::array::from_fn(|k| results[k].clone()))
    }

    /// As [`apply`](Self::apply), for tensors.
    pub fn of<const N: usize>(self, args: &[&Tensor]) -> [Tensor; N] {
        let args: Result<Vec<_>> = args.iter().map(|arg| arg.array()).collect();
        wrap(args.and_then(|args| self.apply::<N>(&args)))
    }

    fn record(self, args: &[TracedArray]) -> Result<Vec<TracedArray>> {
        // Equal steps must be one object for the builder to share them.
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        debug_assert!(self.takes(&specs(args)), "{self:?} would not load with {:?}", specs(args));
        let (instance, bodies) = {
            let mut cache = lock(&CACHE);
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            let make = |(_, inputs, own): &(Routine, Vec<Spec>, Site)| {
                let instance =
                    Instance::new(self, inputs.clone(), self.form(inputs, [MAX_SMALL, MAX_LOOPED]));
                let site = own.enter();
                let bodies = instance.body().into_iter().collect();
                site.enter();
                (Arc::new(instance), bodies)
            };
            // A body that can fail holds its line, so other lines cannot share it.
            let may_fail = match self {
                Routine::Solve(system) => system.must_be_regular,
                _ => matches!(self, Routine::Cholesky | Routine::Eigh | Routine::Svd(_)),
            };
            let site = if may_fail { Site::current() } else { Site::NONE };
            cache.entry((self, specs(args), site)).or_insert_with_key(make).clone()
        };
        for output in &instance.outputs {
            crate::storage::check_len(&output.shape)?;
        }
        let step = Step { kind: StepKind::External(instance.clone()), bodies };
        record(|cx| Ok(cx.arrays_of(&instance.outputs, cx.step(step, &cx.all_values(args)?))))
    }

    fn outputs(self, inputs: &[Spec], form: Form) -> Vec<Spec> {
        let real = |shape: &[usize]| Spec::new(shape, Dtype::F64);
        let [m, n] = inputs[0].shape.first_chunk().copied().unwrap_or_default();
        match self {
            Routine::Lu if form == Form::Scalar => {
                vec![real(&[n, n]), Spec::new(&[n * (n - 1) / 2], Dtype::Bool), real(&[])]
            }
            Routine::Lu => {
                let pivots = if form == Form::Looped { Dtype::I32 } else { Dtype::I64 };
                vec![real(&[n, n]), Spec::new(&[n], pivots), real(&[])]
            }
            Routine::Cholesky | Routine::UncheckedCholesky => vec![real(&[n, n])],
            Routine::Qr(kept) => vec![real(&[m, kept]), real(&[kept, n])],
            Routine::Eigenvalues | Routine::SingularValues => vec![real(&[n])],
            Routine::Eigh => vec![real(&[n]), real(&[n, n])],
            Routine::Eig => vec![real(&[n]), real(&[n]), real(&[n, n])],
            Routine::Svd(kept) => vec![real(&[m, kept]), real(&[n]), real(&[n, n])],
            Routine::Solve(_) => inputs[inputs.len() - 1..].to_vec(),
            Routine::Product([first, second]) => {
                let (rows, columns) = (usize::from(first), usize::from(!second));
                let shape = [inputs[0].shape[rows], inputs[1].shape[columns]];
                vec![Spec::new(&shape, inputs[0].dtype)]
            }
            Routine::Known(rule) => inputs[rule.results()].to_vec(),
        }
    }

    /// The tangents of the float results, given those of the float operands.
    fn tangents(self, args: &[TracedArray], tangents: &[TracedArray]) -> Result<Vec<TracedArray>> {
        let results = self.record(args)?;
        let rule = match self {
            Routine::Solve(system) => {
                return Ok(vec![system.tangent(args, &results[0], tangents)?]);
            }
            Routine::Product(flipped) => {
                return Ok(vec![multiply::tangent(flipped, args, tangents)?]);
            }
            Routine::Known(rule) => rule,
            _ => {
                let floats = results.iter().filter(|result| result.dtype.is_float());
                return floats
                    .map(|result| TracedArray::full(result.shape(), Dtype::F64, 0.0))
                    .collect();
            }
        };
        let (args, results, da) = (&tensors(args), &tensors(&results), &Tensor::from(&tangents[0]));
        unwrap(&match rule {
            Rule::Same => vec![da.clone()],
            Rule::Det => vec![determinant::det_tangent(wrap(Ok(args)), da)],
            Rule::Cofactors => vec![determinant::cofactors_tangent(&args[0], da)],
            Rule::LogDet => vec![determinant::log_tangent(wrap(Ok(args)), da)],
            Rule::Cholesky => vec![triangular::cholesky_tangent(&results[0], da)],
            Rule::Qr => triangular::qr_tangents(wrap(Ok(results)), da)?,
            Rule::Eigh => spectral::eigh_tangents(wrap(Ok(results)), da)?,
            Rule::Svd => spectral::svd_tangents(wrap(Ok(results)), da)?,
            Rule::Pinv => vec![least_squares::pinv_tangent(wrap(Ok(args)), &results[0], da)?],
        })
    }
}

/// A routine for operands of given shapes. Its rules are traced when first asked for, because each
/// records routines that have rules of their own.
struct Instance {
    routine: Routine,
    form: Form,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    tangent: OnceLock<Arc<Function>>,
    /// The same in the form that reverse mode uses, if that differs.
    reverse_tangent: OnceLock<Arc<Function>>,
    /// One for each of the last two arguments.
    transposes: [OnceLock<Arc<Function>>; 2],
    kernel_form: OnceLock<Option<Arc<Function>>>,
    lane_form: OnceLock<Arc<Function>>,
}

fn types(specs: &[Spec]) -> Vec<Type> {
    crate::array::types(specs).collect()
}

impl Instance {
    fn new(routine: Routine, inputs: Vec<Spec>, form: Form) -> Instance {
        let outputs = routine.outputs(&inputs, form);
        Instance {
            routine,
            form,
            inputs,
            outputs,
            tangent: OnceLock::new(),
            reverse_tangent: OnceLock::new(),
            transposes: Default::default(),
            kernel_form: OnceLock::new(),
            lane_form: OnceLock::new(),
        }
    }

    /// The positions among the step's operands of the values that stand for some arguments.
    fn operands(&self, args: Range<usize>) -> Range<usize> {
        let before = |end: usize| self.inputs[..end].iter().map(Spec::value_count).sum();
        before(args.start)..before(args.end)
    }

    fn part_rows(&self) -> Option<usize> {
        let (Routine::Product(_), [total]) = (self.routine, &self.outputs[..]) else { return None };
        multiply::part_rows(total.shape[0], self.inputs[1].size())
    }

    fn is_opaque(&self) -> bool {
        self.form == Form::Dense
    }

    fn body(&self) -> Option<Arc<Function>> {
        if self.is_opaque() {
            return None;
        }
        let b = Builder::new();
        if let Routine::Known(rule) = self.routine {
            return Some(b.finish(&b.params(&types(&self.inputs))[self.operands(rule.results())]));
        }
        if self.form == Form::Looped {
            return Some(self.looped_body());
        }
        let arg = |spec: &Spec| {
            (0..spec.size()).map(|_| b.val(b.param(Type::scalar(spec.dtype.element())))).collect()
        };
        let args: Vec<_> = self.inputs.iter().map(arg).collect();
        let results = kernel::build(self.routine, self.inputs[0].shape[0], &args);
        let body = b.finish(&results.iter().map(|result| result.id).collect::<Vec<_>>());
        // The factors in a loaded function may be larger than what this build unrolls.
        Some(Signature::of_scalars(&self.inputs, &self.outputs).adapt(body))
    }

    fn looped_body(&self) -> Arc<Function> {
        let b = Builder::new();
        let params = b.params(&types(&self.inputs));
        let array = |(k, spec): (usize, &Spec)| {
            let own = &params[self.operands(k..k + 1)];
            b.val(if spec.is_unrolled() { b.pack(spec.dtype.element(), own) } else { own[0] })
        };
        let args: Vec<_> = self.inputs.iter().enumerate().map(array).collect();
        let arrays = kernel::looped::build(self.routine, self.form, self.inputs[0].shape[0], &args);
        let mut results: Vec<Id> = Vec::new();
        for (array, spec) in arrays.into_iter().zip(&self.outputs) {
            match spec.is_unrolled() {
                true => results.extend((0..spec.size()).map(|k| array.load(b.index(k)).id)),
                false => results.push(array.id),
            }
        }
        b.finish(&results)
    }

    /// A function of the arguments and then of arrays like the floats among `directions`.
    fn rule(
        &self,
        cached: &OnceLock<Arc<Function>>,
        directions: &[Spec],
        rule: impl FnOnce(&[TracedArray], &[TracedArray]) -> Result<Vec<TracedArray>>,
    ) -> Result<Arc<Function>> {
        let make = || {
            let floats = directions.iter().filter(|spec| spec.dtype.is_float());
            let inputs: Vec<Spec> = self.inputs.iter().chain(floats).cloned().collect();
            let traced = trace(&inputs, |all| {
                let (args, directions) = all.split_at(self.inputs.len());
                rule(args, directions)
            })?;
            Ok(optimise(traced.function()))
        };
        get_or_make(cached, make).cloned()
    }
}

pub(super) fn is_small(shape: &[usize]) -> bool {
    shape.iter().all(|&len| len <= MAX_SMALL)
}

impl InPlace for Instance {
    fn compute(
        &self,
        operands: (&[u64], &[&[u8]]),
        results: (&mut [u64], &mut [&mut [u8]]),
        part: usize,
        poll: Poll,
    ) -> Result<()> {
        let first_row = part * self.part_rows().unwrap_or(0);
        dense::run(self.routine, [&self.inputs, &self.outputs], operands, results, first_row, poll)
    }

    fn part_len(&self) -> Option<usize> {
        let total = &self.outputs[0];
        Some(self.part_rows()? * total.shape[1] * total.dtype.element().size())
    }
}

impl External for Instance {
    fn describe(&self) -> String {
        let shapes = self.inputs.iter().map(|spec| format!(" {}{:?}", spec.dtype, spec.shape));
        format!("linalg {:?}{}", self.routine, shapes.collect::<String>())
    }

    fn save(&self) -> Result<u32> {
        let unrolled: Vec<bool> = self.outputs.iter().map(Spec::is_unrolled).collect();
        archive::put(ROUTINE.name, self, || Ok((self.routine, &self.inputs, self.form, unrolled)))
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        self.is_opaque().then(|| (types(&self.inputs), types(&self.outputs)))
    }

    fn run<'a>(
        &self,
        bodies: &[Arc<Function>],
        operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        if let Some(body) = bodies.first() {
            return arbelos_ir::interpret(body, operands, poll);
        }
        let (mut words, mut args) = (Vec::new(), Vec::new());
        for operand in &operands {
            match operand {
                Value::Scalar(bits) => words.push(*bits),
                Value::Array(array) => args.push(array.bytes()),
            }
        }
        let types = types(&self.outputs);
        let zeros = |ty: &Type| Some(Buffer::filled(ty.element, ty.fixed_len()?, 0));
        let mut arrays = types.iter().filter_map(zeros).collect::<Result<Vec<_>>>()?;
        let mut scalars = vec![0; types.len() - arrays.len()];
        let mut targets = arrays.iter_mut().map(Buffer::bytes_mut).collect::<Result<Vec<_>>>()?;
        match self.part_len() {
            None => self.compute((&words, &args), (&mut scalars, &mut targets), 0, poll)?,
            Some(len) => targets[0].chunks_mut(len).enumerate().try_for_each(|(k, part)| {
                self.compute((&words, &args), (&mut [], &mut [part]), k, poll)
            })?,
        }
        let (mut scalars, mut arrays) =
            (scalars.into_iter().map(Value::Scalar), arrays.into_iter().map(Value::Array));
        let next = |ty: &Type| if ty.is_array() { arrays.next() } else { scalars.next() };
        Ok(types.iter().filter_map(next).collect())
    }

    fn in_place(&self) -> Option<&dyn InPlace> {
        self.is_opaque().then_some(self as _)
    }

    fn plain_form(&self) -> Option<Arc<Function>> {
        let Routine::Product(flipped) = self.routine else { return None };
        let traced = trace(&self.inputs, |args| Ok(vec![multiply::as_map(flipped, &args)?]));
        Some(traced.ok()?.function().clone())
    }

    fn kernel_form(&self) -> Option<Arc<Function>> {
        let Routine::Product(flipped) = self.routine else { return None };
        self.kernel_form.get_or_init(|| multiply::as_tiles(flipped, &self.inputs)).clone()
    }

    fn lane_form(&self) -> Option<Arc<Function>> {
        let has_loops = match (self.routine, &self.inputs[..]) {
            (Routine::Solve(system), [_, _, _, b]) => !system.transposed && b.shape[1] == 1,
            (Routine::Lu | Routine::Cholesky | Routine::UncheckedCholesky, _) => true,
            _ => false,
        };
        (has_loops && self.is_opaque() && self.inputs[0].shape[0] <= MAX_ACROSS_LANES)
            .then(|| self.lane_form.get_or_init(|| self.looped_body()).clone())
    }

    fn portable_form(&self) -> Option<Arc<Function>> {
        let traced = trace(&self.inputs, |args| match self.routine {
            Routine::Lu => loops::lu(&args[0]),
            Routine::Cholesky | Routine::UncheckedCholesky => {
                Ok(vec![loops::cholesky(&args[0], self.routine == Routine::Cholesky)?])
            }
            Routine::Solve(system) => Ok(vec![loops::solve(system, &args)?]),
            _ => arbelos_ir::fail!(Codegen, "there is no loop for {:?}", self.routine),
        });
        traced.ok().map(|traced| traced.function().clone()).or_else(|| self.plain_form())
    }

    fn derivative(&self, _: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        let count = self.inputs.len();
        let linear_args = match self.routine {
            Routine::Solve(_) => count - 1..count,
            Routine::Product(_) => 0..2,
            _ => 0..0,
        };
        for arg in linear_args {
            let linear = self.operands(arg..arg + 1);
            if (0..chosen.len()).any(|k| chosen[k] && !linear.contains(&k)) {
                continue;
            }
            let cached = &self.transposes[count - 1 - arg];
            let transpose = self.rule(cached, &self.outputs, |args, cotangents| {
                Ok(vec![match self.routine {
                    Routine::Product(flipped) => {
                        multiply::cotangent(flipped, args, arg, &cotangents[0])?
                    }
                    Routine::Solve(system) => system.cotangent(&args[..arg], &cotangents[0])?,
                    _ => unreachable!("no other routine has a linear argument"),
                }])
            })?;
            return Ok(Derivative::Transpose(linear, transpose));
        }
        let rule =
            |args: &[TracedArray], tangents: &[TracedArray]| self.routine.tangents(args, tangents);
        Ok(Derivative::Tangent(self.rule(&self.tangent, &self.inputs, rule)?))
    }

    fn reverse_derivative(&self, bodies: &[Arc<Function>], chosen: &[bool]) -> Result<Derivative> {
        let Routine::Known(rule @ (Rule::Eigh | Rule::Svd)) = self.routine else {
            return self.derivative(bodies, chosen);
        };
        let tangents = |args: &[TracedArray], tangents: &[TracedArray]| {
            let (factors, da) = (Ok(self.routine.record(args)?), Tensor::from(&tangents[0]));
            let mut found = self.routine.tangents(args, tangents)?;
            match rule {
                Rule::Eigh => {
                    found[0] = spectral_gradient::eigenvalue_tangents(&args[0], wrap(factors), da)?
                }
                _ => {
                    found[1] =
                        spectral_gradient::singular_value_tangents(&args[0], wrap(factors), da)?
                }
            }
            Ok(found)
        };
        Ok(Derivative::Tangent(self.rule(&self.reverse_tangent, &self.inputs, tangents)?))
    }

    fn spectrum(&self) -> Option<Range<usize>> {
        let position = match self.routine {
            Routine::Known(Rule::Eigh) => 0,
            Routine::Known(Rule::Svd) => 1,
            _ => return None,
        };
        let start = self.outputs[..position].iter().map(Spec::value_count).sum();
        Some(start..start + self.outputs[position].value_count())
    }
}
