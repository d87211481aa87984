//! The CUDA back end, under `tools/emulator`. Its threads run in order, so every bit is defined.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arbelos_cuda::{DeviceBuffer, DeviceProgram};
use arbelos_ir::{Function, Result, Value};

/// The results, if there is an emulator. Two compilers take long, so `EMULATOR_SHARE=n` has it run
/// one case in `n`.
pub fn execute(
    f: &Arc<Function>,
    args: &[Value],
    context: &str,
) -> Option<Result<Vec<Value<'static>>>> {
    std::env::var_os("EMULATOR_NVRTC")?;
    let share = std::env::var("EMULATOR_SHARE").map_or(1, |share| share.parse().unwrap());
    if !BuildHasherDefault::<DefaultHasher>::new().hash_one(context).is_multiple_of(share) {
        return None;
    }
    let executable = match DeviceProgram::new(f) {
        Ok(executable) => executable,
        Err(error) => {
            assert!(error.to_string().contains("max_steps"), "{context}: {error}");
            return None;
        }
    };
    let there = |arg: &Value| match arg {
        Value::Scalar(bits) => arbelos_cuda::DeviceValue::Scalar(*bits),
        Value::Array(buffer) => {
            arbelos_cuda::DeviceValue::Array(DeviceBuffer::upload(buffer).unwrap())
        }
    };
    let back = |result| match result {
        arbelos_cuda::DeviceValue::Scalar(bits) => Value::Scalar(bits),
        arbelos_cuda::DeviceValue::Array(array) => Value::Array(array.download().unwrap()),
    };
    let results = executable.run(args.iter().map(there).collect(), &|| Ok(()));
    Some(results.map(|results| results.into_iter().map(back).collect()))
}
