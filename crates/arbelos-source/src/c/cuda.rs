//! A function as a CUDA kernel, by the printer of C.
//!
//! A kernel takes words: a [`HEADER`], two for each parameter, a pointer to each table, one to the
//! cells that take its scalar results, and one to each result that is [`Passing::Fresh`]. An extent is
//! its value and a zero. Another scalar is a pointer to its cell, or else zero and its value. An
//! array is its pointer and its length.

use std::sync::Arc;

use arbelos_ir::{
    Buffer, Element, Error, ErrorKind, Function, HALF_PI, Result, TWO_OVER_PI, Type, fail,
};

use super::printer::{Access, Printer, Value};
use super::scalar::{Level, Range, Scalar, c_type};
use super::storage::CArray;
use super::{Options, operation, portable};

/// What every module starts with. NVRTC has no headers.
pub const PRELUDE: &str = include_str!("prelude.cuh");
/// The pointer to the status and its offending value, the launch's number, the count of instances, and the
/// pointer to the threads' working memory.
pub const HEADER: usize = 4;
/// More words than this do not fit a kernel's parameters. Its one word then points to them.
pub const MAX_WORDS: usize = 500;
/// A thread's arrays are local up to this many bytes, since the driver reserves that for every thread.
const MAX_LOCAL_BYTES: usize = 2048;
/// A longer kernel may have all the registers that a thread can.
const MAX_SHORT_LINES: usize = 1000;
/// NVRTC takes minutes over a longer one.
const MAX_LINES: usize = 20_000;
/// It does over a kernel that it inlines many more calls into, too.
const MAX_INLINED_CALLS: usize = 32;

/// The program that the CPU runs, in plain steps alone. Its elementary functions are the CPU's too.
pub fn prepare(f: &Arc<Function>) -> Result<Arc<Function>> {
    portable::plain(f, true, arbelos_ir::Goal::Speed).map(|f| portable::expand(&f)).map_err(|step| {
        Error::new(ErrorKind::Device, format!("the step `{step}` has no GPU form.\nRun it with device=\"cpu\". The manual lists the steps that have one."))
    })
}

/// Where a kernel leaves a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passing {
    /// In the cell of this number.
    Cell(usize),
    /// It is the array of this parameter.
    Parameter(usize),
    /// In a new array of this type and length.
    Fresh(Element, usize),
}

/// A kernel's text, and how it is called.
#[non_exhaustive]
pub struct KernelSource {
    /// Its definitions, without the prelude and the helpers.
    pub source: String,
    /// The constant arrays that it reads.
    pub tables: Vec<Buffer<'static>>,
    /// For each parameter, whether it is an array that is changed in place.
    pub is_written: Vec<bool>,
    /// The place of each result.
    pub results: Vec<Passing>,
    /// The working memory that each thread must be given.
    pub scratch_bytes: usize,
}

/// The instances of a kernel: one, or those of a map whose body the function is.
#[derive(Default)]
pub struct Instances {
    /// Those of the extents that are known.
    pub extents: Vec<Option<i64>>,
    /// For each of the map's outputs, whether several instances may add to one element.
    pub is_shared: Vec<bool>,
}

fn wide(element: Element) -> &'static str {
    c_type(element, Range::ALL, true)
}

