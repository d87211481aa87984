//! A map whose body is not one kernel, so that its instances run one by one.

use std::sync::{Arc, Mutex, PoisonError};

use arbelos_ir::sync::lock;
use arbelos_ir::{External, Function, Poll, Result, Type, Value, fail, interpret};

use crate::threads;

/// Each thread writes its own copy of the outputs, and the copies take up to this many bytes.
const MAX_COPIED: usize = 1 << 30;

pub(crate) struct Instances {
    pub body: Arc<Function>,
    pub axes: usize,
    /// One, unless no two instances write the same element.
    pub threads: usize,
}

impl External for Instances {
    fn describe(&self) -> String {
        "native_instances".into()
    }

    fn signature(&self) -> Option<(Vec<Type>, Vec<Type>)> {
        Some((self.body.params().to_vec(), self.body.result_types()))
    }

    fn run<'a>(
        &self,
        _: &[Arc<Function>],
        mut operands: Vec<Value<'a>>,
        poll: Poll,
    ) -> Result<Vec<Value<'a>>> {
        let invariants = operands.split_off(self.axes + self.body.results().len());
        let starts = operands.split_off(self.axes);
        let extents: Vec<u64> = operands.iter().map(|x| (x.bits() as i64).max(0) as u64).collect();
        let Some(count) = extents.iter().try_fold(1u64, |count, &len| count.checked_mul(len))
        else {
            fail!(Limit, "a map over {extents:?} has too many instances");
        };
        let run = |mut outputs: Vec<Value<'a>>, all: &mut dyn Iterator<Item = u64>, poll: Poll| {
            let mut index = vec![0; self.axes];
            for mut instance in all {
                for (position, extent) in index.iter_mut().zip(&extents).rev() {
                    (*position, instance) = (instance % extent, instance / extent);
                }
                outputs.splice(..0, index.iter().copied().map(Value::Scalar));
                outputs.extend_from_slice(&invariants);
                poll()?;
                outputs =
                    interpret(&self.body, outputs, poll).map_err(|e| e.in_instance(&index))?;
            }
            Ok(outputs)
        };
        let bytes: usize = starts.iter().map(|start| start.buffer().bytes().len()).sum();
        let threads = self.threads.min(MAX_COPIED / bytes.max(1));
        if threads <= 1 {
            return run(starts, &mut (0..count), poll);
        }
        let copies = Mutex::new(Vec::new());
        threads::share(threads, count, poll, &|pieces, poll| {
            let outputs = run(starts.clone(), &mut pieces.flatten(), poll)?;
            lock(&copies).push(outputs);
            Ok(())
        })?;
        let mut copies = copies.into_inner().unwrap_or_else(PoisonError::into_inner);
        let first = copies.pop().unwrap_or_else(|| starts.clone());
        let merge = |(k, own): (usize, Value<'a>)| {
            let mut merged = own.into_buffer();
            // Two copies never both differ from the start in one byte.
            for copy in &copies {
                let pairs = copy[k].buffer().bytes().iter().zip(starts[k].buffer().bytes());
                let bytes = merged.bytes_mut()?.iter_mut().zip(pairs);
                bytes.for_each(|(byte, (new, old))| *byte ^= new ^ old);
            }
            Ok(Value::Array(merged))
        };
        first.into_iter().enumerate().map(merge).collect()
    }
}
