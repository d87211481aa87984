//! Machine code for a function of scalars, on a tile of instances that stays in the nearest cache.

use std::sync::Arc;

use arbelos_cpu::{Backend, Executable, TILE, Tile, Values, Workspace};
use arbelos_ir::{
    Builder, Element, Error, ErrorKind, Function, Id, Node, Poll, Result, Type, Val, Write,
};

/// Arguments and results are words: floats are `f64`, and booleans are integers.
pub(crate) struct TileEvaluator {
    pub function: Arc<Function>,
    backend: Backend,
    executable: Executable,
}

pub(super) fn from_word(word: Val, element: Element) -> Val {
    if element.is_float() { word.cast(element) } else { word.bits().cast(element) }
}

pub(super) fn to_word(value: Val) -> Val {
    match value.element().is_float() {
        true => value.cast(Element::F64),
        false => value.cast(Element::I64).reinterpret(),
    }
}

/// `f` over a tile. Each argument is loaded when it is first needed, and each result stored at once.
fn tiled(f: &Function) -> Arc<Function> {
    let b = Builder::new();
    let inputs = b.param(Type::array(Element::F64, TILE * f.params().len()));
    let mut results: Vec<(Id, usize)> = f.results().iter().copied().zip(0..).collect();
    results.sort_unstable();
    let outputs = b.zeros(Element::F64, TILE * results.len());
    let outputs = b.map(&[b.index(TILE).id], outputs, |scope, lane, mut outputs| {
        let (inputs, at) = (b.val(inputs).within(scope), |row| lane[0] + (row * TILE) as i64);
        let (mut values, mut results) = (vec![Id(0); f.node_count()], results.iter().peekable());
        let fetch = |values: &mut [Id], id: Id| {
            if let Node::Param(k) = f.node(id) {
                values[id] = from_word(inputs.load(at(k as usize)), f.ty(id).element).id;
            }
        };
        for id in f.ids() {
            f.operands(id).iter().for_each(|&operand| fetch(&mut values, operand));
            scope.copy(f, id, &mut values);
            while let Some(&(_, row)) = results.next_if(|result| result.0 == id) {
                fetch(&mut values, id);
                outputs = outputs.write(Write::Put, at(row), to_word(scope.val(values[id])));
            }
        }
        outputs
    });
    b.finish(&[outputs])
}

impl TileEvaluator {
    pub fn new(function: Arc<Function>, backend: Backend) -> Result<TileEvaluator> {
        let backend = backend.with_at_most(1);
        let executable = Executable::new(&tiled(&function), backend)?;
        Ok(TileEvaluator { function, backend, executable })
    }

    /// The machine operations for one instance, roughly.
    pub fn work(&self) -> f64 {
        const MOST: f64 = 1e4;
        (self.function.cost().work + self.function.params().len() as f64).min(MOST)
    }

    /// Lends `job` memory to run in.
    pub fn with<T>(&self, job: impl FnOnce(&mut Runner) -> Result<T>) -> Result<T> {
        job(&mut Runner { kernel: self, workspace: self.executable.workspace()? })
    }
}

pub(crate) struct Runner<'k> {
    kernel: &'k TileEvaluator,
    workspace: Workspace<'k>,
}

impl Runner<'_> {
    pub fn inputs(&mut self) -> &mut [Tile<u64>] {
        bytemuck::cast_slice_mut(self.workspace.array_mut(0))
    }

    /// The results. `describe` names the instance in a lane, should it fail.
    pub fn run(&mut self, poll: Poll, describe: impl Fn(usize) -> String) -> Result<&[Tile<f64>]> {
        match self.workspace.run(poll) {
            Ok(()) => Ok(bytemuck::cast_slice(self.workspace.result(0))),
            Err(error) if matches!(error.kind(), ErrorKind::Foreign | ErrorKind::Interrupted) => {
                Err(error)
            }
            Err(error) => {
                let single = Executable::new(&self.kernel.function, self.kernel.backend)?;
                for lane in 0..TILE {
                    let scalars = self.inputs().iter().map(|input| input[lane]).collect();
                    if let Err(own) = single.run(&mut Values { scalars, arrays: vec![] }, poll) {
                        return Err(Error::new(own.kind(), format!("{own}, {}", describe(lane))));
                    }
                }
                Err(error)
            }
        }
    }
}