/// A parameter, with the line that declares it.
fn parameter(k: usize, ty: Type, instances: &Instances) -> (Value, String) {
    let (name, at, kind) = (format!("p{k}"), HEADER + 2 * k, wide(ty.element));
    if let Some(&extent) = instances.extents.get(k) {
        let len = |axis: usize| match instances.extents[axis] {
            Some(extent) => format!("{}u", extent.max(1)),
            None => format!("w[{}]", HEADER + 2 * axis),
        };
        let divisions: String =
            (k + 1..instances.extents.len()).map(|axis| format!(" / {}", len(axis))).collect();
        let remainder = if k == 0 { String::new() } else { format!(" % {}", len(k)) };
        let range = Range(0, (extent.unwrap_or(1 << 48) - 1).max(0).into());
        let kind = c_type(ty.element, range, true);
        let line = format!("const {kind} {name} = ({kind})(instance{divisions}{remainder});");
        return (Value::Scalar(Scalar::integer(name, Level::Atom, range)), line);
    }
    if !ty.is_array() {
        let line = format!("const {kind} {name} = ab_get<{kind}>(w[{at}], w[{}]);", at + 1);
        return (Value::Scalar(Scalar::new(name, Level::Atom, ty.element)), line);
    }
    let line = format!(
        "{kind} *const __restrict__ {name} = ({kind} *)w[{at}]; const int64_t n{k} = (int64_t)w[{}];",
        at + 1
    );
    let unknown = || Scalar::integer(format!("n{k}"), Level::Atom, Range(0, 1 << 48));
    let len = ty.fixed_len().map_or_else(unknown, |len| Scalar::count(len as i64));
    // All instances see what a map's body reads, so only its outputs may be written.
    let is_owned =
        instances.extents.is_empty() || k < instances.extents.len() + instances.is_shared.len();
    (
        Value::Array(CArray {
            name,
            element: ty.element,
            len,
            range: Range::ALL,
            slot: None,
            is_owned,
        }),
        line,
    )
}

impl KernelSource {
    /// Prints a function that has been through [`prepare`].
    pub fn print(name: &str, f: &Function, instances: &Instances) -> Result<KernelSource> {
        KernelSource::printed(name, f, instances).map_err(|error| match error.kind() {
            ErrorKind::Codegen => {
                Error::new(ErrorKind::Device, format!("there is no GPU form for this: {error}"))
            }
            _ => error,
        })
    }

