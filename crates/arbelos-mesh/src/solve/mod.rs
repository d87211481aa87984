//! Solving `H dx = g`. Whatever the method, the residual of what is returned has been checked.

mod cholesky;
mod jacobi;
mod operator;
mod pcg;

use std::str::FromStr;

use arbelos_cpu::Backend;
use arbelos_ir::{Error, Poll, Result, fail};

use crate::assemble::System;
use crate::scene::State;
use cholesky::Cholesky;
use jacobi::Jacobi;
use operator::{Operator, dot};
use pcg::{Pcg, converge};

/// A product with fewer values than this for each thread is over before another has woken.
const MIN_SHARE: usize = 50_000;

/// How a system is solved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Conjugate gradients, preconditioned by the inverses of the diagonal blocks.
    #[default]
    Pcg,
    /// A sparse Cholesky factorisation, for stiff scenes. It is made on the host, wherever the scene is.
    Cholesky,
}

impl FromStr for Method {
    type Err = Error;
    fn from_str(name: &str) -> Result<Method> {
        match name {
            "pcg" => Ok(Method::Pcg),
            "cholesky" => Ok(Method::Cholesky),
            _ => fail!(Value, "the method is 'pcg' or 'cholesky', not '{name}'"),
        }
    }
}

/// What a solve aims for, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SolveOptions {
    /// The residual's norm may be this part of the right-hand side's, over the free unknowns.
    pub rtol: f64,
    /// For conjugate gradients. By default ten for each unknown, between 100 and 100,000.
    pub max_iterations: Option<usize>,
    /// The method.
    pub method: Method,
}

impl Default for SolveOptions {
    fn default() -> Self {
        SolveOptions { rtol: 1e-6, max_iterations: None, method: Method::Pcg }
    }
}

struct Goal<'g> {
    rhs: &'g [f64],
    norm: f64,
    rtol: f64,
    max_iterations: usize,
}

impl Goal<'_> {
    /// Fails unless a round that started from the true residual has reached the goal or halved it.
    fn check_gain(&self, before: f64, after: f64) -> Result<()> {
        if after <= self.rtol || after < 0.5 * before {
            return Ok(());
        }
        fail!(
            Solver,
            "the residual stays at {after:.2e}, and rtol is {:e}: the Hessian is singular, or too \
             ill-conditioned for that.\n\
             Hold every motion by inertia or by fixing instances, or raise rtol.",
            self.rtol
        )
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    pub iterations: usize,
    /// Relative to the right-hand side.
    pub residual: f64,
}

/// What is kept between solves.
#[derive(Default)]
pub(crate) struct Solver {
    jacobi: Jacobi,
    pcg: Pcg,
    cholesky: Cholesky,
    pub progress: Progress,
}

impl Solver {
    pub fn solve(
        &mut self,
        (system, state, backend): (&System, &State, Backend),
        (mut rhs, mut is_free): (Vec<f64>, Vec<bool>),
        options: SolveOptions,
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (matrices, len) = (system.matrices(), rhs.len());
        let on_device = if options.method == Method::Pcg { system.on_device()? } else { None };
        match &on_device {
            None => self.jacobi.gather(&matrices, &system.unknowns),
            Some(there) => self.jacobi.diagonal = there.diagonal()?,
        }
        if (0..len).any(|k| is_free[k] && self.jacobi.diagonal[k] == 0.0 && rhs[k] != 0.0) {
            is_free
                .iter_mut()
                .zip(system.touched(state))
                .for_each(|(is_free, is_touched)| *is_free &= is_touched);
        }
        rhs.iter_mut().zip(&is_free).filter(|each| !each.1).for_each(|each| *each.0 = 0.0);
        let (mut x, largest) =
            (vec![0.0; len], rhs.iter().fold(0.0, |most: f64, x| most.max(x.abs())));
        self.progress = Progress { iterations: 0, residual: f64::from(largest > 0.0) };
        if self.progress.residual <= options.rtol {
            return Ok(x);
        }
        // A power of two changes no digit, and keeps the squares in range.
        let scale = 2f64.powi(largest.log2().clamp(-1000.0, 1000.0) as i32);
        rhs.iter_mut().for_each(|entry| *entry /= scale);
        let max_iterations = options.max_iterations.unwrap_or((10 * len).clamp(100, 100_000));
        let goal =
            Goal { rhs: &rhs, norm: dot(&rhs, &rhs).sqrt(), rtol: options.rtol, max_iterations };
        if let Some(there) = on_device {
            let mut pcg = there.pcg(&rhs, &is_free)?;
            converge(&mut pcg, &goal, &mut self.progress, poll)?;
            x = pcg.solution()?;
        } else {
            let values: usize = matrices.iter().map(|matrix| matrix.values.len()).sum();
            let a = Operator::new(
                matrices,
                &system.unknowns,
                is_free,
                backend.with_at_most(values / MIN_SHARE),
            );
            match options.method {
                Method::Pcg => {
                    self.jacobi.invert(a.unknowns, &a.is_free);
                    let mut pcg = self.pcg.start((&a, &self.jacobi), &rhs, &mut x);
                    converge(&mut pcg, &goal, &mut self.progress, poll)?;
                }
                Method::Cholesky => {
                    self.cholesky.solve(
                        (&a, &self.jacobi.diagonal),
                        &goal,
                        (&mut x, &mut self.progress),
                        poll,
                    )?;
                }
            }
        }
        x.iter_mut().for_each(|entry| *entry *= scale);
        if !x.iter().all(|entry| entry.is_finite()) {
            fail!(
                Solver,
                "the step overflows: the Hessian is all but zero beside the right-hand side"
            );
        }
        Ok(x)
    }
}
