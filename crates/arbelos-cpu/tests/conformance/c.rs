//! The C back end: a program is printed, compiled with `cc` and loaded. Its elementary functions call
//! the interpreter's in place of libm's, so that every bit is defined.

use std::process::Command;
use std::sync::Arc;

use arbelos_array::{Dtype, Spec};
use arbelos_ir::{Buffer, Element, Error, Fault, Function, Op, Result, Type, Value};
use arbelos_source::c::{Export, Layout, Member, Options};

type Elementary = extern "C" fn(u32, u32, f64, f64) -> f64;

extern "C" fn elementary(op: u32, is_single: u32, a: f64, b: f64) -> f64 {
    let element = [Element::F64, Element::F32][is_single as usize];
    let operands = [element.encode(a), element.encode(b), 0];
    element.decode(Op::ALL[op as usize].evaluate(element, operands))
}

fn members(types: &[Type]) -> Option<Vec<Member>> {
    let member = |(k, ty): (usize, &Type)| {
        let dtypes = [Dtype::F64, Dtype::F32, Dtype::I64, Dtype::Bool];
        let dtype = dtypes.into_iter().find(|dtype| dtype.element() == ty.element)?;
        let shape = if ty.is_array() { vec![ty.fixed_len()?] } else { vec![] };
        Some(Member::new(format!("v{k}"), Layout::Leaf(Spec::new(&shape, dtype))))
    };
    types.iter().enumerate().map(member).collect()
}

/// Where each member of a struct lies, and zeroed memory for it.
fn layout(types: &[Type]) -> (Vec<std::ops::Range<usize>>, Vec<u64>) {
    let mut end = 0usize;
    let place = |ty: &Type| {
        let (size, len) = (ty.element.size(), ty.fixed_len().unwrap_or(1));
        let start = if len > 0 { end.next_multiple_of(size) } else { end };
        end = start + size * len;
        start..end
    };
    (types.iter().map(place).collect(), vec![0; end / 8 + 1])
}

fn patched(source: &str) -> String {
    let mut text =
        String::from("#include <math.h>\ndouble (*call)(unsigned, unsigned, double, double);\n");
    let mut source = source.to_string();
    for &op in Op::ALL.iter().filter(|op| op.is_elementary()) {
        let name = match op {
            Op::LogGamma => "lgamma".into(),
            _ if source.contains(&format!("ab_{}", op.name())) => format!("ab_{}", op.name()),
            _ => op.name().to_string(),
        };
        let (params, b) = if op.arity() == 1 { ("a", "0") } else { ("a, b", "b") };
        for (k, (real, suffix)) in [("double", ""), ("float", "f")].into_iter().enumerate() {
            let call = format!("(({real})call({}, {k}, a, {b}))", op as u32);
            text += &format!("#define {name}{suffix}({params}) {call}\n");
            source = source
                .replace(&format!("{real} {name}{suffix}("), &format!("{real} no_{name}{suffix}("));
        }
    }
    text + &source + "const unsigned long room = sizeof(f_work_t);\n"
}

/// The results, unless C cannot say the program: it has no arrays of unknown length. Under an
/// emulator there are none either, since that run is for another back end.
pub fn execute(
    f: &Arc<Function>,
    args: &[Value],
    context: &str,
) -> Option<Result<Vec<Value<'static>>>> {
    if ["QEMU_LD_PREFIX", "EMULATOR_NVRTC"].iter().any(|name| std::env::var_os(name).is_some()) {
        return None;
    }
    let (types, mut options) = (f.result_types(), Options::default());
    (options.is_double, options.is_wide) = (true, true);
    let (arguments, results) = (members(f.params())?, members(&types)?);
    let export = Export {
        name: "f",
        function: f,
        arguments,
        results,
        state: vec![],
        written: vec![],
        examples: &[],
        options,
    };
    let mut files = match export.print() {
        Ok(files) => files,
        Err(error) => {
            let is_known =
                ["long_reduce", "max_steps"].iter().any(|word| error.to_string().contains(word));
            assert!(is_known, "{context}: {error}");
            return None;
        }
    };
    files.source = patched(&files.source);
    let folder = tempfile::tempdir().unwrap();
    let ([_, source], library) = (files.write(folder.path()).unwrap(), folder.path().join("f.so"));
    let flags = "-std=c99 -Wall -Wextra -Werror -pedantic -Wno-unused-function -ffp-contract=off -shared -fPIC";
    let done = Command::new("cc")
        .args(flags.split(' '))
        .arg(source)
        .args(["-lm", "-o"])
        .arg(&library)
        .output()
        .unwrap();
    assert!(done.status.success(), "{context}: {}", String::from_utf8_lossy(&done.stderr));

    let ((inputs, mut arg), (outputs, mut res)) = (layout(f.params()), layout(&types));
    for (place, value) in inputs.into_iter().zip(args) {
        let bytes = &mut bytemuck::cast_slice_mut::<u64, u8>(&mut arg)[place];
        match value {
            Value::Scalar(bits) => bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]),
            Value::Array(buffer) => bytes.copy_from_slice(buffer.bytes()),
        }
    }
    // SAFETY: the library has these symbols with these types, and the structs these layouts.
    let status = unsafe {
        let library = libloading::Library::new(library).unwrap();
        **library.get::<*mut Elementary>("call").unwrap() = elementary;
        let mut work = vec![u64::MAX / 3; **library.get::<*const usize>("room").unwrap() / 8 + 1];
        let step = library.get::<extern "C" fn(*mut u64, *mut u64, *mut u64) -> i32>("f_step");
        step.unwrap()(arg.as_mut_ptr(), res.as_mut_ptr(), work.as_mut_ptr())
    };
    if status != 0 {
        return Some(Err(Error::from(Fault::ALL[status as usize - 1])));
    }
    let value = |(place, ty): (std::ops::Range<usize>, &Type)| {
        let bytes = &bytemuck::cast_slice::<u64, u8>(&res)[place];
        let buffer = Buffer::borrowed(ty.element, bytes).into_owned().unwrap();
        if ty.is_array() { Value::Array(buffer) } else { Value::Scalar(buffer.get(0).unwrap()) }
    };
    Some(Ok(outputs.into_iter().zip(&types).map(value).collect()))
}
