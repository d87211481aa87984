//! A V-cycle of smoothed aggregation, as a list of sparse products that any back end can run.
//!
//! Each level damps the rough part of the error by a polynomial in its matrix, and leaves the rest to
//! the next. The levels are built in double precision and applied in single precision.

use arbelos_ir::{Poll, Result};

use super::blocks::Block;
use super::coarsening::coarsen;
use super::scaled::Scaled;
use super::supernodal::Supernodal;
use super::{ABSENT, Blocks, Nodal, Planner, noise};
use crate::block::Threads;

/// A level with up to this many nodes is factorised.
const MAX_COARSEST: usize = 100;
/// The coarsest matrix is singular if it has an eigenvalue below the first of these, and then the
/// second is added to it. Otherwise the rounding of single precision would grow into a large motion.
const SOFTENING: [f64; 2] = [1e-9, 1e-4];
const LANCZOS_STEPS: usize = 10;
/// The weight of the finest level's one sweep, over its largest eigenvalue.
const FINE_WEIGHTS: [f64; 1] = [1.55];
/// Those of the others: Chebyshev's for the eigenvalues from 0.1 to 1.1 of the largest.
const COARSE_WEIGHTS: [f64; 2] = [1.049, 4.058];

/// What the unknowns mean. Both have an entry for each position.
pub struct Geometry {
    /// The unknown's value if it is a coordinate of a point, and otherwise zero.
    pub coordinates: Vec<f64>,
    /// Only nodes whose unknowns are of one kind move together.
    pub kinds: Vec<u32>,
}

/// One stage of a cycle. Matrices and vectors are known by their numbers.
#[derive(Clone, Copy)]
pub enum Stage {
    /// `result = a M x + b u + c v`, where the result is none of the others.
    Product {
        /// `M`.
        matrix: usize,
        /// `a` and `x`.
        input: (f32, usize),
        /// `b` and `u`, and `c` and `v`.
        terms: [Option<(f32, usize)>; 2],
        /// The vector that is set.
        result: usize,
    },
    /// [`Multilevel::solve_coarsest`] on this vector.
    Coarsest(usize),
}

/// An approximate inverse of a positive definite matrix. The first vector takes the residual, and the
/// last stage leaves the correction there.
#[derive(Default)]
pub struct Multilevel {
    matrices: Vec<Blocks<f32>>,
    vectors: Vec<Vec<f32>>,
    stages: Vec<Stage>,
    places: Vec<u32>,
    /// The correction is multiplied by the square of this, which keeps the cycle in range.
    unit: f64,
    coarsest: Option<Supernodal>,
}

/// The largest eigenvalue of a scaled matrix, a little too low, by Lanczos' method.
fn spectral_radius(matrix: &Blocks<f32>, on: (&dyn Threads, Poll)) -> Result<f64> {
    let (size, padded) = (matrix.shape[0], matrix.shape[0].next_power_of_two());
    let start = noise(matrix.rows() * padded).into_iter().enumerate();
    let mut v: Vec<f32> =
        start.map(|(k, x)| if k % padded < size { x as f32 } else { 0.0 }).collect();
    let dot = |x: &[f32], y: &[f32]| {
        let mut sums = [0.0f32; 16];
        for (x, y) in x.chunks(16).zip(y.chunks(16)) {
            sums.iter_mut().zip(x.iter().zip(y)).for_each(|(sum, (x, y))| *sum += x * y);
        }
        sums.iter().sum::<f32>()
    };
    let (mut before, mut next) = (vec![0.0; v.len()], vec![0.0; v.len()]);
    let (mut tridiagonal, mut length, mut off) = (Vec::new(), dot(&v, &v).sqrt(), 0.0);
    while tridiagonal.len() < LANCZOS_STEPS && length > 1e-4 {
        v.iter_mut().for_each(|x| *x *= 1.0 / length);
        matrix.combine(((1.0, &v), [(-off, &before), (0.0, &[])]), &mut next, on)?;
        let diagonal = dot(&v, &next);
        next.iter_mut().zip(&v).for_each(|(x, v)| *x -= diagonal * v);
        tridiagonal.push([diagonal, off].map(f64::from));
        length = dot(&next, &next).sqrt();
        (off, before, v, next) = (length, v, next, before);
    }
    let is_above_all = |x: f64| {
        let eliminate = |pivot: f64, &[diagonal, off]: &[f64; 2]| {
            Some(x - diagonal - off * off / pivot).filter(|&pivot| pivot > 0.0)
        };
        tridiagonal.iter().try_fold(1.0, eliminate).is_some()
    };
    let (mut low, mut high) = (1.0, 1e6f64);
    for _ in 0..16 {
        let middle = (low * high).sqrt();
        if is_above_all(middle) { high = middle } else { low = middle }
    }
    Ok(high)
}

