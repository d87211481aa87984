//! Driving the real Ipopt, loaded at run time, through its C interface.
//!
//! Its `Bool` is an `int` up to 3.13 and a `bool` since. So we return an `i32` and read a `u8`.

use std::cell::Cell;
use std::ffi::{CString, OsString, c_char, c_void};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use arbelos_ir::sync::lock;
use arbelos_ir::{Error, ErrorKind, Result, fail};
use arbelos_solve::nlp::{Attempt, Evaluator, Quantity, Solution, Status};

use super::{OptionValue, Options, multipliers, write_structure};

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
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// The right to run a library that is not thread-safe. A solve inside another shares that one's.
struct Turn(Option<MutexGuard<'static, ()>>);

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(HAS_TURN.get() && self.0.is_none());
    }
}

impl Library {
    fn open(name: &OsString) -> std::result::Result<Library, libloading::Error> {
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

    /// Waits until the library may run, unless the wait is interrupted.
    fn turn(&self, evaluator: &mut Evaluator) -> Option<Turn> {
        static RUNNING: Mutex<()> = Mutex::new(());
        while !(self.is_thread_safe || HAS_TURN.get()) {
            let guard = match RUNNING.try_lock() {
                Ok(guard) => guard,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    evaluator.poll().then(|| std::thread::sleep(Duration::from_micros(200)))?;
                    continue;
                }
            };
            HAS_TURN.set(true);
            return Some(Turn(Some(guard)));
        }
        Some(Turn(None))
    }

    pub fn solve(
        &self,
        evaluator: &mut Evaluator,
        attempt: &Attempt,
        options: &Options,
    ) -> Result<Solution> {
        let (mut x, [mut lam_g, mut lower, mut upper]) =
            (attempt.start.clone(), multipliers(attempt));
        let Some(_turn) = self.turn(evaluator) else {
            return Ok(Solution::new([x, lam_g, lower], Status::STOPPED, 0));
        };
        let (Ok(n), Ok(m)) = (i32::try_from(x.len()), i32::try_from(lam_g.len())) else {
            fail!(Limit, "Ipopt takes at most {} variables and constraints", i32::MAX);
        };
        // The interface refuses constraints without a Jacobian, so those get one zero.
        let entries = (evaluator.jacobian.columns().len() as i32).max(m.min(1));
        let curvatures = evaluator.hessian.map_or(0, |pattern| pattern.columns().len() as i32);
        let [a, b, c, d] = attempt.bounds.each_ref().map(Vec::as_ptr);
        let [c, d] = [c, d].map(|bound| if m == 0 { std::ptr::null() } else { bound });
        let text = |text: &str| CString::new(text).expect("options are checked for NUL");
        // SAFETY: each array has the length that the library is told, and the callbacks get the
        // evaluator, which nothing else touches until the solve returns.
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
                0 == match value {
                    OptionValue::Text(value) => {
                        (self.set_text)(problem, text(name).as_ptr(), text(value).as_ptr())
                    }
                    OptionValue::Number(value) => {
                        (self.set_number)(problem, text(name).as_ptr(), *value)
                    }
                    OptionValue::Integer(value) => {
                        (self.set_integer)(problem, text(name).as_ptr(), *value)
                    }
                }
            };
            (self.set_progress)(problem, progress);
            let status = options.iter().find(is_refused).map_or(Ok(()), Err).map(|()| {
                let [x, lam_g, lower, upper] =
                    [&mut x, &mut lam_g, &mut lower, &mut upper].map(|all| all.as_mut_ptr());
                let unused = std::ptr::null_mut();
                (self.solve)(
                    problem,
                    x,
                    unused,
                    unused,
                    lam_g,
                    lower,
                    upper,
                    (&raw mut *evaluator).cast(),
                )
            });
            (self.free)(problem);
            status
        };
        let status =
            status.or_else(|(name, _)| fail!(Value, "this libipopt refuses the option {name}"))?;
        upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper -= lower);
        Ok(Solution::new([x, lam_g, upper], Status::from_code(status), evaluator.iterations))
    }
}

/// # Safety
/// `user` is the evaluator of the running solve, and each pointer is valid for its length.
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
        (*user.cast::<Evaluator>()).evaluate(quantity, &variables, values).into()
    }
}

/// # Safety
/// Both pointers are valid for `len` indices.
unsafe fn structure(
    pattern: Option<&arbelos_array::Pattern>,
    rows: *mut i32,
    columns: *mut i32,
    len: i32,
) -> i32 {
    if let (Some(pattern), 1..) = (pattern, len) {
        // SAFETY: the caller vouches for them.
        let [rows, columns] =
            [rows, columns].map(|all| unsafe { from_raw_parts_mut(all, len as usize) });
        (rows[0], columns[0]) = (0, 0);
        write_structure(pattern, rows, columns);
    }
    pattern.is_some().into()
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
            return structure(Some((*user.cast::<Evaluator>()).jacobian), rows, columns, len);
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
            return structure((*user.cast::<Evaluator>()).hessian, rows, columns, len);
        }
        evaluate(
            user,
            Quantity::Hessian,
            [(x, n), (&raw const factor, 1), (lambda, m)],
            (values, len),
        )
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
    _: f64,
    _: f64,
    _: f64,
    _: i32,
    user: Handle,
) -> i32 {
    // SAFETY: as in `objective`.
    let evaluator = unsafe { &mut *user.cast::<Evaluator>() };
    evaluator.iterate(iteration as usize, mode != 0, [dual, barrier]).into()
}