    fn printed(name: &str, f: &Function, instances: &Instances) -> Result<KernelSource> {
        let mut printer = Printer::new(name, Options { is_double: true, is_wide: true });
        printer.storage.lifted = Some(Vec::new());
        let declared = f.params().iter().enumerate().map(|(k, &ty)| parameter(k, ty, instances));
        let (args, lines): (Vec<Value>, Vec<String>) = declared.unzip();
        for k in (0..args.len()).filter(|&k| f.params()[k].is_array()) {
            let output =
                k.checked_sub(instances.extents.len()).and_then(|k| instances.is_shared.get(k));
            let access = Access {
                is_output: output.is_some(),
                is_shared: output == Some(&true),
                is_written: false,
            };
            printer.outside.insert(format!("p{k}"), access);
        }
        let values = printer.function(f, args)?;

        let tables = printer.storage.lifted.clone().unwrap_or_default();
        let first_table = HEADER + 2 * lines.len();
        let (cells, mut words) = (first_table + tables.len(), first_table + tables.len() + 1);
        let (mut results, mut count) = (Vec::new(), 0);
        for (value, ty) in values.iter().zip(f.result_types()) {
            results.push(match (value, ty.fixed_len()) {
                (Value::Scalar(scalar), _) => {
                    let kind = wide(ty.element);
                    printer.code.line(format!(
                        "((uint64_t *)w[{cells}])[{count}] = ab_word<{kind}>({});",
                        scalar.text
                    ));
                    count += 1;
                    Passing::Cell(count - 1)
                }
                (Value::Array(array), _) if printer.outside.contains_key(&array.name) => {
                    Passing::Parameter(
                        array.name[1..].parse().expect("a parameter is named by its number"),
                    )
                }
                (Value::Array(array), Some(len)) if instances.extents.is_empty() => {
                    let name = format!("(({} *)w[{words}])", wide(ty.element));
                    printer.copy(array, &CArray { name, ..array.borrowed() });
                    words += 1;
                    Passing::Fresh(ty.element, len)
                }
                _ => fail!(Codegen, "a kernel makes an array whose length is not known"),
            });
        }
        let is_written = (0..lines.len())
            .map(|k| printer.outside.get(&format!("p{k}")).is_some_and(|own| own.is_written));
        let is_written: Vec<bool> = is_written.collect();
        let line = |(k, line): (usize, &String)| {
            let is_read_only = f.params()[k].is_array() && !is_written[k];
            format!("    {}{line}\n", if is_read_only { "const " } else { "" })
        };
        let mut head: String = lines.iter().enumerate().map(line).collect();
        let mut members = printer.storage.members() + "    double offending_value;\n";
        for (k, table) in tables.iter().enumerate() {
            let kind = wide(table.element());
            members += &format!("    const {kind} *t{k};\n");
            head += &format!("    work->t{k} = (const {kind} *)w[{}];\n", first_table + k);
        }
        let bytes = printer.storage.bytes() + 8 * (tables.len() + 2);
        if bytes > 1 << 32 {
            fail!(
                Codegen,
                "one instance needs an array whose length is not known, or is too great"
            );
        }
        let scratch_bytes = if bytes > MAX_LOCAL_BYTES { bytes } else { 0 };
        let work = match scratch_bytes {
            0 => format!("{name}_work_t own, *const work = &own;"),
            _ => format!(
                "{name}_work_t *const work = ({name}_work_t *)(w[3] + ab_thread() * {bytes}u);"
            ),
        };
        let (given, w) = if words > MAX_WORDS {
            (HEADER, "(const uint64_t *)all.w[0]")
        } else {
            (words, "all.w")
        };
        let body = std::mem::take(&mut printer.code).finish(&[]);
        let length: usize =
            printer.parts.iter().chain([&body]).map(|part| part.lines().count()).sum();
        if length > MAX_LINES {
            fail!(
                Codegen,
                "a kernel would have {length} lines, and may have {MAX_LINES}.\n\
                 Use scan or vmap in place of long Python loops, or sparse=True for a derivative."
            );
        }
        let heading = if length > MAX_SHORT_LINES { "AB_LONG_KERNEL" } else { "AB_KERNEL" };
        let is_inlined = body.matches("_part").count() <= MAX_INLINED_CALLS;
        let attribute = if is_inlined { "" } else { "__attribute__((noinline)) " };
        let source = format!(
            "typedef struct {{\n{members}}} {name}_work_t;\n\
             static_assert(sizeof({name}_work_t) <= {bytes}, \"the working memory must hold it\");\n\n\
             {}static __forceinline__ int {name}_instance(const uint64_t *w, {name}_work_t *work, uint64_t instance)\n\
             {{\n{head}{}\n\
             {heading}({name}, {given})\n{{\n    const uint64_t *const w = {w};\n    {work}\n    \
             if (ab_has_failed(w)) return;\n    \
             AB_EACH(instance, w[2]) {{\n        \
             const int fault = {name}_instance(w, work, instance);\n        \
             if (fault) return ab_fail(w, instance, fault, work->offending_value);\n    }}\n}}\n\n",
            String::from_iter(printer.parts.iter().flat_map(|part| [attribute, part])),
            &body[2..],
        );
        Ok(KernelSource { source, tables, is_written, results, scratch_bytes })
    }
}

/// A whole module, from the sources of its kernels.
pub fn module(kernels: &str) -> String {
    let list = |items: Vec<String>| format!("{{{}}}", items.join(", "));
    let reduction = kernels.contains("ab_long_reduce").then(|| {
        include_str!("long_reduce.cuh")
            .replace("TWO_OVER_PI", &list(TWO_OVER_PI.map(|word| format!("{word}ull")).into()))
            .replace("HALF_PI", &list(HALF_PI.map(|part| format!("{part:e}")).into()))
    });
    format!("{PRELUDE}{}\n{}{kernels}", reduction.unwrap_or_default(), operation::helpers(kernels))
}
