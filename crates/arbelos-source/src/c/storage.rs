//! Arrays as members of the work struct, which are used again once they are dead, and as tables.

use arbelos_ir::{Buffer, Element, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::words;
use super::scalar::{Range, Scalar, c_type};

#[derive(Clone, Debug)]
pub(super) struct CArray {
    pub name: String,
    pub element: Element,
    /// Its range gives the most elements that there can be.
    pub len: Scalar,
    /// That of the elements.
    pub range: Range,
    /// The member that holds it.
    pub slot: Option<usize>,
    /// Whether this holder may write it, and must release it.
    pub is_owned: bool,
}

impl CArray {
    pub fn borrowed(&self) -> CArray {
        CArray { is_owned: false, ..self.clone() }
    }
}

pub(super) struct Storage {
    prefix: String,
    is_double: bool,
    /// The type and the capacity of each member.
    slots: Vec<(Element, usize)>,
    pub free: Vec<usize>,
    /// Members that a loop or a branch still needs when its body has let go of them.
    pub pinned: Vec<usize>,
    tables: Vec<(String, String)>,
    known: FxHashMap<(Element, Vec<u8>), CArray>,
    /// A kernel's tables are not in its text. The work struct points to them.
    pub lifted: Option<Vec<Buffer<'static>>>,
}

impl Storage {
    pub fn new(function: &str, is_double: bool) -> Storage {
        let (slots, free, pinned, tables, known) = Default::default();
        Storage {
            prefix: format!("{function}_table"),
            is_double,
            slots,
            free,
            pinned,
            tables,
            known,
            lifted: None,
        }
    }

    /// The smallest dead member that is large enough, or else the largest, grown, or else a new one.
    pub fn allocate(&mut self, element: Element, len: Scalar) -> CArray {
        let needed = len.range.1.max(1) as usize;
        let fitting = (0..self.free.len()).filter(|&k| self.slots[self.free[k]].0 == element);
        let best = fitting.min_by_key(|&k| {
            let capacity = self.slots[self.free[k]].1;
            (capacity < needed, capacity.abs_diff(needed))
        });
        let slot = best.map(|k| self.free.remove(k)).unwrap_or_else(|| {
            self.slots.push((element, 0));
            self.slots.len() - 1
        });
        self.slots[slot].1 = self.slots[slot].1.max(needed);
        CArray {
            name: format!("work->a{slot}"),
            element,
            len,
            range: Range::ALL,
            slot: Some(slot),
            is_owned: true,
        }
    }

    pub fn release(&mut self, array: &CArray) {
        self.free.extend(array.slot.filter(|slot| array.is_owned && !self.pinned.contains(slot)));
    }

    pub fn table(&mut self, data: &Buffer) -> Result<CArray> {
        let (element, key) = (data.element(), (data.element(), data.bytes().to_vec()));
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let (name, is_integer) =
            (format!("{}{}", self.prefix, self.tables.len()), element == Element::I64);
        let range = if is_integer {
            Range::of(data.iter().map(|bits| (bits as i64).into()))
        } else {
            Range::ALL
        };
        let array = |name| CArray {
            name,
            element,
            len: Scalar::count(data.len() as i64),
            range,
            slot: None,
            is_owned: false,
        };
        if let Some(lifted) = &mut self.lifted {
            lifted.push(data.clone().into_owned()?);
            return Ok(self
                .known
                .entry(key)
                .or_insert(array(format!("work->t{}", lifted.len() - 1)))
                .clone());
        }
        let ty = if is_integer { range.storage() } else { c_type(element, range, self.is_double) };
        // The tail of a table may fade to nothing, unlike a constant that guards a division.
        let fades = |bits| ty == "float" && element.decode(bits) as f32 == 0.0;
        let literal = |bits| {
            let bits = if fades(bits) { element.encode(0.0 * element.decode(bits)) } else { bits };
            Ok(Scalar::literal(element, bits, self.is_double)?.text)
        };
        let literals: Vec<String> =
            data.iter().chain(data.is_empty().then_some(0)).map(literal).collect::<Result<_>>()?;
        let rows: String = literals
            .chunks(if element.is_float() { 4 } else { 16 })
            .map(|row| format!("    {},\n", row.join(", ")))
            .collect();
        self.tables.push((
            name.clone(),
            format!("static const {ty} {name}[{}] = {{\n{rows}}};\n\n", literals.len()),
        ));
        Ok(self.known.entry(key).or_insert(array(name)).clone())
    }

    /// The definitions of the tables that `code` reads.
    pub fn tables(&self, code: &str) -> String {
        let used: FxHashSet<&str> =
            words(code).filter(|word| word.starts_with(&self.prefix)).collect();
        self.tables
            .iter()
            .filter(|table| used.contains(&table.0[..]))
            .map(|table| &table.1[..])
            .collect()
    }

    /// No fewer than the members take.
    pub fn bytes(&self) -> usize {
        self.slots.iter().map(|&(element, len)| (element.size() * len).next_multiple_of(8)).sum()
    }

    pub fn members(&self) -> String {
        let member = |(k, &(element, len)): (usize, &(Element, usize))| {
            format!("    {} a{k}[{len}];\n", c_type(element, Range::ALL, self.is_double))
        };
        if self.slots.is_empty() {
            "    char unused;\n".into()
        } else {
            self.slots.iter().enumerate().map(member).collect()
        }
    }
}
