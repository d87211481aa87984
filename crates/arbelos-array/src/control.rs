//! Loops, batches and branches over traced functions.

use arbelos_ir::{Builder, Fault, Id, Result, Scope, Step, StepKind, Type, Val, Write, fail};

use crate::layout::Layout;
use crate::recorder::{Context, record};
use crate::storage::{Source, check_len};
use crate::traced::specs;
use crate::{Dtype, Spec, Traced, TracedArray, stack, trace};

/// A batch of up to this many instances and nodes is written out, so that its derivatives are sparse.
const MAX_UNROLLED_BATCH: usize = 16;
const MAX_UNROLLED_NODES: u64 = 4000;

/// The common length of the arrays' first axes.
fn leading_len(what: &str, arrays: &[TracedArray], given: Option<usize>) -> Result<usize> {
    if arrays.iter().any(|array| array.ndim() == 0) {
        fail!(Value, "{what} cannot run over a scalar, which has no axis");
    }
    let lens: Vec<usize> = arrays.iter().map(|array| array.shape()[0]).chain(given).collect();
    match lens[..] {
        [] => fail!(Value, "{what} has nothing to run over"),
        [len, ..] if lens.iter().all(|&other| other == len) => Ok(len),
        _ => fail!(Value, "{what} needs axes of one length, but they have the lengths {lens:?}"),
    }
}

fn row_spec(array: &TracedArray) -> Spec {
    Spec::new(&array.shape()[1..], array.dtype)
}

/// The values that stand for row `index` of a source.
fn read_row(scope: &Scope, source: &Source, spec: &Spec, index: Val) -> Vec<Id> {
    let start = scope.val(index.id) * source.layout.strides[0];
    let row = source.layout.tail(1);
    if spec.is_unrolled() {
        return row.positions().map(|at| source.at(scope, start + at as i64).id).collect();
    }
    let extents: Vec<Id> = spec.shape.iter().map(|&len| scope.index(len).id).collect();
    let source = source.within(scope);
    let (blank, layout) =
        (scope.zeros(spec.dtype.element(), spec.size()), Layout::contiguous(&spec.shape));
    vec![scope.map(&extents, blank, |inner, indices, copy| {
        let element = source.at(inner, start.within(inner) + row.position(inner, indices));
        copy.write(Write::Put, layout.position(inner, indices), element)
    })]
}

/// Puts the next values, which stand for one `spec`, into row `index` of `rows`.
pub(crate) fn write_row(
    b: &Builder,
    rows: Id,
    spec: &Spec,
    index: Val,
    values: &mut dyn Iterator<Item = Id>,
) -> Id {
    let start = b.val(index.id) * spec.size() as i64;
    values.take(spec.value_count()).enumerate().fold(rows, |rows, (k, value)| {
        match spec.is_unrolled() {
            true => b.write(Write::Put, rows, (start + k as i64).id, value),
            false => b.transfer(Write::Put, [rows, start.id], [value, b.int(0)], b.length(value)),
        }
    })
}

/// Runs `body(carries, rows of xs)` for each row, or with no `xs` `body(carries, index)`. Returns
/// the last carries and then the body's other results, stacked.
fn over_rows(
    cx: &Context,
    kind: StepKind,
    body: &Traced,
    starts: &[TracedArray],
    xs: &[TracedArray],
    len: usize,
) -> Result<Vec<TracedArray>> {
    let (carried, stacked) = body.outputs.split_at(starts.len());
    let shape = |spec: &Spec| [&[len], &spec.shape[..]].concat();
    let blank = |spec: &Spec| Ok(cx.zeros(spec.dtype.element(), check_len(&shape(spec))?));
    let sources: Vec<Source> = xs.iter().map(|x| cx.source(x)).collect::<Result<_>>()?;

    let scope = Scope::new(cx);
    let index = scope.val(scope.bind(cx.index(len).id));
    let mut args = scope.bind_all(&cx.all_values(starts)?);
    let (carry_count, blanks) =
        (args.len(), scope.bind_all(&stacked.iter().map(blank).collect::<Result<Vec<_>>>()?));
    args.extend(xs.is_empty().then_some(index.id));
    for (source, x) in sources.iter().zip(xs) {
        args.extend(read_row(&scope, source, &row_spec(x), index));
    }
    args.extend(scope.import_all(&body.captured(cx)?));
    let mut results = scope.step(body.step(), &args);
    let mut rest = results.split_off(carry_count).into_iter();
    for (&rows, spec) in blanks.iter().zip(stacked) {
        results.push(write_row(&scope, rows, spec, index, &mut rest));
    }

    let mut outputs = scope.close(kind, &results);
    let stacks = outputs.split_off(carry_count).into_iter().zip(stacked);
    let stacks = stacks.map(|(buffer, spec)| cx.array_of_buffer(&shape(spec), spec.dtype, buffer));
    Ok(cx.arrays_of(carried, outputs).into_iter().chain(stacks).collect())
}