impl Multilevel {
    /// `None` if a level shows that the matrix is indefinite.
    pub fn new(
        nodal: &Nodal,
        geometry: &Geometry,
        on: (&dyn Threads, Poll),
    ) -> Result<Option<Multilevel>> {
        match nodal.scaled.matrix.shape[0] {
            1 => Multilevel::of::<1, 1, 1, 1>(nodal, geometry, on),
            2 => Multilevel::of::<2, 2, 4, 3>(nodal, geometry, on),
            _ => Multilevel::of::<4, 3, 8, 6>(nodal, geometry, on),
        }
    }

    fn of<const P: usize, const B: usize, const Q: usize, const K: usize>(
        Nodal { scaled, places }: &Nodal,
        geometry: &Geometry,
        on: (&dyn Threads, Poll),
    ) -> Result<Option<Multilevel>> {
        let nodes = scaled.matrix.rows();
        let (mut motions, mut kinds) = (vec![[[0.0; P]; K]; nodes], vec![0; nodes]);
        for (position, &place) in places.iter().enumerate().filter(|each| *each.1 != ABSENT) {
            let (node, axis) = (place as usize / P, place as usize % P);
            let (own, first) = (&mut motions[node], position - axis);
            (own[axis][axis], kinds[node]) = (1.0, geometry.kinds[first]);
            // Each pair of axes has a rotation.
            for other in (0..B).filter(|&other| other != axis) {
                let arm = geometry.coordinates.get(first + other).copied().unwrap_or(0.0);
                own[B + axis + other - 1][axis] = if axis < other { -arm } else { arm };
            }
        }
        let unit = crate::largest(&scaled.inverses).max(f64::MIN_POSITIVE);
        let mut own = Multilevel { places: places.clone(), unit, ..Multilevel::default() };
        let inverses: &[Block<P, B>] = scaled.inverses.as_chunks().0.as_chunks().0;
        let turned: Vec<Block<P, B>> = inverses.iter().map(super::blocks::transposed).collect();
        let [scale, unscale] = [inverses, &turned].map(|blocks| {
            let values = blocks.as_flattened().as_flattened().iter().map(|x| (x / unit) as f32);
            let (starts, columns) = ((0..=nodes).collect(), (0..nodes as u32).collect());
            own.add(Blocks { shape: [B, B], starts, columns, values: values.collect() })
        });
        own.vectors.push(vec![0.0; nodes * P]);
        let rhs = own.product(scale, (1.0, 0), [None; 2]);
        let level = (scaled, motions, &kinds[..]);
        let Some(x) = own.cycle::<P, B, Q, K>(level, rhs, &FINE_WEIGHTS, on)? else {
            return Ok(None);
        };
        let (input, terms) = ((1.0, x), [None; 2]);
        own.stages.push(Stage::Product { matrix: unscale, input, terms, result: 0 });
        Ok(Some(own))
    }

    /// The matrices of all levels.
    pub fn matrices(&self) -> &[Blocks<f32>] {
        &self.matrices
    }

