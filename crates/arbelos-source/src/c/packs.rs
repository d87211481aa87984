//! Arrays that are made of scalars. A value that fills most of one, and a run of neighbours from
//! another array, are loops.

use arbelos_ir::Element;
use rustc_hash::FxHashMap;

use super::printer::{Printer, Value};
use super::scalar::{Level, Scalar};
use super::storage::CArray;

/// A loop takes the place of at least this many assignments.
const MIN_LOOPED: usize = 16;

/// The array and the position, if this text is an element of an argument.
pub(super) fn member(text: &str) -> Option<(&str, usize)> {
    let (array, position) = text.strip_suffix(']')?.rsplit_once('[')?;
    let is_path = |c: char| c.is_ascii_alphanumeric() || "_.[]".contains(c);
    array.strip_prefix("arg->")?.chars().all(is_path).then_some(())?;
    Some((array, position.parse().ok()?))
}

impl Printer<'_> {
    pub fn pack(&mut self, element: Element, values: &[Value]) -> CArray {
        let array = self.storage.allocate(element, Scalar::count(values.len() as i64));
        let texts = Vec::from_iter(values.iter().map(|value| &value.scalar().text[..]));
        let mut counts = FxHashMap::<&str, usize>::default();
        let atoms = values.iter().map(Value::scalar).filter(|x| x.level == Level::Atom);
        atoms.for_each(|x| *counts.entry(&x.text).or_default() += 1);
        let commonest = counts.into_iter().map(|(text, count)| (count, text)).max();
        let filler = commonest.filter(|&(count, _)| count >= MIN_LOOPED.max(values.len() / 4));
        if let Some((_, text)) = filler {
            self.fill(&array, |_| text.into());
        }

        let origins = Vec::from_iter(texts.iter().map(|text| self.code.origin(text).to_owned()));
        let follows = |a: &String, b: &String| {
            member(a).is_some_and(|(array, at)| member(b) == Some((array, at + 1)))
        };
        let mut first = 0;
        for run in origins.chunk_by(follows) {
            if let (Some((from, at)), MIN_LOOPED..) = (member(&run[0]), run.len()) {
                let (k, len, to) = (self.code.name('i'), run.len(), &array.name);
                self.code.line(format!(
                    "for (int32_t {k} = 0; {k} < {len}; {k}++) {to}[{first} + {k}] = {from}[{at} + {k}];"
                ));
            } else {
                for (k, &text) in texts.iter().enumerate().skip(first).take(run.len()) {
                    if filler.is_none_or(|(_, filler)| filler != text) {
                        self.code.line(format!("{}[{k}] = {text};", array.name));
                    }
                }
            }
            first += run.len();
        }
        array
    }
}
