//! The user's lines, as the numbers that the IR's nodes carry.

use arbelos_ir::{Place, Site};
use pyo3::prelude::*;

type Raises = Option<(String, String)>;

#[pyfunction]
#[pyo3(signature = (file, line, raises=None, variant=0))]
pub(crate) fn site_of(file: String, line: u32, raises: Raises, variant: u64) -> u32 {
    Site::of(Place { file, line, raises, variant }).0
}

/// A site's file, line and exception, and whether it is that of a derivative.
#[pyfunction]
pub(crate) fn place_of(site: u32) -> Option<(String, u32, Raises, bool)> {
    let place = Site(site).place()?;
    Some((place.file.clone(), place.line, place.raises.clone(), Site(site).is_derivative()))
}

crate::functions! {
    current_site() -> u32 = Site::current().0;
    /// Gives this site to the nodes that follow, and returns the one before.
    enter_site(site: u32) -> u32 = Site(site).enter().0;
}