/// Applies `body` to each row of `batches`, and stacks its results. It may close over other arrays.
pub fn vmap(
    batches: &[TracedArray],
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let len = leading_len("vmap", batches, None)?;
    let body = trace(&batches.iter().map(row_spec).collect::<Vec<_>>(), body)?;
    let fits = |spec: &Spec| spec.size() * len <= crate::MAX_UNROLLED;
    if !body.inputs.iter().chain(&body.outputs).all(fits)
        || body.function.cost().has_solver
        || !(1..=MAX_UNROLLED_BATCH).contains(&len)
        || body.function.cost().size.saturating_mul(len as u64) > MAX_UNROLLED_NODES
    {
        return record(|cx| over_rows(cx, StepKind::Map(1), &body, &[], batches, len));
    }
    let instance =
        |k: usize| body.call(&batches.iter().map(|batch| batch.row(k)).collect::<Vec<_>>());
    let rows: Vec<Vec<TracedArray>> = (0..len).map(instance).collect::<Result<_>>()?;
    (0..body.outputs.len())
        .map(|k| stack(&rows.iter().map(|row| row[k].clone()).collect::<Vec<_>>(), 0))
        .collect()
}

/// Applies `body` to each integer below `len`, and stacks its results. It is a map however short.
pub(crate) fn tabulate(
    len: usize,
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let body = trace(&[Spec::new(&[], Dtype::I64)], body)?;
    record(|cx| over_rows(cx, StepKind::Map(1), &body, &[], &[], len))
}

/// The type that serves for a value that is one of two, such as a carry before and after a step.
fn unify(what: &str, first: &Spec, second: &Spec) -> Result<Spec> {
    if first.shape != second.shape {
        fail!(Signature, "{what} must keep its shape, but is both {first} and {second}");
    }
    let dtype = Dtype::common([first, second].map(|spec| (spec.dtype, spec.weak)));
    Ok(Spec { shape: first.shape.clone(), dtype, weak: first.weak && second.weak })
}

fn conform(arrays: &[TracedArray], specs: &[Spec]) -> Result<Vec<TracedArray>> {
    let convert = |(x, spec): (&TracedArray, &Spec)| Ok(x.astype(spec.dtype)?.with_weak(spec.weak));
    arrays.iter().zip(specs).map(convert).collect()
}

