//! The two kinds of kernel, and how their arguments and results lie in the frame.

use std::rc::Rc;

use arbelos_ir::{Element, Function, Id, Node, Op, Type};

use super::memory::{Memory, Region};
use super::{Integer, Lowered, Lowerer, Lowering, NotLowerable};
use crate::linear::{Code, Inst, V, frame};

/// The words of a frame: the scalar parameters, a pointer and a length for each array, and then
/// the scalar results.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub scalars: usize,
    pub arrays: usize,
}

impl Layout {
    pub fn of(params: &[Type]) -> Layout {
        let arrays = params.iter().filter(|ty| ty.is_array()).count();
        Layout { scalars: params.len() - arrays, arrays }
    }

    /// The position of an array's pointer. Its length is next.
    #[inline]
    pub fn array(self, array: usize) -> usize {
        self.scalars + 2 * array
    }

    #[inline]
    pub fn results(self) -> usize {
        self.array(self.arrays)
    }
}

fn word(position: usize) -> i32 {
    frame::WORDS + 8 * position as i32
}

/// Where a point kernel leaves an array result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    /// In this array argument, which the caller must own.
    InPlace(usize),
    /// In a further array argument of this element type and length, all of which it writes.
    Fresh(Element, usize),
}

impl Lowerer {
    fn scalar_param(&mut self, element: Element, position: usize) -> Lowered {
        let value = match element {
            Element::I64 => {
                let number = self.push(Inst::Word(word(position)));
                return self.integer(Integer::number(number));
            }
            _ if self.width == 1 => self.push(Inst::Slot(word(position))),
            _ => self.broadcast(word(position)),
        };
        Lowered::Lanes(if element == Element::Bool {
            self.with_constant(Op::Ne, value, 0)
        } else {
            value
        })
    }

    fn array_param(
        &mut self,
        ty: Type,
        position: usize,
        memory: impl FnOnce(V) -> Memory,
    ) -> Rc<Region> {
        let memory = memory(self.push(Inst::Word(word(position))));
        let len = match ty.fixed_len() {
            Some(len) => Integer::constant(len as i64),
            None => Integer::number(self.push(Inst::Word(word(position + 1)))),
        };
        Rc::new(Region { element: ty.element, len, memory })
    }

    /// The parameters. `memory` gets an array's position among the arrays, and its pointer.
    fn params(
        &mut self,
        types: &[Type],
        layout: Layout,
        memory: impl Fn(usize, V) -> Memory,
    ) -> Vec<Lowered> {
        let mut arrays = 0;
        let param =
            |(k, &ty): (usize, &Type)| {
                if !ty.is_array() {
                    return self.scalar_param(ty.element, k - arrays);
                }
                arrays += 1;
                Lowered::array(&self.array_param(ty, layout.array(arrays - 1), |pointer| {
                    memory(arrays - 1, pointer)
                }))
            };
        types.iter().enumerate().map(param).collect()
    }
}

/// The parameter that an array comes from by writes, which is where it is best left.
fn origin(f: &Function, mut array: Id) -> Option<usize> {
    loop {
        array = match f.node(array) {
            Node::Param(position) => return Some(position as usize),
            Node::Write(_, [before, ..]) => before,
            Node::Output(id, k) => {
                let Node::Step(index) = f.node(id) else { return None };
                let step = f.step(index);
                let body = step.bodies.first().filter(|_| !step.is_opaque())?;
                f.operands(id)[if step.is_loop() {
                    step.axes() + k as usize
                } else {
                    origin(body, body.results()[k as usize])?
                }]
            }
            _ => return None,
        }
    }
}