    /// The length of each vector.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.vectors.iter().map(Vec::len)
    }

    /// The cycle.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// For each position, its place in the first vector, or [`ABSENT`].
    pub fn places(&self) -> &[u32] {
        &self.places
    }

    /// What the first vector is multiplied by in the end.
    pub fn scale(&self) -> f64 {
        self.unit * self.unit
    }

    fn add(&mut self, matrix: Blocks<f32>) -> usize {
        self.matrices.push(matrix);
        self.matrices.len() - 1
    }

    /// Adds a stage, and returns the new vector that it sets.
    fn product(
        &mut self,
        matrix: usize,
        input: (f64, usize),
        terms: [Option<(f64, usize)>; 2],
    ) -> usize {
        let (own, result) = (&self.matrices[matrix], self.vectors.len());
        self.vectors.push(vec![0.0; own.rows() * own.shape[0].next_power_of_two()]);
        let round = |(factor, vector): (f64, usize)| (factor as f32, vector);
        let (input, terms) = (round(input), terms.map(|term| term.map(round)));
        self.stages.push(Stage::Product { matrix, input, terms, result });
        result
    }

    /// Adds the stages of a level and of those below it. Returns the vector with its solution.
    fn cycle<const P: usize, const B: usize, const Q: usize, const K: usize>(
        &mut self,
        (level, motions, kinds): (&Scaled, Vec<Block<P, K>>, &[u32]),
        rhs: usize,
        weights: &[f64],
        on: (&dyn Threads, Poll),
    ) -> Result<Option<usize>> {
        let a = self.add(level.matrix.rounded());
        let radius = spectral_radius(&self.matrices[a], on)?;
        let Some(coarse) = coarsen::<P, B, Q, K>((level, radius), (motions, kinds), on)? else {
            return Ok(None);
        };
        // An iterate is a multiple of a vector, so that the first sweep needs no product.
        let sweep = |own: &mut Multilevel, x: (f64, usize), weight: &f64| {
            let weight = weight / radius;
            (1.0, own.product(a, (-weight * x.0, x.1), [Some(x), Some((weight, rhs))]))
        };
        let x = weights[1..].iter().fold((weights[0] / radius, rhs), |x, w| sweep(self, x, w));
        let residual = self.product(a, (-x.0, x.1), [Some((1.0, rhs)), None]);
        let (down, up) = (self.add(coarse.restriction), self.add(coarse.prolongator));
        let (below, matrix) =
            (self.product(down, (1.0, residual), [None; 2]), &coarse.scaled.matrix);
        let correction = if matrix.rows() > MAX_COARSEST {
            let level = (&coarse.scaled, coarse.motions, &coarse.kinds[..]);
            self.cycle::<Q, K, Q, K>(level, below, &COARSE_WEIGHTS, on)?
        } else {
            let mut factor = Supernodal::default();
            let fronts = Planner::default().fronts(matrix)?;
            let shift = factor.factor_softly((matrix, &fronts), SOFTENING, on.1)?;
            self.coarsest = Some(factor);
            self.stages.push(Stage::Coarsest(below));
            shift.map(|_| below)
        };
        let Some(correction) = correction else { return Ok(None) };
        let x = (1.0, self.product(up, (1.0, correction), [Some(x), None]));
        Ok(Some(weights.iter().fold(x, |x, weight| sweep(self, x, weight)).1))
    }

    /// Replaces the coarsest level's right-hand side by its solution.
    pub fn solve_coarsest(&self, vector: &mut [f32]) {
        let mut x: Vec<f64> = vector.iter().map(|&x| x.into()).collect();
        self.coarsest.iter().for_each(|factor| factor.solve(&mut x));
        vector.iter_mut().zip(x).for_each(|(entry, x)| *entry = x as f32);
    }

    /// Sets `z` to the approximate solution for `r`, whose magnitude must be within 1e±20.
    pub fn apply(&mut self, r: &[f64], z: &mut [f64], on: (&dyn Threads, Poll)) -> Result<()> {
        for (&place, &r) in self.places.iter().zip(r) {
            self.vectors[0].get_mut(place as usize).into_iter().for_each(|x| *x = r as f32);
        }
        for &stage in &self.stages {
            let (Stage::Product { result: number, .. } | Stage::Coarsest(number)) = stage;
            let (mut result, mut outcome) = (std::mem::take(&mut self.vectors[number]), Ok(()));
            if let Stage::Product { matrix, input, terms, .. } = stage {
                let read = |(factor, vector): (f32, usize)| (factor, &self.vectors[vector][..]);
                let terms = terms.map(|term| term.map_or((0.0, &[][..]), read));
                outcome = self.matrices[matrix].combine((read(input), terms), &mut result, on);
            } else {
                self.solve_coarsest(&mut result);
            }
            self.vectors[number] = result;
            outcome?;
        }
        let (found, scale) = (&self.vectors[0], self.scale());
        for (&place, z) in self.places.iter().zip(z) {
            *z = found.get(place as usize).map_or(0.0, |&x| f64::from(x) * scale);
        }
        Ok(())
    }
}
