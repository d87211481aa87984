//! Traced functions in files.

use arbelos_ir::archive::{Archive, Kind, encode, ensure};
use arbelos_ir::{Buffer, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::signature::load_step;
use crate::{Spec, Traced, external, linalg, rules, sort};

const KINDS: [Kind; 7] = [
    external::Custom::KIND,
    Kind { load: |bytes| load_step(external::CallOut::KIND, bytes), ..external::CallOut::KIND },
    Kind { load: |bytes| load_step(rules::CUSTOM_RULE, bytes), ..rules::CUSTOM_RULE },
    linalg::general::MatrixRule::KIND,
    linalg::ROUTINE,
    linalg::SpectralRule::KIND,
    sort::SortStep::KIND,
];

/// What a file can hold.
pub trait Subject: Serialize + DeserializeOwned {
    /// What files and messages call it.
    const NAME: &str;
}

impl Subject for Traced {
    const NAME: &str = "function";
}

/// A subject, with what a front end keeps beside it.
#[derive(Serialize, Deserialize)]
pub struct Saved<T> {
    /// The function or the problem.
    pub subject: T,
    /// How Python calls it, as JSON. It is empty in a file from Rust.
    pub interface: String,
    /// The arrays that belong to that.
    pub arrays: Vec<(Spec, Buffer<'static>)>,
}

impl<T: Subject> Saved<T> {
    /// The bytes of a file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        encode(T::NAME, self)
    }

    /// `solvers` are the further kinds of entry that this build has.
    pub fn load(archive: &Archive, solvers: &[&[Kind]]) -> Result<Saved<T>> {
        let saved: Saved<T> = archive.load(T::NAME, &[&[&KINDS[..]], solvers].concat())?;
        let fits = |(spec, array): &(Spec, Buffer)| {
            (spec.dtype.element(), spec.size()) == (array.element(), array.len())
        };
        ensure(saved.arrays.iter().all(fits), "an array does not fit its shape")?;
        Ok(saved)
    }
}