/// A kernel that runs `f` once, and where it leaves each array result. Its maps have so many `lanes`.
pub(crate) fn point_kernel(f: &Function, lanes: usize) -> Lowering<(Code, Vec<Output>)> {
    let mut layout = Layout::of(f.params());
    let mut outputs = Vec::new();
    for &result in f.results().iter().filter(|&&result| f.ty(result).is_array()) {
        let in_place =
            origin(f, result).map(|param| Output::InPlace(Layout::of(&f.params()[..param]).arrays));
        outputs.push(match in_place.filter(|output| !outputs.contains(output)) {
            Some(output) => output,
            None => {
                Output::Fresh(f.ty(result).element, f.ty(result).fixed_len().ok_or(NotLowerable)?)
            }
        });
    }
    let mut fresh = layout.arrays..;
    layout.arrays += outputs.iter().filter(|output| matches!(output, Output::Fresh(..))).count();

    let mut this = Lowerer::new([1, lanes], word(layout.results() + f.results().len()));
    let memory = |array, pointer| {
        if outputs.contains(&Output::InPlace(array)) {
            Memory::Output(pointer)
        } else {
            Memory::Input(pointer)
        }
    };
    let args = this.params(f.params(), layout, memory);
    let regions: Vec<_> = args
        .iter()
        .zip(f.params())
        .filter(|(_, ty)| ty.is_array())
        .map(|(arg, _)| arg.place().0.clone())
        .collect();
    this.insts.reserve(f.node_count() + f.results().len());
    let results = this.function(f, args)?;

    let mut moves = Vec::new();
    for (k, (result, ty)) in results.iter().zip(f.result_types()).enumerate() {
        if ty.is_array() {
            let target = match (outputs[moves.len()], &mut fresh) {
                (Output::InPlace(array), _) => regions[array].clone(),
                (Output::Fresh(..), fresh) => {
                    this.array_param(ty, layout.array(fresh.next().unwrap_or(0)), Memory::Output)
                }
            };
            moves.push((result.place().0.clone(), target));
            continue;
        }
        let value = this.lanes(result);
        let value = match ty.element {
            Element::Bool => this.with_constant(Op::And, value, 1),
            Element::F32 => this.with_constant(Op::And, value, u32::MAX.into()),
            _ => value,
        };
        this.push(Inst::Set(word(layout.results() + k - moves.len()), value));
    }
    this.settle(moves)?;
    Ok((this.finish(), outputs))
}

/// A kernel that runs a map's body from [`frame::POSITION`] to [`frame::END`] on `lane_axis`, which
/// must be a whole number of iterations of `N` vectors. `ordered` marks the outputs that lanes may write
/// alike. Its own loop does not poll. If it has one lane, the maps inside it have the `widest`.
pub(crate) fn map_kernel<const N: usize>(
    body: &Function,
    extents: &[Option<i64>],
    lane_axis: usize,
    ordered: &[bool],
    [lanes, widest]: [usize; 2],
) -> Lowering<Code> {
    let layout = Layout::of(body.params());
    let mut this = Lowerer::new([lanes, widest], word(layout.results()));
    let memory = |array: usize, pointer| match ordered.get(array) {
        None => Memory::Input(pointer),
        Some(true) if lanes > 1 => Memory::Ordered(word(layout.array(array))),
        Some(_) => Memory::Output(pointer),
    };
    this.code.stride = N * lanes;
    let args = this.params(body.params(), layout, memory);
    let first = body.params().iter().take_while(|ty| !ty.is_array()).count();
    let outputs = first..first + ordered.len();
    let regions: Vec<_> = args[outputs.clone()].iter().map(Lowered::region).collect();
    let counter = |(axis, &extent)| Integer::counter(this.push(Inst::Word(word(axis))), extent);
    let mut indices: Vec<Integer> = extents.iter().enumerate().map(counter).collect();
    // Constants that are made before the loop can stay in registers.
    for id in body.ids() {
        if let Node::Const(Element::F64, bits) = body.node(id) {
            this.constant(bits);
        }
    }
    let end = this.push(Inst::Word(frame::END));
    this.begin_loop(Default::default());
    let position = this.push(Inst::Position);
    this.push(Inst::WhileBelow(position, end));
    indices[lane_axis] =
        Integer { stride: (lanes > 1).into(), ..Integer::counter(position, extents[lane_axis]) };
    let vectors: [_; N] = std::array::from_fn(|vector| {
        let mut indices = indices.clone();
        indices[lane_axis].offset = (vector * lanes) as i64;
        let mut args = args.clone();
        args.splice(..extents.len(), indices.into_iter().map(|index| this.integer(index)));
        args.splice(outputs.clone(), regions.iter().map(Lowered::array));
        args
    });
    let is_output = |(result, region): (&Lowered, _)| Rc::ptr_eq(&result.place().0, region);
    // An output that was copied would be written whole by every instance.
    if !this
        .interleaved(body, vectors)?
        .iter()
        .all(|results| results.iter().zip(&regions).all(is_output))
    {
        return Err(NotLowerable);
    }
    // A failure names a lane, and not its vector.
    if N > 1 && this.insts.iter().any(|inst| matches!(inst, Inst::Fail(..))) {
        return Err(NotLowerable);
    }
    if !this.code.pending.is_empty() {
        this.push(Inst::Commit);
    }
    this.insts.extend([Inst::Stride((N * lanes) as i32), Inst::Repeat(0)]);
    this.code.fold_loads(&mut this.insts);
    Ok(this.finish())
}
