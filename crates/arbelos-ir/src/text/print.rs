//! Writing the text form.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use super::WRITES;
use crate::{Function, Id, Node, StepKind};

type Numbers = FxHashMap<*const Function, usize>;

impl Display for Function {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        function(out, self, &mut Numbers::default())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, out)
    }
}

fn function(out: &mut Formatter<'_>, f: &Function, numbers: &mut Numbers) -> fmt::Result {
    if numbers.contains_key(&(f as *const Function)) {
        return Ok(());
    }
    for body in f.steps().flat_map(|(step, _)| &step.bodies) {
        function(out, body, numbers)?;
    }
    let params: Vec<String> =
        f.params().iter().enumerate().map(|(k, ty)| format!("%{k}: {ty}")).collect();
    writeln!(out, "fn @{}({}) {{", numbers.len(), params.join(", "))?;
    numbers.insert(f, numbers.len());
    for id in f.ids().skip(f.param_count) {
        node(out, f, id, numbers)?;
    }
    write!(out, "  return")?;
    f.results.iter().try_for_each(|id| write!(out, " %{}", id.0))?;
    writeln!(out, "\n}}")
}

fn node(out: &mut Formatter<'_>, f: &Function, id: Id, numbers: &Numbers) -> fmt::Result {
    let ty = f.ty(id);
    match f.node(id) {
        Node::Step(_) => write!(out, "  %{} = ", id.0)?,
        _ => write!(out, "  %{}: {ty} = ", id.0)?,
    }
    match f.node(id) {
        Node::Param(_) => write!(out, "param")?,
        Node::Const(element, bits) => write!(out, "const {}", element.display(bits))?,
        Node::Op(op, _) => write!(out, "{}", op.name())?,
        Node::Check(fault, _) => write!(out, "check {}", fault.name())?,
        Node::Table(index) => {
            write!(out, "table")?;
            f.table(index)
                .iter()
                .try_for_each(|bits| write!(out, " {}", ty.element.display(bits)))?;
        }
        Node::Fill(_) => write!(out, "fill")?,
        Node::Pack(_) => write!(out, "pack")?,
        Node::Length(_) => write!(out, "length")?,
        Node::Load(_) => write!(out, "load")?,
        Node::Write(mode, _) => write!(out, "{}", WRITES[mode as usize].1)?,
        Node::Output(step, position) => return writeln!(out, "output %{} {position}", step.0),
        Node::Step(index) => {
            match &f.step(index).kind {
                StepKind::Call => write!(out, "call")?,
                StepKind::Branch => write!(out, "branch")?,
                StepKind::For => write!(out, "for")?,
                StepKind::While => write!(out, "while")?,
                StepKind::Map(axes) => write!(out, "map {axes}")?,
                StepKind::External(external) => write!(out, "external {}", external.describe())?,
            }
            for body in &f.step(index).bodies {
                write!(out, " @{}", numbers[&std::sync::Arc::as_ptr(body)])?;
            }
        }
    }
    f.operands(id).iter().try_for_each(|operand| write!(out, " %{}", operand.0))?;
    writeln!(out)
}
