//! One table of matrices, on every method that is meant for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_ir::{ErrorKind, Result, interrupt};
use arbelos_sparse::{
    Cholesky, ConjugateGradients, Ldlt, Lu, Multifrontal, Pattern, QuasiDefinite, SparseSolver,
    add_transposed, is_finite, largest, multiply,
};
use fastrand::Rng;

/// Each kind of matrix includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    Definite,
    QuasiDefinite,
    Symmetric,
    General,
}

type Analyse = fn(&Pattern) -> Result<Box<dyn SparseSolver>>;

fn analyse<S: SparseSolver + 'static>(pattern: &Pattern) -> Result<Box<dyn SparseSolver>> {
    Ok(Box::new(S::analyse(pattern)?))
}

const METHODS: [(&str, Kind, Analyse); 6] = [
    ("conjugate gradients", Kind::Definite, analyse::<ConjugateGradients>),
    ("Cholesky", Kind::Definite, analyse::<Cholesky>),
    ("quasi-definite", Kind::QuasiDefinite, analyse::<QuasiDefinite>),
    ("multifrontal", Kind::Symmetric, analyse::<Multifrontal>),
    ("LDLT", Kind::Symmetric, analyse::<Ldlt>),
    ("LU", Kind::General, analyse::<Lu>),
];

type Matrix = (Pattern, Vec<f64>);

/// Entries at one place are added up.
fn matrix(n: u32, entries: impl IntoIterator<Item = (u32, u32, f64)>) -> Matrix {
    let mut sums = BTreeMap::new();
    entries.into_iter().for_each(|(i, j, x)| *sums.entry((i, j)).or_default() += x);
    (Pattern::new([n as usize; 2], sums.keys().copied()), sums.into_values().collect())
}

fn symmetric(n: u32, entries: impl IntoIterator<Item = (u32, u32, f64)>) -> Matrix {
    matrix(n, entries.into_iter().flat_map(|(i, j, x)| [(i, j, x), (j, i, x)]))
}

/// The Laplacian of a graph, plus the identity.
fn springs(n: u32, edges: impl Iterator<Item = (u32, u32)>) -> Matrix {
    let entries = edges.flat_map(|(i, j)| [(i, i, 0.5), (j, j, 0.5), (i, j, -1.0)]);
    symmetric(n, entries.chain((0..n).map(|k| (k, k, 0.5))))
}

fn tangle(n: u32, edges: usize) -> Matrix {
    let mut rng = Rng::with_seed(0);
    springs(n, (0..edges).map(|_| (rng.u32(0..n), rng.u32(0..n))))
}

/// `[[D, Aᵀ], [A, corner]]`, where `A` has `m` rows of `width` entries beside its diagonal.
fn saddle([n, m, width]: [u32; 3], corner: Option<f64>) -> Matrix {
    let mut rng = Rng::with_seed(1);
    let mut entries: Vec<_> = (0..n).map(|k| (k, k, 10f64.powi(rng.i32(-2..3)))).collect();
    for k in 0..m {
        entries.extend([(n + k, k, 1.0)].into_iter().chain(corner.map(|x| (n + k, n + k, x))));
        entries.extend((0..width).map(|_| (n + k, rng.u32(0..n), rng.f64() - 0.5)));
    }
    symmetric(n + m, entries)
}

/// Random entries in a band, and in the first `full` columns.
fn band(below: u32, above: u32, full: u32) -> Matrix {
    let (mut rng, all) = (Rng::with_seed(2), (0..3600).map(|k| (k / 60, k % 60)));
    let inside = all.filter(|&(i, j)| (j + below >= i && j <= i + above) || j < full);
    matrix(60, inside.map(|(i, j)| (i, j, rng.f64() - 0.5)))
}

fn table() -> Vec<(&'static str, Kind, Matrix)> {
    let grid = (0..380).flat_map(|k| [(k, k + 1), (k, k + 20)]);
    vec![
        ("one entry", Kind::Definite, springs(1, [].into_iter())),
        ("a chain", Kind::Definite, springs(300, (1..300).map(|k| (k - 1, k)))),
        ("a grid", Kind::Definite, springs(400, grid)),
        ("a star", Kind::Definite, springs(300, (1..300).map(|k| (0, k)))),
        ("a graph that fills in", Kind::Definite, tangle(150, 2000)),
        ("sparse soft constraints", Kind::QuasiDefinite, saddle([200, 120, 2], Some(-0.01))),
        ("dense soft constraints", Kind::QuasiDefinite, saddle([120, 100, 60], Some(-0.01))),
        ("sparse constraints", Kind::Symmetric, saddle([300, 200, 2], None)),
        ("dense constraints", Kind::Symmetric, saddle([90, 90, 40], None)),
        ("no diagonal", Kind::Symmetric, symmetric(40, (1..40).map(|k| (k - 1, k, 1.0)))),
        ("a diagonal", Kind::General, band(0, 0, 0)),
        ("a low band", Kind::General, band(3, 1, 0)),
        ("a high band", Kind::General, band(1, 4, 0)),
        ("a band and a full column", Kind::General, band(2, 2, 1)),
    ]
}

