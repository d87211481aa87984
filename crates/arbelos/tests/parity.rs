//! Rust has what Python has. Each name in the core of Python's reference is a Rust item here, or
//! Python's alone.

use std::collections::BTreeSet;

use arbelos::{ErrorKind, Lowered, Tensor, control, mesh, optimize, simulate};

/// Lists Python's names, and fails to compile unless their Rust items exist.
macro_rules! counterparts {
    (items { $($($name:ident)|+ => $($item:ident)::+,)* } methods { $($($other:ident)|+ => $method:expr,)* }) => {
        #[expect(unused_imports, reason = "the import is the check")]
        fn in_rust() -> Vec<&'static str> {
            $(use $($item)::+ as _;)*
            $(let _ = $method;)*
            vec![$($(stringify!($name),)+)* $($(stringify!($other),)+)*]
        }
    };
}

counterparts! {
    items {
        array => arbelos::Array,
        callback => arbelos::callback,
        compile => arbelos::compile,
        cond => arbelos::cond,
        custom_jvp => arbelos::custom_jvp,
        Function => arbelos::Compiled,
        grad => arbelos::grad,
        hess => arbelos::hess,
        interpolant => arbelos::Interpolant,
        jac => arbelos::jac,
        jvp => arbelos::jvp,
        Lowered => arbelos::Lowered,
        scan => arbelos::scan,
        switch => arbelos::switch,
        TracedArray => arbelos::Tensor,
        value_and_grad => arbelos::value_and_grad,
        vjp => arbelos::vjp,
        vmap => arbelos::vmap,
        while_loop => arbelos::while_loop,
        Constraint => optimize::ProblemBuilder,
        implicit | root => optimize::root,
        least_squares => optimize::least_squares,
        minimize => optimize::minimize,
        nlp_solver | Problem => optimize::Problem,
        qpsol => optimize::Quadratic,
        Solution => optimize::Solution,
        Status => optimize::Status,
        ControlProblem => control::ControlProblem,
        ControlSolution => control::ControlSolution,
        ControlState => control::ControlState,
        Free => control::Start,
        Soft => control::Bounds,
        discretize => simulate::discretize,
        Event => simulate::Crossing,
        integrator | odeint => simulate::Ode,
        Connection => mesh::Connection,
        Factorization => mesh::Factorization,
        Minimizer => mesh::Minimizer,
        Primitive => mesh::Primitive,
        rotation => mesh::rotation,
        Scene => mesh::Scene,
        Statistics => mesh::Statistics,
        Term => mesh::Term,
        Error => arbelos::Error,
        CodegenError => ErrorKind::Codegen,
        DeviceError => ErrorKind::Device,
        FileError => ErrorKind::File,
        LimitError => ErrorKind::Limit,
        ShapeDtypeError => ErrorKind::Signature,
        SolverError => ErrorKind::Solver,
        TraceError => ErrorKind::Trace,
    }
    methods {
        codegen => Lowered::<1, Tensor>::codegen,
        eye => Tensor::eye,
        load => |path: &str| Lowered::<1, Tensor>::load(path),
        ones => Tensor::full,
        ones_like | zeros_like => Tensor::full_like,
        save => |f: &Lowered<1, Tensor>, path: &str| f.save(path),
        stop_gradient => Tensor::stop_gradient,
        zeros => Tensor::zeros,
    }
}

/// The sections that Rust mirrors. The others serve Python's containers and libraries, or are the
/// toolbox, which is written in Python.
const SHARED_SECTIONS: &[&str] = &["ab", "ab.error", "ab.mesh", "ab.optimize", "ab.simulate"];

const PYTHONS_ALONE: &[&str] = &[
    // They serve Python's arrays, its cache of traces, its executors and its prompt.
    "DeviceArray",
    "frozen",
    "RetraceWarning",
    "sweep",
    "SweepError",
    "sym",
    "sym_like",
    // They serve programs that were written for Archimedes.
    "lm_solve",
    "LMResult",
    "LMStatus",
    "set_theme",
    // They report lines of Python source.
    "locate_nan",
    "NonFiniteError",
    "profile",
    // It names variables by their paths in Python's trees.
    "export_fmu",
];

#[test]
fn each_name_of_the_python_reference_is_in_rust_or_is_pythons_alone() {
    let heading = |text: &'static str| text.split(['`', '(']).next().unwrap();
    let sections = include_str!("../../../docs/api.md").split("\n## `").skip(1);
    let documented: BTreeSet<&str> = sections
        .filter(|section| SHARED_SECTIONS.contains(&heading(section)))
        .flat_map(|section| section.split("\n### `").skip(1).map(heading))
        .collect();
    let listed: BTreeSet<&str> =
        in_rust().into_iter().chain(PYTHONS_ALONE.iter().copied()).collect();
    assert_eq!(Vec::from_iter(documented.symmetric_difference(&listed)), [&""; 0]);
}
