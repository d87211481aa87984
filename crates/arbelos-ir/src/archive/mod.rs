//! Programs as files.
//!
//! A file is a header (`frame`) and then a MessagePack list of *entries*, each a kind's name and that
//! kind's own MessagePack. An entry is an object that others may share, such as a function, a table
//! or a solver's model. It refers to earlier entries by their numbers, and the last is the subject.
//!
//! The `serde` form of everything that goes into an entry is the format, its names included. Files
//! of every released version must go on loading.

mod cache;
mod frame;
mod function;

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

pub use cache::Cache;
pub use frame::{read_file, write_file};
pub use function::Adapter;

use crate::{Error, ErrorKind, Result, fail};

/// Entries may hold each other this deep. Dropping them recurses.
const MAX_DEPTH: u32 = 512;

/// What is stored once, however many hold it. A field of this type takes `#[serde(with = "shared")]`.
pub trait Entry: Any {
    /// Stores this, by a call of [`put`], and returns its number.
    fn save(&self) -> Result<u32>;
}

/// How one kind of entry is loaded.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Its name in a file.
    pub name: &'static str,
    /// From its bytes to the object that its holders get.
    pub load: fn(&[u8]) -> Result<Box<dyn Any>>,
}

#[derive(Default)]
struct Session {
    written: Vec<(&'static str, ByteBuf)>,
    numbers: FxHashMap<(&'static str, (usize, usize)), u32>,
    /// Each with its depth.
    loaded: Vec<(Box<dyn Any>, u32)>,
    /// The greatest depth that the entry being loaded refers to.
    depth: u32,
    /// What `serde` carries as mere text.
    error: Option<Error>,
}

thread_local! {
    // `serde` hands no context down, and shared entries need one.
    static SESSION: RefCell<Session> = RefCell::default();
}

fn in_session<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    SESSION.take();
    let outcome = job();
    SESSION.take();
    outcome
}

/// The error for a file that breaks a rule of the format.
pub fn invalid(rule: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::File, format!("the file does not hold a valid program: {rule}"))
}

/// Fails unless a rule of the format holds.
pub fn ensure(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(rule)) }
}

/// Carries an error through `serde`, as which it has the type that `custom` makes.
pub fn carry<T, E>(outcome: Result<T>, custom: fn(String) -> E) -> Result<T, E> {
    outcome.map_err(|error| {
        let text = error.to_string();
        SESSION.with_borrow_mut(|session| session.error = Some(error));
        custom(text)
    })
}

fn carried(text: impl std::fmt::Display) -> Error {
    SESSION.with_borrow_mut(|session| session.error.take()).unwrap_or_else(|| invalid(text))
}

/// Stores `record()` as an entry, unless `object` has been stored already.
pub fn put<T: ?Sized, R: Serialize>(
    kind: &'static str,
    object: &T,
    record: impl FnOnce() -> Result<R>,
) -> Result<u32> {
    put_as(kind, (std::ptr::from_ref(object).addr(), size_of_val(object)), record)
}

fn put_as<R: Serialize>(
    kind: &'static str,
    identity: (usize, usize),
    record: impl FnOnce() -> Result<R>,
) -> Result<u32> {
    let key = (kind, identity);
    if let Some(known) = SESSION.with_borrow(|session| session.numbers.get(&key).copied()) {
        return Ok(known);
    }
    let bytes = rmp_serde::to_vec_named(&record()?).map_err(carried)?;
    SESSION.with_borrow_mut(|session| {
        let number = session.written.len() as u32;
        session.written.push((kind, bytes.into()));
        session.numbers.insert(key, number);
        Ok(number)
    })
}

/// An earlier entry, which must have been loaded as this type.
pub fn get<T: Any + Clone>(number: u32) -> Result<T> {
    SESSION.with_borrow_mut(|session| {
        let found = session.loaded.get(number as usize);
        let found =
            found.and_then(|(object, depth)| Some((object.downcast_ref::<T>()?.clone(), *depth)));
        let (object, depth) =
            found.ok_or_else(|| invalid("an entry is missing, or of the wrong kind"))?;
        session.depth = session.depth.max(depth);
        Ok(object)
    })
}

