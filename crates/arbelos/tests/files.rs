//! Files from Rust, and those that Python saved.

use std::path::PathBuf;

use arbelos::optimize::{Ipopt, Problem};
use arbelos::{Array, ErrorKind, Lowered, Result, Tensor, compile, grad};

fn released(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../tests/files", name].iter().collect()
}

fn scratch(name: &str) -> PathBuf {
    [env!("CARGO_TARGET_TMPDIR"), name].iter().collect()
}

#[test]
fn a_loaded_function_runs_and_is_differentiated() -> Result<()> {
    let (x, path) = (Array::from([1.0, 2.0]), scratch("cubes.arb"));
    compile(|[x]| x.pow(3).sum()).lower(std::array::from_ref(&x))?.save(&path)?;
    let loaded = Lowered::<1, Tensor>::load(&path)?;
    assert_eq!(loaded.call([x.clone()])?.item::<f64>()?, 9.0);
    let slopes = compile(|[x]| grad(|x| loaded.apply([x]))(&x)).call([x])?;
    assert_eq!(slopes.to_vec::<f64>()?, [3.0, 12.0]);
    let unlike = Lowered::<2, Tensor>::load(&path).err().map(|error| error.kind());
    assert_eq!(unlike, Some(ErrorKind::Signature));
    assert_eq!(Problem::<0>::load(&path).err().map(|error| error.kind()), Some(ErrorKind::File));
    Ok(())
}

#[test]
fn a_function_from_python_takes_and_gives_the_leaves_of_its_trees() -> Result<()> {
    for name in ["version-1-function.arb", "version-2-function.arb"] {
        let loaded = Lowered::<2, [Tensor; 10]>::load(released(name))?;
        let results = loaded.call([[0.5, 1.0, 2.0].into(), 1.0.into()])?;
        // The results are in the order of their keys, where the cubes come last but one.
        assert_eq!(results[8].to_vec::<f64>()?, [0.125, 1.0, 8.0]);
    }
    Ok(())
}

#[test]
fn a_problem_goes_from_python_through_rust_to_a_file_again() -> Result<()> {
    Problem::<2>::load(released("version-1-problem.arb"))?.save(scratch("sphere.arb"))?;
    let problem = Problem::<2>::load(scratch("sphere.arb"))?;
    let end =
        problem.request().args([[0.0, 3.0, 4.0].into(), 1.0.into()]).solve(&Ipopt::embedded())?;
    assert!(end.x.iter().zip([0.0, 0.6, 0.8]).all(|(x, expected)| (x - expected).abs() < 1e-7));
    Ok(())
}
