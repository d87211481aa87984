//! The length of a vector as a divisor, as in `v / norm(v)` or `v / sqrt(v² + w²)`.

use arbelos_ir::{Id, Op};

use super::formula::{Formula, MAX_DEPTH};

/// A square root of a sum of squares.
#[derive(Default)]
pub(super) struct Length {
    /// The values that move, and are squared.
    pub components: Vec<Id>,
    /// The terms that are fixed, each with whether it is still to be squared.
    pub rest: Vec<(Id, bool)>,
}

impl Length {
    /// That which node `root` is.
    pub fn of(formula: Formula, root: Id) -> Option<Length> {
        let mut length = Length::default();
        length.add_square(formula, root, MAX_DEPTH)?;
        Some(length)
    }

    /// The root within a divisor, and what is added to it or bounds it from below.
    pub fn within(formula: Formula, divisor: Id, depth: u8) -> Option<(Id, Option<Id>)> {
        let id = formula.base(divisor);
        let inner = |x: [Id; 3]| {
            let [own, other] = formula.parts(x)?;
            Some((Length::within(formula, own, depth.checked_sub(1)?)?, other))
        };
        let ((root, _), floor) = match formula.operation(id)? {
            (Op::Sqrt | Op::Hypot, _) => return Some((formula.unchecked(id), None)),
            // A norm is traced with a guard at zero.
            (Op::Select, [c, a, b]) => return Some(inner([a, b, c])?.0),
            (Op::Add, x) => inner(x)?,
            (Op::Larger, [c, a, b]) => inner([a, b, c])?,
            _ => return None,
        };
        Some((root, Some(floor)))
    }

    fn add_square(&mut self, formula: Formula, id: Id, depth: u8) -> Option<()> {
        match formula.operation(id) {
            _ if !formula.moves(id) => self.rest.push((id, true)),
            Some((Op::Sqrt, [sum, ..])) if depth == MAX_DEPTH => {
                self.add(formula, sum, depth)?;
            }
            Some((Op::Hypot, [a, b, _])) if depth > 0 => {
                self.add_square(formula, a, depth - 1)?;
                self.add_square(formula, b, depth - 1)?;
            }
            _ => self.components.push(id),
        }
        Some(())
    }

    fn add(&mut self, formula: Formula, term: Id, depth: u8) -> Option<()> {
        if !formula.moves(term) {
            self.rest.push((term, false));
            return Some(());
        }
        let depth = depth.checked_sub(1)?;
        match formula.operation(term)? {
            (Op::Add, [a, b, _]) => {
                self.add(formula, a, depth)?;
                self.add(formula, b, depth)
            }
            (Op::Mul, [a, b, _]) if a == b => self.add_square(formula, a, 0),
            (Op::Fma, [a, b, c]) if a == b => {
                self.add(formula, c, depth)?;
                self.add_square(formula, a, 0)
            }
            _ => None,
        }
    }
}