/// The record in an entry's bytes.
pub fn record<'b, R: Deserialize<'b>>(bytes: &'b [u8]) -> Result<R> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(32);
    R::deserialize(&mut reader).map_err(carried)
}

/// For a field that is an entry.
pub mod shared {
    use super::*;

    /// As the entry's number.
    pub fn serialize<T: Entry + ?Sized, S: Serializer>(
        entry: &Arc<T>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        carry(entry.save(), serde::ser::Error::custom)?.serialize(out)
    }

    /// From the entry's number.
    pub fn deserialize<'d, T: Any + Clone, D: Deserializer<'d>>(input: D) -> Result<T, D::Error> {
        carry(get(u32::deserialize(input)?), serde::de::Error::custom)
    }
}

/// Makes a type with a `serde` form an entry, and gives it a `KIND`. Its holders get it as `$held`,
/// once it has passed any `$check`, which says whether its parts fit each other.
#[macro_export]
macro_rules! entry {
    ($name:literal, $type:ty as $held:ty $(, $check:expr)?) => {
        impl $crate::archive::Entry for $type {
            fn save(&self) -> $crate::Result<u32> {
                $crate::archive::put($name, self, || Ok(self))
            }
        }

        impl $type {
            pub(crate) const KIND: $crate::archive::Kind = $crate::archive::Kind {
                name: $name,
                load: |bytes| {
                    let object: $type = $crate::archive::record(bytes)?;
                    $(
                        let check: fn(&$type) -> bool = $check;
                        $crate::archive::ensure(check(&object), concat!("the parts of a ", $name, " do not fit"))?;
                    )?
                    let held: std::sync::Arc<$held> = std::sync::Arc::new(object);
                    Ok(Box::new(held))
                },
            };
        }
    };
}

/// The bytes of a file that holds `subject`, which is called `what`.
pub fn encode(what: &'static str, subject: &impl Serialize) -> Result<Vec<u8>> {
    in_session(|| {
        put(what, subject, || Ok(subject))?;
        frame::wrap(&rmp_serde::to_vec(&SESSION.take().written).map_err(invalid)?)
    })
}

/// A file whose checksum has been checked.
pub struct Archive<'b> {
    entries: Vec<(&'b str, &'b Bytes)>,
}

impl<'b> Archive<'b> {
    /// Checks the header and the checksum.
    pub fn open(bytes: &'b [u8]) -> Result<Archive<'b>> {
        Ok(Archive { entries: rmp_serde::from_slice(frame::unwrap(bytes)?).map_err(invalid)? })
    }

    /// What its subject is called.
    pub fn holds(&self) -> &'b str {
        self.entries.last().map_or("nothing", |last| last.0)
    }

    /// The subject, which must be called `what`. Every function has passed the verifier.
    pub fn load<T: DeserializeOwned>(&self, what: &str, kinds: &[&[Kind]]) -> Result<T> {
        let Some(((_, subject), entries)) =
            self.entries.split_last().filter(|_| self.holds() == what)
        else {
            fail!(File, "the file holds a {:.40}, not a {what}", self.holds());
        };
        in_session(|| {
            for (name, bytes) in entries {
                let mut kinds = function::KINDS.iter().chain(kinds.iter().copied().flatten());
                let Some(kind) = kinds.find(|kind| kind.name == *name) else {
                    fail!(
                        File,
                        "the file has a step of the kind '{name:.40}', which this build lacks"
                    );
                };
                let object = (kind.load)(bytes)?;
                let depth = SESSION.with_borrow_mut(|session| {
                    let depth = std::mem::take(&mut session.depth) + 1;
                    session.loaded.push((object, depth));
                    depth
                });
                ensure(depth <= MAX_DEPTH, "it nests too deeply")?;
            }
            record(subject)
        })
    }
}
