//! The lines of one C function.

use rustc_hash::{FxHashMap, FxHashSet};

use super::packs::member;

/// The identifiers and numbers in some code, without the members of structs.
pub(super) fn words(code: &str) -> impl Iterator<Item = &str> {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut is_member = false;
    code.split_inclusive(move |c| !is_letter(c)).filter_map(move |piece| {
        let word = piece.trim_end_matches(|c| !is_letter(c));
        // No comparison is written with `>`, so it ends an arrow.
        let was_member = std::mem::replace(&mut is_member, piece.ends_with(['.', '>']));
        (!was_member && !word.is_empty()).then_some(word)
    })
}

struct Line {
    depth: usize,
    text: String,
    /// The constant that it declares, without which it does nothing.
    declares: Option<String>,
    /// The variable that it declares.
    variable: Option<String>,
}

#[derive(Default)]
pub(super) struct Code {
    lines: Vec<Line>,
    depth: usize,
    names: usize,
    /// The element of an argument that each of these constants is. Arguments are written last.
    origins: FxHashMap<String, String>,
}

impl Code {
    pub fn name(&mut self, stem: char) -> String {
        self.names += 1;
        format!("{stem}{}", self.names - 1)
    }

    /// Adds a line, and returns its number.
    pub fn line(&mut self, text: String) -> usize {
        self.depth -= usize::from(text.starts_with('}'));
        let opens = text.ends_with('{');
        self.lines.push(Line { depth: self.depth, text, declares: None, variable: None });
        self.depth += usize::from(opens);
        self.lines.len() - 1
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Declares a constant, and returns its name.
    pub fn constant(&mut self, ty: &str, value: &str) -> String {
        let name = self.name('v');
        let line = self.line(format!("const {ty} {name} = {value};"));
        self.lines[line].declares = Some(name.clone());
        if member(value).is_some() {
            self.origins.insert(name.clone(), value.into());
        }
        name
    }

    /// The element of an argument that this text stands for, or else the text itself.
    pub fn origin<'t>(&'t self, text: &'t str) -> &'t str {
        self.origins.get(text).map_or(text, String::as_str)
    }

    /// Declares a variable, and returns its name.
    pub fn variable(&mut self, ty: &str, start: &str) -> String {
        let name = self.name('c');
        let line = self.line(format!("{ty} {name} = {start};"));
        self.lines[line].variable = Some(name.clone());
        name
    }

    /// The body in its braces, without the constants that nothing reads.
    pub fn finish(self, parameters: &[String]) -> String {
        let (mut used, mut kept) = (FxHashSet::default(), Vec::new());
        for line in self.lines.iter().rev() {
            if line.declares.as_ref().is_none_or(|name| used.contains(&name[..])) {
                let indent = "    ".repeat(1 + line.depth);
                if let Some(name) = line.variable.as_ref().filter(|name| !used.contains(&name[..]))
                {
                    kept.push(format!("{indent}(void){name};\n"));
                }
                let is_assignment =
                    line.text.starts_with('c') && line.text.split(' ').nth(1) == Some("=");
                used.extend(words(&line.text).skip(is_assignment.into()));
                kept.push(format!("{indent}{}\n", line.text));
            }
        }
        let unused = parameters.iter().filter(|name| !used.contains(&name[..]));
        let unused: String = unused.map(|name| format!("    (void){name};\n")).collect();
        kept.reverse();
        format!("{{\n{unused}{}    return 0;\n}}\n", kept.concat())
    }
}
