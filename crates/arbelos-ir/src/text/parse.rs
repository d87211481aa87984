//! Reading the text form.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::WRITES;
use crate::function::append;
use crate::verify::verify_locally;
use crate::{
    Buffer, Element, Error, ErrorKind, Extent, External, Fault, Function, Id, Node, Op, Result,
    Step, StepKind, Type, fail,
};

/// Steps may nest this deep in a text.
const MAX_DEPTH: u32 = 256;

type Externals<'e> = &'e dyn Fn(&str) -> Option<Arc<dyn External>>;

/// Reads and verifies a function exactly as written. `externals` makes an external step from its
/// description. Names after `%` and `@` are free, and `#` starts a comment.
pub fn parse(text: &str, externals: Externals) -> Result<Arc<Function>> {
    let mut parser = Parser { externals, functions: FxHashMap::default(), open: None, last: None };
    for (number, line) in text.lines().enumerate() {
        let code = line.split('#').next().unwrap_or_default();
        let words: Vec<&str> =
            code.split([' ', '\t', ',', ':', '(', ')']).filter(|word| !word.is_empty()).collect();
        let located =
            |error| Error::new(ErrorKind::InvalidIr, format!("line {}: {error}", number + 1));
        parser.line(&words).map_err(located)?;
    }
    match parser {
        Parser { open: None, last: Some(function), .. } => Ok(function),
        _ => fail!(InvalidIr, "the text ends without a complete function"),
    }
}

struct Parser<'t> {
    externals: Externals<'t>,
    functions: FxHashMap<&'t str, Arc<Function>>,
    open: Option<Open<'t>>,
    last: Option<Arc<Function>>,
}

/// The function being read.
struct Open<'t> {
    name: &'t str,
    function: Function,
    values: FxHashMap<&'t str, Id>,
}

fn known<T>(found: Option<T>, what: &str, word: &str) -> Result<T> {
    found.ok_or_else(|| Error::new(ErrorKind::InvalidIr, format!("`{word}` is not {what}")))
}

fn parse_type(word: &str) -> Result<Type> {
    let (name, extent) = match word.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        Some((name, "?")) => (name, Extent::Dynamic),
        Some((name, len)) => (name, Extent::Fixed(known(len.parse().ok(), "a length", len)?)),
        None => (word, Extent::Scalar),
    };
    let element = Element::ALL.into_iter().find(|element| element.to_string() == name);
    Ok(Type { element: known(element, "a type", word)?, extent })
}

fn parse_scalar(element: Element, word: &str) -> Result<u64> {
    let bits = match element {
        Element::F64 => word.parse().ok().map(f64::to_bits),
        Element::F32 => word.parse().ok().map(|number: f32| number.to_bits().into()),
        Element::I64 => word.parse().ok().map(|number: i64| number as u64),
        Element::Bool => word.parse().ok().map(|holds: bool| holds.into()),
    };
    known(bits, "a constant of this type", word)
}

impl<'t> Open<'t> {
    fn define(&mut self, name: &'t str, node: Node, ty: Type) -> Result<()> {
        if !name.starts_with('%')
            || self.values.insert(name, self.function.push(node, ty)).is_some()
        {
            fail!(InvalidIr, "`{name}` is not a new name that starts with `%`");
        }
        Ok(())
    }

    fn operands(&self, words: &[&str]) -> Result<Vec<Id>> {
        let operand = |word: &&str| known(self.values.get(word).copied(), "a defined value", word);
        words.iter().map(operand).collect()
    }

    fn exactly<const N: usize>(&self, words: &[&str]) -> Result<[Id; N]> {
        let operands = self.operands(words)?.try_into().ok();
        known(operands, "the right number of operands", &words.join(" "))
    }

