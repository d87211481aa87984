//! Functions and tables as entries.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use super::{Entry, Kind, carry, ensure, get, invalid, put, put_as, record, shared};
use crate::function::append;
use crate::verify::verify_locally;
use crate::{
    Buffer, Element, Fault, Function, Id, Node, Op, Place, Result, Site, Step, StepKind, Type,
    Write,
};

/// The passes recurse into steps. No trace nests them half as deep as this.
const MAX_DEPTH: u32 = 260;

/// What the entry of an external step loads as, if this build's step has other operands or results
/// than the file's. From the step's bodies it makes a function, which is called in the step's place.
pub type Adapter = Rc<dyn Fn(&[Arc<Function>]) -> Result<Arc<Function>>>;

fn external_step(entry: u32, bodies: Vec<Arc<Function>>) -> Result<Step> {
    match get(entry) {
        Ok(external) => Ok(Step { kind: StepKind::External(external), bodies }),
        Err(_) => Ok(Step::new(StepKind::Call, get::<Adapter>(entry)?(&bodies)?)),
    }
}

pub(super) const KINDS: [Kind; 2] = [
    Kind { name: "code", load: |bytes| Ok(Box::new(Arc::new(record::<Code>(bytes)?.function()?))) },
    Kind { name: "table", load: |bytes| Ok(Box::new(load_table(record(bytes)?)?)) },
];

/// A node without its operands. Operations and faults go by their names in the text form.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Form {
    Param,
    Const,
    Op(Cow<'static, str>),
    Check(Cow<'static, str>),
    Table,
    Fill,
    Pack,
    Length,
    Load,
    Write(Write),
    Output,
    Call,
    Branch,
    For,
    While,
    Map(u8),
    External,
}

#[derive(Default, Serialize, Deserialize)]
struct Code<'b> {
    forms: Vec<(Form, Type)>,
    /// For each node, the number of its form. Then a constant has its bits, a table its entry, an
    /// output its position, and a step its entry if it is external, and the count and the entries of
    /// its bodies. The operands follow as distances, after their count in a pack or a step.
    #[serde(borrow, with = "serde_bytes")]
    words: Cow<'b, [u8]>,
    results: Vec<u32>,
    /// The checks that the user wrote, each by its node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    raised: Vec<(u32, Place)>,
}

impl Code<'_> {
    fn of(f: &Function) -> Result<Self> {
        let (mut code, mut forms) = (Code::default(), FxHashMap::default());
        let mut details = Vec::new();
        for id in f.ids() {
            let operands = f.operands(id);
            let mut with = |form: Form, word: u64| {
                details.push(word);
                form
            };
            let form = match f.node(id) {
                Node::Param(_) => Form::Param,
                Node::Const(_, bits) => with(Form::Const, bits),
                Node::Op(op, _) => Form::Op(op.name().into()),
                Node::Check(fault, _) => Form::Check(fault.name().into()),
                Node::Table(index) => with(Form::Table, save_table(f.table(index))?.into()),
                Node::Fill(_) => Form::Fill,
                Node::Pack(_) => with(Form::Pack, operands.len() as u64),
                Node::Length(_) => Form::Length,
                Node::Load(_) => Form::Load,
                Node::Write(mode, _) => Form::Write(mode),
                Node::Output(_, position) => with(Form::Output, position.into()),
                Node::Step(index) => {
                    let Step { kind, bodies } = f.step(index);
                    let form = match kind {
                        StepKind::Call => Form::Call,
                        StepKind::Branch => Form::Branch,
                        StepKind::For => Form::For,
                        StepKind::While => Form::While,
                        StepKind::Map(axes) => Form::Map(u8::try_from(*axes).map_err(invalid)?),
                        StepKind::External(external) => {
                            with(Form::External, external.save()?.into())
                        }
                    };
                    details.push(bodies.len() as u64);
                    for body in bodies {
                        details.push(body.save()?.into());
                    }
                    details.push(operands.len() as u64);
                    form
                }
            };
            let number = forms
                .entry((form, f.ty(id)))
                .or_insert_with_key(|new| append(&mut code.forms, new.clone()));
            let distances = operands.iter().map(|operand| u64::from(id.0 - operand.0));
            for word in [(*number).into()].into_iter().chain(details.drain(..)).chain(distances) {
                Words::write(word, code.words.to_mut());
            }
        }
        for id in f.ids().filter(|&id| matches!(f.node(id), Node::Check(Fault::Raised, _))) {
            let Some(mut place) = f.site(id).place().as_deref().cloned() else { continue };
            // The folders of the user's machine stay out of the file.
            place.file = place.file.rsplit(['/', '\\']).next().unwrap_or_default().into();
            code.raised.push((id.0, place));
        }
        code.results = f.results().iter().map(|id| id.0).collect();
        Ok(code)
    }

    fn function(self) -> Result<Function> {
        let unknown = |name: &str| invalid(format!("there is no operation '{name:.40}'"));
        let template = |(form, ty): &(Form, Type)| {
            let op = |name: &str| Op::ALL.iter().find(|op| op.name() == name);
            let fault = |name: &str| Fault::ALL.iter().find(|fault| fault.name() == name);
            Ok(match form {
                Form::Param => Node::Param(0),
                Form::Const => Node::Const(ty.element, 0),
                Form::Op(name) => Node::Op(*op(name).ok_or_else(|| unknown(name))?, [Id(0); 3]),
                Form::Check(name) => {
                    Node::Check(*fault(name).ok_or_else(|| unknown(name))?, [Id(0); 2])
                }
                Form::Table => Node::Table(0),
                Form::Fill => Node::Fill([Id(0); 2]),
                Form::Pack => Node::Pack(0),
                Form::Length => Node::Length(Id(0)),
                Form::Load => Node::Load([Id(0); 2]),
                Form::Write(mode) => Node::Write(*mode, [Id(0); 3]),
                Form::Output => Node::Output(Id(0), 0),
                _ => Node::Step(0),
            })
        };
        let templates: Vec<Node> = self.forms.iter().map(template).collect::<Result<_>>()?;
        let (mut f, mut words) = (Function::default(), Words(&self.words));
        // An operation takes about three short words.
        f.nodes.reserve(self.words.len() / 6);
        f.types.reserve(self.words.len() / 6);
        while !words.0.is_empty() {
            let form: usize = words.next()?;
            let mut node = *templates.get(form).ok_or_else(|| invalid("a node has no form"))?;
            let ((form, ty), id) = (&self.forms[form], f.node_count() as u32);
            match &mut node {
                Node::Param(position) => (*position, f.param_count) = (id, f.param_count + 1),
                Node::Const(_, bits) => *bits = words.next()?,
                Node::Table(index) => *index = append(&mut f.tables, get(words.next()?)?),
                Node::Pack(index) => *index = append(&mut f.packs, words.operands(id)?),
                Node::Output(_, position) => *position = words.next()?,
                Node::Step(index) => {
                    let step = match form {
                        Form::Call => Step { kind: StepKind::Call, bodies: words.bodies()? },
                        Form::Branch => Step { kind: StepKind::Branch, bodies: words.bodies()? },
                        Form::For => Step { kind: StepKind::For, bodies: words.bodies()? },
                        Form::While => Step { kind: StepKind::While, bodies: words.bodies()? },
                        Form::Map(axes) => {
                            Step { kind: StepKind::Map((*axes).into()), bodies: words.bodies()? }
                        }
                        _ => external_step(words.next()?, words.bodies()?)?,
                    };
                    *index = append(&mut f.steps, (step, words.operands(id)?));
                }
                _ => {}
            }
            for operand in node.inline_operands() {
                *operand = words.operand(id)?;
            }
            f.push_at(Site::NONE, node, *ty);
        }
        for (id, place) in self.raised {
            *f.sites.get_mut(id as usize).ok_or_else(|| invalid("a check has no node"))? =
                Site::of(place);
        }
        f.results = self.results.into_iter().map(Id).collect();
        verify_locally(&f).map_err(invalid)?;
        let is_shallow = |body: &Arc<Function>| body.cost().depth < MAX_DEPTH;
        ensure(
            f.steps().all(|(step, _)| step.bodies.iter().all(is_shallow)),
            "its steps nest too deeply",
        )?;
        Ok(f)
    }
}

