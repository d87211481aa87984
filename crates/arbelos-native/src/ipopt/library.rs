//! Driving the real Ipopt, loaded at run time, through its C interface.
//!
//! Its `Bool` is an `int` up to 3.13 and a `bool` since. So we return an `i32` and read a `u8`.

use std::cell::Cell;
use std::ffi::{CString, OsString, c_char, c_void};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arbelos_ir::sync::lock;
use arbelos_ir::{Error, ErrorKind, Result, fail};
use arbelos_solve::nlp::{Attempt, Evaluator, Quantity, Solution, Status};

use super::link::{self, Link};
use super::{OptionValue, Options, multipliers};

const SYSTEM_NAMES: [&str; 5] =
    ["libipopt.so.3", "libipopt.so.1", "libipopt.so", "libipopt.dylib", "ipopt.dll"];

type Handle = *mut c_void;
type In = *const f64;
type Out = *mut f64;
type Vector = unsafe extern "C" fn(i32, In, u8, Out, Handle) -> i32;
type Constraints = unsafe extern "C" fn(i32, In, u8, i32, Out, Handle) -> i32;
type Jacobian = unsafe extern "C" fn(i32, In, u8, i32, i32, *mut i32, *mut i32, Out, Handle) -> i32;
type Hessian = unsafe extern "C" fn(
    i32,
    In,
    u8,
    f64,
    i32,
    In,
    u8,
    i32,
    *mut i32,
    *mut i32,
    Out,
    Handle,
) -> i32;
type Progress =
    unsafe extern "C" fn(i32, i32, f64, f64, f64, f64, f64, f64, f64, f64, i32, Handle) -> i32;
type Create = unsafe extern "C" fn(
    i32,
    In,
    In,
    i32,
    In,
    In,
    i32,
    i32,
    i32,
    Vector,
    Constraints,
    Vector,
    Jacobian,
    Hessian,
) -> Handle;

/// A library that stays loaded.
pub(super) struct Library {
    create: Create,
    free: unsafe extern "C" fn(Handle),
    set_text: unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> u8,
    set_number: unsafe extern "C" fn(Handle, *const c_char, f64) -> u8,
    set_integer: unsafe extern "C" fn(Handle, *const c_char, i32) -> u8,
    set_progress: unsafe extern "C" fn(Handle, Progress) -> u8,
    solve: unsafe extern "C" fn(Handle, Out, Out, Out, Out, Out, Out, Handle) -> i32,
    /// Whether it is known to keep threads out of MUMPS by itself.
    is_thread_safe: bool,
}

