//! Calls, as static functions. Each array is passed as a pointer, and each result through one.

use std::sync::Arc;

use arbelos_ir::{Element, Function, Result, Type};

use super::printer::{Printer, Value};
use super::scalar::{Level, Range, Scalar, c_type};
use super::storage::CArray;

/// A function's work must be this many times the elements that are copied to return them.
const MIN_WORK_PER_COPY: f64 = 2.0;

fn text(value: &Value) -> &str {
    match value {
        Value::Scalar(scalar) => &scalar.text,
        Value::Array(array) => &array.name,
    }
}

impl Printer<'_> {
    /// Whether a callee is better written out, so that it updates its arrays where they lie. A GPU
    /// has them in several kinds of memory.
    fn is_written_out(&self, f: &Function) -> bool {
        let results = f.result_types();
        let copied: usize = results.iter().filter_map(|ty| ty.fixed_len()).sum();
        let is_unfit =
            |ty: &Type| self.storage.lifted.is_some() || ty.fixed_len().unwrap_or(0) == 0;
        f.params().iter().chain(&results).any(|ty| ty.is_array() && is_unfit(ty))
            || f.cost().work < MIN_WORK_PER_COPY * copied as f64
    }

    pub fn call(&mut self, f: &Arc<Function>, args: Vec<Value>) -> Result<Vec<Value>> {
        if self.is_written_out(f) {
            let results = self.function(f, args)?;
            let own = |result| match result {
                Value::Array(array) => Value::Array(self.owned(&array)),
                scalar => scalar,
            };
            return Ok(results.into_iter().map(own).collect());
        }
        if !self.part_names.contains_key(&Arc::as_ptr(f)) {
            self.define(f)?;
        }
        // The integers of a table or of an argument may have a narrower type.
        let widened = |arg| match arg {
            Value::Array(array) if array.element == Element::I64 && array.slot.is_none() => {
                Value::Array(self.owned(&array))
            }
            arg => arg,
        };
        let args: Vec<Value> = args.into_iter().map(widened).collect();
        let place = |ty: Type| match ty.fixed_len() {
            Some(len) => Value::Array(self.storage.allocate(ty.element, Scalar::count(len as i64))),
            None => Value::Scalar(self.variable(ty.element, Range::ALL, "0")),
        };
        let results: Vec<Value> = f.result_types().into_iter().map(place).collect();
        let target = |result: &Value| match result {
            Value::Scalar(scalar) => format!(", &{}", scalar.text),
            Value::Array(array) => format!(", {}", array.name),
        };
        let given = args.iter().map(|arg| format!(", {}", text(arg)));
        let passed: String = given.chain(results.iter().map(target)).collect();
        let (status, name) = (self.code.name('s'), &self.part_names[&Arc::as_ptr(f)]);
        self.code.line(format!("const int {status} = {name}(work{passed});"));
        self.code.line(format!("if ({status}) return {status};"));
        self.release(&args);
        Ok(results)
    }

    fn define(&mut self, f: &Arc<Function>) -> Result<()> {
        // Its arrays are its own, since its callers have different ones alive.
        let outer = (std::mem::take(&mut self.code), std::mem::take(&mut self.storage.free));
        let mut parameters = String::new();
        let mut declare = |stem: char, ty: &Type| {
            let (name, element) = (self.code.name(stem), ty.element);
            let real = c_type(element, Range::ALL, self.is_double);
            parameters += &match (stem, ty.is_array()) {
                ('x', false) => format!(", {real} {name}"),
                ('x', true) => format!(", const {real} *{name}"),
                _ => format!(", {real} *{name}"),
            };
            let Some(len) = ty.fixed_len().map(|len| Scalar::count(len as i64)) else {
                return Value::Scalar(Scalar::new(name, Level::Atom, element));
            };
            let (range, slot, is_owned) = (Range::ALL, None, false);
            Value::Array(CArray { name, element, len, range, slot, is_owned })
        };
        let args: Vec<Value> = f.params().iter().map(|ty| declare('x', ty)).collect();
        let targets: Vec<Value> = f.result_types().iter().map(|ty| declare('y', ty)).collect();
        for (result, target) in self.function(f, args.clone())?.iter().zip(&targets) {
            match result {
                Value::Scalar(scalar) => {
                    _ = self.code.line(format!("*{} = {};", text(target), scalar.text))
                }
                Value::Array(array) => self.copy(array, target.array()),
            }
        }
        let names = args.iter().chain(&targets).map(text).chain(["work"]).map(String::from);
        let body = std::mem::replace(&mut self.code, outer.0).finish(&Vec::from_iter(names));
        let name = format!("{}_part{}", self.name, self.parts.len());
        self.storage.free = outer.1;
        self.parts
            .push(format!("static int {name}({}_work_t *work{parameters})\n{body}\n", self.name));
        self.part_names.insert(Arc::as_ptr(f), name);
        Ok(())
    }
}