/// Traces a loop's body until its first results, the carries, have the types that they came with.
/// A carry widens as it would in a Python loop. Returns the body and the converted starts.
fn trace_body(
    starts: &[TracedArray],
    others: &[Spec],
    mut body: impl FnMut(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<(Traced, Vec<TracedArray>)> {
    let mut carried = specs(starts);
    loop {
        let before = carried.clone();
        let traced = trace(&[&before, others].concat(), |args| {
            let mut results = body(args)?;
            let count = before.len();
            if results.len() < count {
                fail!(Signature, "a loop's body must return all {count} arrays of its carry");
            }
            for (spec, new) in carried.iter_mut().zip(&results) {
                *spec = unify("a loop's carry", spec, &new.spec())?;
            }
            let rest = results.split_off(count);
            Ok([conform(&results, &carried)?, rest].concat())
        })?;
        if carried == before {
            return Ok((traced, conform(starts, &carried)?));
        }
    }
}

/// Runs `body(carries, rows of xs)` down the rows, or with no `xs` `body(carries, index)`. It returns
/// the next carries and then any other results. So does `scan`, with the other results stacked.
pub fn scan(
    starts: &[TracedArray],
    xs: &[TracedArray],
    len: Option<usize>,
    body: impl FnMut(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let len = leading_len("scan", xs, len)?;
    let index = xs.is_empty().then(|| Spec { weak: true, ..Spec::new(&[], Dtype::I64) });
    let (body, starts) =
        trace_body(starts, &xs.iter().map(row_spec).chain(index).collect::<Vec<_>>(), body)?;
    record(|cx| over_rows(cx, StepKind::For, &body, &starts, xs, len))
}

fn truth(what: &str, condition: &TracedArray) -> Result<TracedArray> {
    if condition.size() != 1 {
        fail!(Value, "the condition of {what} must be one value, not {}", condition.spec());
    }
    condition.astype(Dtype::Bool)?.with_shape(&[])
}

/// Applies `body` while `condition` holds. Needing more than `max_steps` is a failure.
pub fn while_loop(
    starts: &[TracedArray],
    max_steps: Option<usize>,
    condition: impl FnOnce(Vec<TracedArray>) -> Result<TracedArray>,
    body: impl FnMut(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let (body, starts) = trace_body(starts, &[], body)?;
    if body.outputs.len() != starts.len() {
        fail!(Signature, "the body of while_loop must return its carry alone");
    }
    let condition = trace(&body.inputs, |args| Ok(vec![truth("while_loop", &condition(args)?)?]))?;
    record(|cx| {
        let (starts, tested) = (cx.all_values(&starts)?, condition.captured(cx)?);
        let scope = Scope::new(cx);
        scope.bind(cx.step(condition.step(), &[&starts[..], &tested].concat())[0]);
        let (done, carries) = (scope.val(scope.bind(cx.int(0))), scope.bind_all(&starts));
        let carries =
            scope.step(body.step(), &[carries, scope.import_all(&body.captured(cx)?)].concat());
        let args = [&carries[..], &scope.import_all(&tested)].concat();
        let mut again = scope.val(scope.step(condition.step(), &args)[0]);
        if let Some(limit) = max_steps {
            again = again.require(done.lt(limit as i64), Fault::StepLimit);
        }
        let results = [&[again.id, (done + 1).id], &carries[..]].concat();
        Ok(cx.arrays_of(&body.outputs, scope.close(StepKind::While, &results).split_off(2)))
    })
}

/// The results of `if_true` or of `if_false`. The other is not run, and has no effect on derivatives.
pub fn cond(
    condition: &TracedArray,
    if_true: impl FnOnce() -> Result<Vec<TracedArray>>,
    if_false: impl FnOnce() -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let condition = truth("cond", condition)?;
    let arms = [trace(&[], |_| if_true())?, trace(&[], |_| if_false())?];
    if arms[0].outputs.len() != arms[1].outputs.len() {
        fail!(Signature, "the branches must return the same number of arrays");
    }
    let pairs = arms[0].outputs.iter().zip(&arms[1].outputs);
    let outputs: Vec<Spec> =
        pairs.map(|(yes, no)| unify("a result of the branches", yes, no)).collect::<Result<_>>()?;
    let converted = |arm: &Traced| match arm.outputs == outputs {
        true => Ok(arm.clone()),
        false => trace(&[], |_| conform(&arm.call(&[])?, &outputs)),
    };
    let arms = [converted(&arms[0])?, converted(&arms[1])?];
    record(|cx| {
        let captured = [arms[0].captured(cx)?, arms[1].captured(cx)?];
        let arms = [0, 1].map(|k| (arms[k].step(), &captured[k][..]));
        Ok(cx.arrays_of(&outputs, branch(cx, cx.scalars(&condition)?[0], arms)))
    })
}

/// Adds a step that makes one of two calls, each given with its operands.
pub(crate) fn branch(outer: &Builder, holds: Id, arms: [(Step, &[Id]); 2]) -> Vec<Id> {
    // An array that both arms use is passed once, so that either may write it in place.
    let mut operands = [arms[0].1, arms[1].1].concat();
    operands.sort_unstable();
    operands.dedup();
    let body = |(call, args): (Step, &[Id])| {
        let b = Builder::new();
        b.param(Type::BOOL);
        let params: Vec<Id> = operands.iter().map(|&id| b.param(outer.ty(id))).collect();
        let at = |id: &Id| params[operands.partition_point(|other| other < id)];
        b.finish(&b.step(call, &args.iter().map(at).collect::<Vec<_>>()))
    };
    let step = Step { kind: StepKind::Branch, bodies: arms.map(body).into() };
    outer.step(step, &[&[holds], &operands[..]].concat())
}