/// Numbers in two bytes each, little-endian. One that does not fit is `LONG`, and then eight bytes.
/// Nearly all have the one length, so reading them takes no guesses, as MessagePack's would.
struct Words<'w>(&'w [u8]);

impl Words<'_> {
    const LONG: u16 = u16::MAX;

    fn write(word: u64, out: &mut Vec<u8>) {
        let short = word.try_into().unwrap_or(Self::LONG);
        out.extend(short.to_le_bytes());
        if short == Self::LONG {
            out.extend(word.to_le_bytes());
        }
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes;
        (bytes, self.0) = self.0.split_first_chunk()?;
        Some(*bytes)
    }

    #[inline(always)]
    fn next<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let word = match self.take().map(u16::from_le_bytes) {
            Some(Self::LONG) => self.take().map(u64::from_le_bytes),
            short => short.map(u64::from),
        };
        word.and_then(|word| word.try_into().ok()).ok_or_else(|| invalid("a node is incomplete"))
    }

    #[inline(always)]
    fn operand(&mut self, user: u32) -> Result<Id> {
        user.checked_sub(self.next()?).map(Id).ok_or_else(|| invalid("an operand is not defined"))
    }

    fn bodies(&mut self) -> Result<Vec<Arc<Function>>> {
        (0..self.next::<u32>()?).map(|_| get(self.next()?)).collect()
    }

    fn operands(&mut self, user: u32) -> Result<Box<[Id]>> {
        (0..self.next::<u32>()?).map(|_| self.operand(user)).collect()
    }
}

impl Entry for Function {
    fn save(&self) -> Result<u32> {
        put("code", self, || Code::of(self))
    }
}

// The elements of a table are stored as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));

fn save_table(table: &Buffer) -> Result<u32> {
    let key = (table.bytes().as_ptr().addr(), table.len() << 2 | table.element() as usize);
    put_as("table", key, || Ok((table.element(), Bytes::new(table.bytes()))))
}

fn load_table((element, bytes): (Element, &Bytes)) -> Result<Buffer<'static>> {
    let is_valid = element != Element::Bool || bytes.iter().all(|&byte| byte < 2);
    ensure(
        is_valid && bytes.len().is_multiple_of(element.size()),
        "a table does not fit its type",
    )?;
    Buffer::borrowed(element, bytes).into_owned()
}

impl Serialize for Buffer<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        carry(save_table(self), serde::ser::Error::custom)?.serialize(out)
    }
}

impl<'d> Deserialize<'d> for Buffer<'static> {
    fn deserialize<D: Deserializer<'d>>(input: D) -> Result<Self, D::Error> {
        shared::deserialize(input)
    }
}