fn rhs(pattern: &Pattern) -> Vec<f64> {
    (0..pattern.shape()[0]).map(|k| (k as f64).cos()).collect()
}

fn is_near(found: &[f64], rhs: &[f64], x: &[f64]) -> bool {
    is_finite(x) && found.iter().zip(rhs).all(|(a, b)| (a - b).abs() < 1e-8 * largest(x))
}

#[test]
fn each_solution_gives_back_its_right_hand_side_as_the_values_change() -> Result<()> {
    for (name, kind, (pattern, values)) in table() {
        for (method, _, analyse) in METHODS.into_iter().filter(|method| kind <= method.1) {
            let (mut solver, rhs) = (analyse(&pattern)?, rhs(&pattern));
            for scale in [1.0, f64::NAN, 3.0] {
                let values: Vec<f64> = values.iter().map(|x| scale * x).collect();
                let (mut x, mut found) = (rhs.clone(), rhs.clone());
                assert_eq!(solver.factor(&values)?, scale.is_finite(), "{method} on {name}");
                solver.solve(&mut x)?;
                multiply(&pattern, &values, &x, &mut found);
                assert_eq!(is_finite(&x), scale.is_finite(), "{method} on {name}");
                assert_eq!(is_near(&found, &rhs, &x), scale.is_finite(), "{method} on {name}");
            }
        }
    }
    Ok(())
}

#[test]
fn lu_by_columns_solves_with_the_transpose() -> Result<()> {
    for (name, _, (pattern, values)) in table() {
        let (mut solver, rhs) = (Lu::new(&pattern, true)?, rhs(&pattern));
        let (mut x, mut found) = (rhs.clone(), vec![0.0; rhs.len()]);
        solver.factor(&values)?;
        solver.solve(&mut x)?;
        add_transposed(&pattern, &values, &x, &mut found);
        assert!(is_near(&found, &rhs, &x), "{name}");
    }
    Ok(())
}

#[test]
fn a_saddle_point_matrix_has_a_negative_eigenvalue_for_each_constraint() -> Result<()> {
    for size @ [_, m, _] in [[1, 0, 0], [2, 2, 1], [40, 30, 1], [300, 200, 2], [90, 90, 40]] {
        let (pattern, values) = saddle(size, None);
        let inertia = Multifrontal::analyse(&pattern)?.factor_within(&values, 100.0, &|| Ok(()))?;
        assert_eq!(inertia.map(|own| own.negative), Some(m as usize));
        assert_eq!(Ldlt::analyse(&pattern)?.factor_shifted(&values, |_| 0.0)?, Some(m as usize));
    }
    Ok(())
}

#[test]
fn a_repeated_constraint_an_empty_row_or_a_negative_eigenvalue_is_noticed() -> Result<()> {
    let repeated = symmetric(3, [(0, 0, 1.0), (1, 0, 1.0), (2, 0, 2.0)]);
    for (pattern, values) in [repeated, symmetric(2, [(0, 0, 1.0)])] {
        assert!(!Multifrontal::analyse(&pattern)?.factor(&values)?);
    }
    let (pattern, values) = symmetric(2, [(0, 0, 0.5), (1, 1, 0.5), (1, 0, 2.0)]);
    for (method, _, analyse) in METHODS.into_iter().filter(|method| method.1 == Kind::Definite) {
        let (mut solver, mut x) = (analyse(&pattern)?, [1.0, 0.0]);
        solver.factor(&values)?;
        solver.solve(&mut x)?;
        assert!(!is_finite(&x), "{method}");
    }
    Ok(())
}

#[test]
fn a_long_quasi_definite_factorisation_stops_when_it_is_told_to() -> Result<()> {
    let chain = springs(70_000, (1..70_000).map(|k| (k - 1, k)));
    for (is_costly, (pattern, values)) in [(false, chain), (true, tangle(4000, 40_000))] {
        let mut solver = QuasiDefinite::analyse(&pattern)?;
        assert_eq!(solver.is_costly(), is_costly);
        let stopped = interrupt::until(Arc::new(true.into()), || solver.factor(&values));
        assert_eq!(stopped.map_err(|error| error.kind()), Err(ErrorKind::Interrupted));
    }
    Ok(())
}

#[test]
fn a_tiny_or_a_huge_right_hand_side_scales_the_solution() -> Result<()> {
    let (pattern, values) = symmetric(1, [(0, 0, 4.0)]);
    for (method, _, analyse) in METHODS {
        let mut solver = analyse(&pattern)?;
        solver.factor(&values)?;
        for size in [1e-170, 1e200] {
            let mut x = [size];
            solver.solve(&mut x)?;
            assert!((x[0] * values[0] / size - 1.0).abs() < 1e-9, "{method} at {size}");
        }
    }
    Ok(())
}
