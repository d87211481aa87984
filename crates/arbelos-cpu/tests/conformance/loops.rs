//! Loops and branches that are actions of a plan, since they hold what no scalar kernel takes.

use arbelos_ir::{Builder, Element, Id, Op, Scope, Step, StepKind, Type, Val, Value, Write};

use crate::random::values::elements;
use crate::{conform, ramp};

/// Enough elements for a map to be a kernel of its own.
const LEN: usize = 5003;

/// `target` plus the reverse of `source`, in place if it can be.
fn add_reversed<'b>(target: Val<'b>, source: Val<'b>) -> Val<'b> {
    let b = target.builder;
    b.val(b.map(&[b.index(LEN).id], target.id, |scope, at, out| {
        out.write(Write::Add, at[0], source.within(scope).load(scope.index(LEN - 1) - at[0]))
    }))
}

#[test]
fn carries_may_be_exchanged_repeated_or_replaced_by_an_invariant() {
    // The body chooses its two carries from the old ones, the invariant and a new array.
    for (choice, starts) in (0..16).flat_map(|k| [[0, 1], [0, 0]].map(|starts| (k, starts))) {
        let b = Builder::new();
        let (count, x) = (b.param(Type::INDEX), b.params(&[Type::array(Element::F64, LEN); 2]));
        let own = add_reversed(b.val(x[0]), b.val(x[1])).id;
        let scope = Scope::new(&b);
        scope.bind(count);
        let [p, q] = starts.map(|k| scope.val(scope.bind([own, x[1]][k])));
        let all = [p.id, q.id, scope.import(own), add_reversed(p, q).id];
        let f = b.finish(&scope.close(StepKind::For, &[all[choice % 4], all[choice / 4]]));
        for count in [0, 3] {
            let args = [Value::Scalar(count), ramp(Element::F64, LEN), ramp(Element::F64, LEN)];
            conform(&f, &args, &format!("carries {choice} from {starts:?}, {count} times"))
                .unwrap();
        }
    }
}

#[test]
fn a_branch_in_a_conditional_loop_writes_an_array_or_hands_it_on() {
    let types = [Type::BOOL, Type::array(Element::I64, LEN)];
    let arms = [true, false].map(|writes| {
        let b = Builder::new();
        let x = b.val(b.params(&types)[1]);
        b.finish(&[if writes { add_reversed(x, x).id } else { x.id }])
    });
    let b = Builder::new();
    let (x, scope) = (b.param(types[1]), Scope::new(&b));
    let carries = scope.bind_all(&[b.constant(Element::Bool, 1), b.int(0), x]);
    let k = scope.val(carries[1]);
    let step = Step { kind: StepKind::Branch, bodies: arms.into() };
    let next = scope.step(step, &[(k & 1).eq(0).id, carries[2]])[0];
    let results = [k.lt(4).id, (k + 1).id, next];
    let f = b.finish(&scope.close(StepKind::While, &results)[2..]);
    let found = conform(&f, &[ramp(Element::I64, LEN)], "a branch in a loop").unwrap();
    assert_eq!(elements(&found[0]), [4 * (LEN as u64 - 1); LEN]);
}

#[test]
fn instances_that_no_kernel_can_hold_add_to_their_own_elements() {
    let b = Builder::new();
    let (len, x) = (b.val(b.param(Type::INDEX)), b.param(Type::array(Element::F64, 35)));
    let sums: Id = b.map(&[b.int(5), b.int(7)], x, |scope, at, out| {
        // Only the run can tell the length of this array.
        let own = scope.val(scope.fill((len.within(scope) + at[0]).id, out.like(1.0).id));
        let own = own.write(Write::Set, at[1], at[0].cast(Element::F64).apply(Op::Exp));
        out.write(Write::Add, at[0] * 7 + at[1], own.load(at[0]))
    });
    let f = b.finish(&[sums]);
    for (len, fails) in [(7, false), (6, true)] {
        let args = [Value::Scalar(len), ramp(Element::F64, 35)];
        let expected = crate::random::values::run(&f, &args).map(|found| elements(&found[0]));
        assert_eq!(expected.is_err(), fails);
        for backend in crate::backends() {
            let found = crate::execute(&f, backend, &args, &|| Ok(()));
            assert_eq!(
                found.map(|found| elements(&found[0])).map_err(|error| error.to_string()),
                expected.clone().map_err(|error| error.to_string()),
                "{backend:?}"
            );
        }
    }
}

#[test]
fn integers_in_a_loop_divide_and_change_places() {
    for divisor in [-7, -1, 0, 1, 2, 3, 250, 641, (1 << 31) - 1, 1 << 31] {
        let b = Builder::new();
        let (start, scope) = (b.param(Type::INDEX), Scope::new(&b));
        let k = scope.val(scope.bind(b.int(100)));
        let [p, q, sum] = [start, b.int(1), b.int(0)].map(|start| scope.val(scope.bind(start)));
        // These reach the largest dividend for which a product stands in for the division.
        let dividends = [k, scope.index((1 << 31) - 1) - k, p, p & 0x7FFF_FFFF];
        let mixed = dividends.into_iter().fold(sum, |sum, x| {
            let rest = x - x / divisor * divisor;
            (sum * 31 + x / divisor) ^ rest.lt(0).select(rest + divisor, rest)
        });
        let next = (mixed & 1).eq(0).select(p >> 3, (p << 5) | k);
        let results = [q.id, (next + mixed).id, mixed.id];
        let f = b.finish(&scope.close(StepKind::For, &results));
        for start in [i64::MIN, -5, 12345] {
            conform(&f, &[Value::Scalar(start as u64)], &format!("{start} by {divisor}")).unwrap();
        }
    }
}
