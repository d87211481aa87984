//! The user's names and text, as C identifiers and comments.

use arbelos_ir::{Result, fail};

/// The keywords of C and C++, and what the standard headers or the compilers define in lower case.
const RESERVED: &str = "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch \
    char char8_t char16_t char32_t class co_await co_return co_yield compl complex concept const \
    const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast \
    else enum errno explicit export extern false float for friend goto i386 if imaginary inline int \
    linux long math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator \
    or or_eq private protected public register reinterpret_cast requires restrict return short signed \
    sizeof static static_assert static_cast stderr stdin stdout struct switch template this \
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned \
    using virtual void volatile wchar_t while xor xor_eq \
    BUFSIZ EOF HUGE INFINITY MAXFLOAT NAN NULL";

/// The families of macros in the headers that an export includes.
const MACROS: &str = "FP_ HUGE_VAL INT8_ INT16_ INT32_ INT64_ INTMAX_ INTPTR_ INT_ MATH_ PTRDIFF_ SIG_ATOMIC_ \
    SIZE_MAX UINT WCHAR_ WINT_";
const CONSTANTS: &str = "M_E M_LOG2E M_LOG10E M_LN2 M_LN10 M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI M_SQRT2 M_SQRT1_2";

/// The names that the C and POSIX headers give types, before their `_t`, but for those of numbers.
const TYPES: &str = "blkcnt blksize caddr cc clock clockid cnd constraint_handler cpu_set daddr dev div double \
    errno error femode fenv fexcept float fpos fsblkcnt fsfilcnt fsid gid glob iconv id idtype imaxdiv \
    in_addr in_port ino ino64 key ldiv lldiv locale loff max_align mbstate mcontext mode mqd msglen \
    msgqnum mtx nfds nlink nullptr off off64 pid pthread ptrdiff quad regex register regmatch regoff rlim \
    rsize sa_family sem shmatt sig sig_atomic sigevent siginfo sigset sigval size socklen speed ssize \
    stack suseconds tcflag thrd thrd_start time timer tss tss_dtor u_quad ucontext uid useconds wchar \
    wctrans wctype wint wordexp";
/// The families of such names.
const TYPE_FAMILIES: &str = "posix_spawn pthread_";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|word| word == name)
}

/// Whether `{stem}_t` is an integer or a float of some width, such as `uint_fast8_t` or `float32_t`.
fn is_number_type(stem: &str) -> bool {
    let kind = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    let kinds = "bfloat float int int_fast int_least u_int uint uint_fast uint_least";
    (is_listed(kinds, kind) && is_listed("8 16 24 32 64 128", &stem[kind.len()..]))
        || is_listed("intmax intptr uintmax uintptr", stem)
}

/// Whether a standard header has the type `{stem}_t`.
fn is_standard_type(stem: &str) -> bool {
    let stem = stem.strip_prefix("atomic_").unwrap_or(stem);
    is_number_type(stem)
        || is_listed(TYPES, stem)
        || is_listed(RESERVED, &format!("{stem}_t"))
        || TYPE_FAMILIES.split_whitespace().any(|start| stem.starts_with(start))
}

/// A name in letters, digits and underscores, which starts as an identifier of the user's may.
fn spelt(name: &str) -> String {
    let letter = |c: char| match c {
        _ if c.is_ascii_alphanumeric() => c.into(),
        _ if c.is_ascii() => "_".into(),
        _ => format!("u{:04x}", u32::from(c)),
    };
    let name: String = name.chars().map(letter).collect();
    match name.as_bytes() {
        [b'0'..=b'9', ..] | [] => format!("_{name}"),
        [b'_', b'_' | b'A'..=b'Z', ..] => format!("x{name}"),
        _ => name,
    }
}

pub(super) fn member(name: &str) -> String {
    let name = spelt(name);
    let is_type = name.strip_suffix("_t").is_some_and(is_number_type);
    let is_macro = MACROS.split_whitespace().any(|start| name.starts_with(start))
        || is_listed(CONSTANTS, &name);
    if is_type || is_macro || is_listed(RESERVED, &name) { name + "_" } else { name }
}

/// `JointState` as `joint_state_t`, and after the first of that name as `joint_state_2_t`.
pub(super) fn type_name(name: &str, number: usize) -> String {
    let (letters, mut stem): (Vec<char>, _) = (name.chars().collect(), String::new());
    for (k, &letter) in letters.iter().enumerate() {
        let (before, after) =
            (letters[k.saturating_sub(1)], letters.get(k + 1).copied().unwrap_or('_'));
        let starts_word = before.is_ascii_lowercase()
            || before.is_ascii_digit()
            || (before.is_ascii_uppercase() && after.is_ascii_lowercase());
        stem.extend((k > 0 && letter.is_ascii_uppercase() && starts_word).then_some('_'));
        stem.push(letter.to_ascii_lowercase());
    }
    let stem = spelt(&stem);
    match number {
        1 if is_standard_type(&stem) => {
            format!("{stem}_t_")
        }
        1 => format!("{stem}_t"),
        _ => format!("{stem}_{number}_t"),
    }
}

/// The function's name, which must serve as it is.
pub(super) fn function(name: &str) -> Result<&str> {
    if spelt(name) != name || is_listed("math stdbool stdint features", name) {
        fail!(
            Codegen,
            "{name:?} cannot be the name of C files and functions. Name the function in ASCII letters, digits and underscores, and not as a standard header."
        );
    }
    Ok(name)
}

/// A comment on one line, whatever the text holds.
pub(super) fn comment(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        let is_hidden = c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if matches!(
            (safe.chars().next_back(), c),
            (Some('*'), '/') | (Some('/'), '*') | (Some('?'), '?')
        ) {
            safe.push(' ');
        }
        safe.push(if is_hidden { ' ' } else { c });
    }
    format!("/* {safe} */")
}