thread_local! {
    /// Whether this thread serves a solve that has the turn. A solve inside that one shares it.
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Whether a library that is not thread-safe is running.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// The right to run such a library. It goes with a solve that is left behind.
struct Turn;

impl Turn {
    /// Waits for it, unless the wait is interrupted.
    fn take(evaluator: &mut Evaluator) -> Option<Turn> {
        while IS_RUNNING.swap(true, Ordering::Acquire) {
            evaluator.poll().then(|| std::thread::sleep(Duration::from_micros(200)))?;
        }
        Some(Turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        IS_RUNNING.store(false, Ordering::Release);
    }
}

/// Restores [`HAS_TURN`].
struct Outer(bool);

impl Drop for Outer {
    fn drop(&mut self) {
        HAS_TURN.set(self.0);
    }
}

impl Library {
    fn open(name: &OsString) -> Result<Library, libloading::Error> {
        // SAFETY: the user vouches for the library, whose functions have these types in every
        // version. It is never unloaded.
        unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(name)?);
            Ok(Library {
                create: *library.get("CreateIpoptProblem")?,
                free: *library.get("FreeIpoptProblem")?,
                set_text: *library.get("AddIpoptStrOption")?,
                set_number: *library.get("AddIpoptNumOption")?,
                set_integer: *library.get("AddIpoptIntOption")?,
                set_progress: *library.get("SetIntermediateCallback")?,
                solve: *library.get("IpoptSolve")?,
                is_thread_safe: library.get::<Handle>("GetIpoptVersion").is_ok(),
            })
        }
    }

    pub fn find() -> Result<&'static Library> {
        static LOADED: Mutex<Vec<(Option<OsString>, &Library)>> = Mutex::new(Vec::new());
        let (path, mut loaded) =
            (std::env::var_os("ARBELOS_IPOPT").filter(|path| !path.is_empty()), lock(&LOADED));
        if let Some((_, library)) = loaded.iter().find(|(known, _)| *known == path) {
            return Ok(library);
        }
        let found = match &path {
            Some(path) => Library::open(path).map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                format!("ARBELOS_IPOPT is {path:?}, which does not load as libipopt: {cause}")
            }),
            None => (SYSTEM_NAMES.iter().find_map(|name| Library::open(&name.into()).ok())).ok_or(
                "libipopt was not found. Install it, or set ARBELOS_IPOPT to its path.".into(),
            ),
        };
        let library =
            Box::leak(Box::new(found.map_err(|message| Error::new(ErrorKind::Solver, message))?));
        loaded.push((path, library));
        Ok(library)
    }

    pub fn solve(
        &'static self,
        evaluator: &mut Evaluator,
        attempt: &Attempt,
        options: Options,
    ) -> Result<Solution> {
        let shares_turn = !self.is_thread_safe && HAS_TURN.get();
        let turn = (!self.is_thread_safe && !shares_turn).then(|| Turn::take(evaluator));
        if matches!(turn, Some(None)) {
            return Ok(link::stopped(attempt));
        }
        let _outer = Outer(HAS_TURN.replace(HAS_TURN.get() || turn.is_some()));
        link::run(evaluator, attempt, !shares_turn, move |link, attempt| {
            let _turn = turn;
            self.run(link, attempt, &options)
        })
    }

    fn run(&self, mut link: Link, attempt: &Attempt, options: &Options) -> Result<Solution> {
        let (mut x, [mut lam_g, mut lower, mut upper]) =
            (attempt.start.clone(), multipliers(attempt));
        let Some([.., entries, curvatures]) = link.sizes() else {
            return Ok(link::stopped(attempt));
        };
        let (Ok(n), Ok(m)) = (i32::try_from(x.len()), i32::try_from(lam_g.len())) else {
            fail!(Limit, "Ipopt takes at most {} variables and constraints", i32::MAX);
        };
        // The interface refuses constraints without a Jacobian, so those get one zero.
        let (entries, curvatures) = ((entries as i32).max(m.min(1)), curvatures as i32);
        let [a, b, c, d] = attempt.bounds.each_ref().map(Vec::as_ptr);
        let [c, d] = [c, d].map(|bound| if m == 0 { std::ptr::null() } else { bound });
        let text = |text: &str| CString::new(text).expect("options are checked for NUL");
        // SAFETY: each array has the length that the library is told, and the callbacks get the
        // link, which nothing else touches until the solve returns.
        let status = unsafe {
            let problem = (self.create)(
                n,
                a,
                b,
                m,
                c,
                d,
                entries,
                curvatures,
                0,
                objective,
                constraints,
                gradient,
                jacobian,
                hessian,
            );
            if problem.is_null() {
                fail!(Solver, "libipopt refused the problem");
            }
            let is_refused = |(name, value): &&(String, OptionValue)| {
                let name = text(name);
                let name = name.as_ptr();
                0 == match value {
                    OptionValue::Text(own) => (self.set_text)(problem, name, text(own).as_ptr()),
                    OptionValue::Number(own) => (self.set_number)(problem, name, *own),
                    OptionValue::Integer(own) => (self.set_integer)(problem, name, *own),
                }
            };
            (self.set_progress)(problem, progress);
            let status = options.iter().find(is_refused).map_or(Ok(()), Err).map(|()| {
                let [x, lam_g, lower, upper] =
                    [&mut x, &mut lam_g, &mut lower, &mut upper].map(|all| all.as_mut_ptr());
                let (unused, user) = (std::ptr::null_mut(), (&raw mut link).cast());
                (self.solve)(problem, x, unused, unused, lam_g, lower, upper, user)
            });
            (self.free)(problem);
            status
        };
        let status =
            status.or_else(|(name, _)| fail!(Value, "this libipopt refuses the option {name}"))?;
        upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper -= lower);
        let iterations = link.with(|evaluator| evaluator.iterations).unwrap_or(0);
        Ok(Solution::new([x, lam_g, upper], Status::from_code(status), iterations))
    }
}

