//! Looking into traced values: what they depend on, and how they read as formulas.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arbelos_ir::{Function, Id, Node, Op, Result, StepKind};

use crate::TracedArray;
use crate::recorder::{Context, Trace, record};

/// A formula is cut short beyond this many characters or this depth.
const MAX_TEXT: usize = 2000;
const MAX_NESTING: usize = 40;
/// Two arrays count as different once this many pairs of their nodes have been compared.
const MAX_COMPARED: usize = 200;

impl TracedArray {
    /// Names an argument, for formulas and error messages.
    pub fn label(&self, name: &str) -> Result<()> {
        let (name, numbered): (Arc<str>, _) =
            (name.into(), self.ndim() > 0 && self.spec().is_unrolled());
        self.trace.visit(|cx| {
            let label = |(k, id)| (id, (name.clone(), numbered.then_some(k)));
            let labels = cx.values(self)?.into_iter().enumerate().map(label);
            cx.recorder.labels.borrow_mut().extend(labels);
            Ok(())
        })
    }

    /// The names of the arguments and symbols that this array depends on.
    pub fn dependencies(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let (trace, _) = record(|cx| Ok(cx.locate(self)))?;
        let trace =
            self.shift.as_ref().map_or(trace, |_| Trace::current().unwrap_or_else(Trace::free));
        trace.visit(|cx| collect_names(cx, &cx.values(self)?, &mut names, &mut Followed::new()))?;
        Ok(names)
    }

    /// Whether the two are computed alike, element by element, and so are equal whatever the arguments.
    pub fn is_same(&self, other: &TracedArray) -> Result<bool> {
        record(|cx| {
            let (own, others) = (cx.values(self)?, cx.values(other)?);
            Ok(self.shape() == other.shape()
                && are_same(&cx.function(), &own, &others, &mut { MAX_COMPARED }))
        })
    }

    /// A formula for each element of a small array, in row-major order.
    pub fn formulas(&self) -> Result<Vec<String>> {
        if !self.spec().is_unrolled() {
            return Ok(vec![]);
        }
        self.trace.visit(|cx| {
            let formula = |&id| {
                let mut text = String::new();
                write_formula(cx, id, 0, &mut text);
                text
            };
            Ok(cx.scalars(self)?.iter().map(formula).collect())
        })
    }
}

/// Equal scalars are one node already. Equal maps are not, so these are compared, up to a `budget`.
fn are_same(f: &Function, left: &[Id], right: &[Id], budget: &mut usize) -> bool {
    let is_one_formula = |a: &Function, b: &Function| {
        let is_plain = |node| !matches!(node, Node::Table(_) | Node::Pack(_) | Node::Step(_));
        (a.node_count(), a.results()) == (b.node_count(), b.results())
            && a.ids()
                .all(|id| is_plain(a.node(id)) && (a.node(id), a.ty(id)) == (b.node(id), b.ty(id)))
    };
    let mut is_same = |a: Id, b: Id| {
        *budget = budget.saturating_sub(1);
        let is_alike = match (f.node(a), f.node(b)) {
            (Node::Output(_, k), Node::Output(_, l)) => k == l,
            (Node::Fill(_), Node::Fill(_)) => true,
            (Node::Step(k), Node::Step(l)) => {
                let (a, b) = (f.step(k), f.step(l));
                matches!((&a.kind, &b.kind), (StepKind::Map(m), StepKind::Map(n)) if m == n)
                    && is_one_formula(&a.bodies[0], &b.bodies[0])
            }
            _ => false,
        };
        is_alike && *budget > 0 && are_same(f, f.operands(a), f.operands(b), budget)
    };
    left.len() == right.len() && left.iter().zip(right).all(|(&a, &b)| a == b || is_same(a, b))
}

/// The captured values that have been followed, each with the address of its trace.
type Followed = HashSet<(usize, Id)>;

fn collect_names(
    cx: &Context,
    values: &[Id],
    names: &mut BTreeSet<String>,
    followed: &mut Followed,
) -> Result<()> {
    let needed = cx.function().needed(values, |_| false);
    let labels = cx.recorder.labels.borrow();
    names.extend(labels.iter().filter(|&(id, _)| needed[id]).map(|(_, label)| label.0.to_string()));
    let captures = cx.recorder.captures.borrow();
    for from_one in captures.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
        let values: Vec<Id> = from_one
            .iter()
            .filter(|capture| needed[capture.2])
            .filter(|capture| followed.insert((Arc::as_ptr(&capture.0).addr(), capture.1)))
            .map(|capture| capture.1)
            .collect();
        if !values.is_empty() {
            from_one[0].0.visit(|outer| collect_names(outer, &values, names, followed))?;
        }
    }
    Ok(())
}

fn write_formula(cx: &Context, id: Id, depth: usize, text: &mut String) {
    if text.len() > MAX_TEXT || depth > MAX_NESTING {
        return text.push_str("...");
    }
    let (open, separator, close) = match (cx.recorder.labels.borrow().get(&id), cx.node(id)) {
        (Some((name, None)), _) => return text.push_str(name),
        (Some((name, Some(position))), _) => return text.push_str(&format!("{name}_{position}")),
        (_, Node::Const(element, bits)) => return text.push_str(&element.display(bits)),
        (_, Node::Op(op, x)) if op.is_marker() => return write_formula(cx, x[0], depth + 1, text),
        (_, Node::Op(Op::Add, _)) => ("(".into(), " + ", ")"),
        (_, Node::Op(Op::Sub, _)) => ("(".into(), " - ", ")"),
        (_, Node::Op(Op::Mul, _)) => ("(".into(), " * ", ")"),
        (_, Node::Op(Op::Div, _)) => ("(".into(), " / ", ")"),
        (_, Node::Op(op, _)) => (format!("{}(", op.name()), ", ", ")"),
        (_, Node::Load(_)) => (String::new(), "[", "]"),
        _ => return text.push_str(&format!("%{}", id.0)),
    };
    text.push_str(&open);
    for (k, &operand) in cx.function().operands(id).iter().enumerate() {
        text.push_str(if k > 0 { separator } else { "" });
        write_formula(cx, operand, depth + 1, text);
    }
    text.push_str(close);
}