    fn node(&mut self, ty: Type, name: &str, words: &[&str]) -> Result<Node> {
        if let Some((mode, _)) = WRITES.iter().find(|(_, word)| *word == name) {
            return Ok(Node::Write(*mode, self.exactly(words)?));
        }
        Ok(match (name, words) {
            ("const", [word]) => Node::Const(ty.element, parse_scalar(ty.element, word)?),
            ("check", [word, rest @ ..]) => {
                let fault = Fault::ALL.iter().find(|fault| fault.name() == *word);
                Node::Check(*known(fault, "a fault", word)?, self.exactly(rest)?)
            }
            ("table", _) => {
                let bits = words.iter().map(|word| parse_scalar(ty.element, word));
                let bits: Vec<u64> = bits.collect::<Result<_>>()?;
                let table = Buffer::collect(ty.element, bits.into_iter());
                Node::Table(append(&mut self.function.tables, table))
            }
            ("fill", _) => Node::Fill(self.exactly(words)?),
            ("pack", _) => {
                let scalars = self.operands(words)?.into();
                Node::Pack(append(&mut self.function.packs, scalars))
            }
            ("length", _) => Node::Length(self.exactly::<1>(words)?[0]),
            ("load", _) => Node::Load(self.exactly(words)?),
            ("output", [step, position]) => Node::Output(
                self.exactly::<1>(&[step])?[0],
                known(position.parse().ok(), "a position", position)?,
            ),
            _ => {
                let op = Op::ALL.iter().find(|op| op.name() == name && op.arity() == words.len());
                let op = *known(op, "an operation on that many operands", name)?;
                let mut operands = [Id(0); 3];
                operands[..words.len()].copy_from_slice(&self.operands(words)?);
                Node::Op(op, operands)
            }
        })
    }
}

impl<'t> Parser<'t> {
    fn line(&mut self, words: &[&'t str]) -> Result<()> {
        match (words, self.open.take()) {
            ([], open) => self.open = open,
            (["fn", name, params @ .., "{"], None) if params.len() % 2 == 0 => {
                let mut open =
                    Open { name, function: Function::default(), values: FxHashMap::default() };
                open.function.param_count = params.len() / 2;
                for (position, pair) in params.chunks(2).enumerate() {
                    open.define(pair[0], Node::Param(position as u32), parse_type(pair[1])?)?;
                }
                self.open = Some(open);
            }
            (["}"], Some(Open { name, function, .. })) => {
                verify_locally(&function)?;
                if function.cost().depth > MAX_DEPTH {
                    fail!(InvalidIr, "steps nest more than {MAX_DEPTH} deep");
                }
                let function = Arc::new(function);
                self.functions.insert(name, function.clone());
                self.last = Some(function);
            }
            (_, Some(mut open)) => {
                self.statement(&mut open, words)?;
                self.open = Some(open);
            }
            (_, None) => fail!(InvalidIr, "expected `fn @name(parameters) {{`"),
        }
        Ok(())
    }

    fn statement(&self, open: &mut Open<'t>, words: &[&'t str]) -> Result<()> {
        match words {
            ["return", results @ ..] => open.function.results = open.operands(results)?,
            [name, "=", rest @ ..] => {
                let (head, rest) = rest
                    .split_at(rest.iter().take_while(|word| !word.starts_with(['@', '%'])).count());
                let (bodies, operands) =
                    rest.split_at(rest.iter().take_while(|word| word.starts_with('@')).count());
                let body = |name: &&str| {
                    known(self.functions.get(name).cloned(), "a defined function", name)
                };
                let kind = self.kind(head)?;
                let step = Step { kind, bodies: bodies.iter().map(body).collect::<Result<_>>()? };
                let operands = open.operands(operands)?.into();
                let index = append(&mut open.function.steps, (step, operands));
                open.define(name, Node::Step(index), Type::BOOL)?;
            }
            [name, ty, "=", operation, rest @ ..] => {
                let ty = parse_type(ty)?;
                let node = open.node(ty, operation, rest)?;
                open.define(name, node, ty)?;
            }
            _ => fail!(InvalidIr, "expected `%name: type = operation`, a step or `return`"),
        }
        Ok(())
    }

    fn kind(&self, words: &[&str]) -> Result<StepKind> {
        let kind = match words {
            ["call"] => Some(StepKind::Call),
            ["branch"] => Some(StepKind::Branch),
            ["for"] => Some(StepKind::For),
            ["while"] => Some(StepKind::While),
            ["map", axes] => axes.parse().ok().map(|axes: u8| StepKind::Map(axes.into())),
            ["external", description @ ..] => {
                (self.externals)(&description.join(" ")).map(StepKind::External)
            }
            _ => None,
        };
        known(kind, "a known step", &words.join(" "))
    }
}