/// # Safety
/// `user` is the link of the running solve, and each pointer is valid for its length.
unsafe fn evaluate<const N: usize>(
    user: Handle,
    quantity: Quantity,
    variables: [(In, i32); N],
    (values, len): (Out, i32),
) -> i32 {
    // SAFETY: the caller vouches for all of it. An empty array may be null.
    unsafe {
        let variables = variables
            .map(|(data, len)| if len == 0 { &[] } else { from_raw_parts(data, len as usize) });
        let values = if len == 0 { &mut [] } else { from_raw_parts_mut(values, len as usize) };
        (*user.cast::<Link>()).evaluate(quantity, &variables, values).into()
    }
}

/// # Safety
/// `user` is the link of the running solve, and both pointers are valid for `len` indices.
unsafe fn structure(user: Handle, matrix: Quantity, indices: [*mut i32; 2], len: i32) -> i32 {
    // SAFETY: the caller vouches for all of it. An empty array may be null.
    unsafe {
        let [rows, columns] = indices
            .map(|all| if len == 0 { &mut [] } else { from_raw_parts_mut(all, len as usize) });
        rows.first_mut().into_iter().chain(columns.first_mut()).for_each(|first| *first = 0);
        (*user.cast::<Link>()).structure(matrix, rows, columns).into()
    }
}

unsafe extern "C" fn objective(n: i32, x: In, _: u8, value: Out, user: Handle) -> i32 {
    // SAFETY: Ipopt passes its arrays with their lengths, and our own `user`.
    unsafe { evaluate(user, Quantity::Objective, [(x, n)], (value, 1)) }
}

unsafe extern "C" fn gradient(n: i32, x: In, _: u8, values: Out, user: Handle) -> i32 {
    // SAFETY: as in `objective`.
    unsafe { evaluate(user, Quantity::Gradient, [(x, n)], (values, n)) }
}

unsafe extern "C" fn constraints(n: i32, x: In, _: u8, m: i32, values: Out, user: Handle) -> i32 {
    // SAFETY: as in `objective`.
    unsafe { evaluate(user, Quantity::Constraints, [(x, n)], (values, m)) }
}

unsafe extern "C" fn jacobian(
    n: i32,
    x: In,
    _: u8,
    _: i32,
    len: i32,
    rows: *mut i32,
    columns: *mut i32,
    values: Out,
    user: Handle,
) -> i32 {
    // SAFETY: as in `objective`. It asks either for the structure or for the values.
    unsafe {
        if values.is_null() {
            return structure(user, Quantity::Jacobian, [rows, columns], len);
        }
        values.write_bytes(0, len.min(1) as usize);
        evaluate(user, Quantity::Jacobian, [(x, n)], (values, len))
    }
}

unsafe extern "C" fn hessian(
    n: i32,
    x: In,
    _: u8,
    factor: f64,
    m: i32,
    lambda: In,
    _: u8,
    len: i32,
    rows: *mut i32,
    columns: *mut i32,
    values: Out,
    user: Handle,
) -> i32 {
    // SAFETY: as in `jacobian`.
    unsafe {
        if values.is_null() {
            return structure(user, Quantity::Hessian, [rows, columns], len);
        }
        let variables = [(x, n), (&raw const factor, 1), (lambda, m)];
        evaluate(user, Quantity::Hessian, variables, (values, len))
    }
}

unsafe extern "C" fn progress(
    mode: i32,
    iteration: i32,
    _: f64,
    _: f64,
    dual: f64,
    barrier: f64,
    _: f64,
    shift: f64,
    _: f64,
    _: f64,
    _: i32,
    user: Handle,
) -> i32 {
    // SAFETY: as in `objective`.
    let link = unsafe { &mut *user.cast::<Link>() };
    let measures = [dual, barrier, shift];
    link.holds(|evaluator| evaluator.iterate(iteration as usize, mode != 0, measures)).into()
}
