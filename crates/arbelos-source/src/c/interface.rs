//! Trees as C structs.

use arbelos_array::{Dtype, Spec, display_shape};
use arbelos_ir::{Element, Result, fail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scalar::Range;
use super::{Options, names};

/// The structure of an argument or a result.
#[derive(Clone, Debug)]
pub enum Layout {
    /// A number, or an array, which is flat and in C order.
    Leaf(Spec),
    /// A struct, with the name that its type is called after.
    Struct(String, Vec<Member>),
    /// An array if the items are alike, and otherwise a struct.
    List(Vec<Layout>),
}

/// A named part of a struct.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// The name.
    pub name: String,
    /// The structure.
    pub layout: Layout,
    /// A comment for it.
    pub description: Option<String>,
}

impl Member {
    /// A member without a description.
    pub fn new(name: impl Into<String>, layout: Layout) -> Member {
        Member { name: name.into(), layout, description: None }
    }
}

/// Where a leaf is in the structs.
#[derive(Clone)]
pub(super) struct Leaf {
    pub path: String,
    pub spec: Spec,
    /// The integers that its C type holds.
    pub range: Range,
}

impl Leaf {
    pub fn element(&self, position: usize) -> String {
        if self.spec.shape.is_empty() {
            self.path.clone()
        } else {
            format!("{}[{position}]", self.path)
        }
    }
}

/// A type's name, and what follows a member's. What holds no numbers has none.
type Declared = Option<(String, String)>;

/// The type definitions of one header.
pub(super) struct Structs<'s> {
    function: &'s str,
    options: Options,
    /// The members of each type, without comments.
    known: FxHashMap<String, String>,
    pub text: String,
}

impl<'s> Structs<'s> {
    pub fn new(function: &'s str, options: Options) -> Self {
        let known = ["arg", "res", "state", "work"]
            .map(|root| (format!("{function}_{root}_t"), "?".into()));
        Structs { function, options, known: known.into_iter().collect(), text: String::new() }
    }

    /// Defines the struct of the arguments, the results or the state, and returns its leaves in order.
    /// `access` is how C reaches a member.
    pub fn root(&mut self, root: &str, access: &str, members: &[Member]) -> Result<Vec<Leaf>> {
        let mut leaves = Vec::new();
        let [_, body] = self.body(members, &mut leaves)?;
        let body = if body.is_empty() { "    char unused;\n" } else { &body };
        self.text += &format!("typedef struct {{\n{body}}} {}_{root}_t;\n\n", self.function);
        leaves.iter_mut().for_each(|leaf| leaf.path = format!("{access}{}", &leaf.path[1..]));
        Ok(leaves)
    }

    /// The declarations of some members, without comments and with them.
    fn body(&mut self, members: &[Member], leaves: &mut Vec<Leaf>) -> Result<[String; 2]> {
        let (mut taken, mut texts) = (FxHashSet::default(), [String::new(), String::new()]);
        for Member { name: given, layout, description } in members {
            let (mut name, first) = (names::member(given), leaves.len());
            let declared = self.declare(given, layout, leaves)?;
            // In C++, a member would hide a type of its name.
            name.extend(self.known.contains_key(&name).then_some('_'));
            if !taken.insert(name.clone()) {
                fail!(Codegen, "{given:?} and another name would both be the C member `{name}`");
            }
            leaves[first..].iter_mut().for_each(|leaf| leaf.path = format!(".{name}{}", leaf.path));
            let Some((ty, extents)) = declared else { continue };
            let shape = match layout {
                Layout::Leaf(spec) if spec.shape.len() > 1 => {
                    Some(format!("{}, in C order", display_shape(&spec.shape)))
                }
                _ => None,
            };
            let notes: Vec<&str> = description.iter().chain(&shape).map(String::as_str).collect();
            let note = if notes.is_empty() {
                String::new()
            } else {
                format!(" {}", names::comment(&notes.join("; ")))
            };
            texts[0] += &format!("{ty} {name}{extents} {shape:?};");
            texts[1] += &format!("    {ty} {name}{extents};{note}\n");
        }
        Ok(texts)
    }

    fn leaf(&self, spec: &Spec) -> (&'static str, Range) {
        let range = match (spec.dtype, spec.dtype.range()) {
            (Dtype::I64, _) if !self.options.is_wide => Range(i32::MIN.into(), i32::MAX.into()),
            (Dtype::U64, _) if !self.options.is_wide => Range(0, u32::MAX.into()),
            (Dtype::I64, _) | (_, None) => Range::ALL,
            (_, Some((low, high))) => Range(low.into(), high.into()),
        };
        let ty = match spec.dtype.element() {
            Element::I64 => range.storage(),
            element => super::scalar::c_type(element, range, self.options.is_double),
        };
        (ty, range)
    }

    /// Adds the leaves, with their paths from here.
    fn declare(
        &mut self,
        member: &str,
        layout: &Layout,
        leaves: &mut Vec<Leaf>,
    ) -> Result<Declared> {
        match layout {
            Layout::Leaf(spec) => {
                let (ty, range) = self.leaf(spec);
                leaves.push(Leaf { path: String::new(), spec: spec.clone(), range });
                let extent = if spec.shape.is_empty() {
                    String::new()
                } else {
                    format!("[{}]", spec.size())
                };
                Ok((spec.size() > 0).then(|| (ty.into(), extent)))
            }
            Layout::Struct(name, members) => {
                let texts = self.body(members, leaves)?;
                Ok(self.define(name, texts))
            }
            Layout::List(items) => {
                let (mut starts, mut types) = (vec![leaves.len()], Vec::new());
                for item in items {
                    types.push(self.declare(&format!("{member}_item"), item, leaves)?);
                    starts.push(leaves.len());
                }
                let is_array = types.iter().all(|ty| *ty == types[0]);
                for (k, own) in starts.windows(2).enumerate() {
                    let step = if is_array { format!("[{k}]") } else { format!(".item{k}") };
                    leaves[own[0]..own[1]]
                        .iter_mut()
                        .for_each(|leaf| leaf.path.insert_str(0, &step));
                }
                if is_array {
                    return Ok(types
                        .pop()
                        .flatten()
                        .map(|(ty, rest)| (ty, format!("[{}]{rest}", items.len()))));
                }
                let line = |(k, ty): (usize, &Declared)| {
                    ty.as_ref().map(|(ty, rest)| format!("    {ty} item{k}{rest};\n"))
                };
                let text: String = types.iter().enumerate().filter_map(line).collect();
                Ok(self.define(member, [text.clone(), text]))
            }
        }
    }

    /// The guard names the layout. So another header with the same one shares the type, and one with
    /// another defines it again, which does not compile.
    fn define(&mut self, name: &str, [layout, body]: [String; 2]) -> Declared {
        let is_free = |ty: &String| self.known.get(ty).is_none_or(|other| *other == layout);
        let ty = (1..)
            .map(|number| names::type_name(name, number))
            .find(is_free)
            .filter(|_| !body.is_empty())?;
        let hash = layout.bytes().fold(0xcbf29ce484222325u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
        });
        if self.known.insert(ty.clone(), layout).is_none() {
            let guard = format!("ARBELOS_{}_{hash:016x}", ty.trim_matches('_'));
            self.text += &format!(
                "#ifndef {guard}\n#define {guard}\ntypedef struct {{\n{body}}} {ty};\n#endif\n\n"
            );
        }
        Some((ty, String::new()))
    }
}
