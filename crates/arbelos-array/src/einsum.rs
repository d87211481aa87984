//! Contractions in Einstein's notation, two operands at a time.

use arbelos_ir::{Result, fail};

use crate::tensor::Tensor;
use crate::{Dtype, TracedArray, strict_sum_of_products};

/// A letter's code, or for an axis under `...` its place from the end of those, which is negative.
type Label = i32;

/// An operand, with a label for each axis.
struct Term {
    array: TracedArray,
    labels: Vec<Label>,
}

fn labels(subscripts: &str, ndim: usize) -> Result<Vec<Label>> {
    let (before, after) = subscripts.split_once("...").unwrap_or((subscripts, ""));
    let spare = ndim as i32 - (before.len() + after.len()) as i32;
    let are_letters = [before, after].concat().bytes().all(|letter| letter.is_ascii_alphabetic());
    if !are_letters || spare < 0 || (spare > 0 && before == subscripts) {
        fail!(Value, "the einsum subscripts '{subscripts}' do not fit an operand of {ndim} axes");
    }
    let [before, after] = [before, after].map(|letters| letters.bytes().map(Label::from));
    Ok(before.chain(-spare..0).chain(after).collect())
}

/// The labels of some terms, each once, in the order in which they first appear.
fn distinct(terms: &[Term]) -> Vec<Label> {
    let all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    (0..all.len()).filter(|&k| !all[..k].contains(&all[k])).map(|k| all[k]).collect()
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn len(&self, label: Label) -> Option<usize> {
        self.axis(label).map(|axis| self.array.shape()[axis])
    }

    /// With each pair of axes that share a label replaced by their diagonal.
    fn without_repeats(mut self) -> Result<Term> {
        let repeat = |k: usize| Some((self.axis(self.labels[k]).filter(|&first| first < k)?, k));
        let Some((first, second)) = (0..self.labels.len()).find_map(repeat) else {
            return Ok(self);
        };
        let label = self.labels.remove(second);
        if self.array.shape()[first] != self.array.shape()[second] {
            fail!(Value, "the axes with the einsum subscript '{}' differ", label as u8 as char);
        }
        self.labels[first..].rotate_left(1);
        self.array = self.array.diagonal(0, first as isize, second as isize)?;
        self.without_repeats()
    }

    /// A view with one axis for each of `labels`, of length one where this term has none.
    fn aligned(&self, labels: &[Label]) -> Result<TracedArray> {
        let axes: Vec<usize> = labels.iter().filter_map(|&label| self.axis(label)).collect();
        let shape: Vec<usize> = labels.iter().map(|&label| self.len(label).unwrap_or(1)).collect();
        self.array.with_axes(&axes).with_shape(&shape)
    }
}

/// Multiplies one or two terms, and sums over all labels but those `kept`.
fn contract(terms: &[Term], kept: Vec<Label>) -> Result<Term> {
    let mut all = kept.clone();
    all.extend(distinct(terms).into_iter().filter(|label| !kept.contains(label)));
    let factors = terms.iter().map(|term| term.aligned(&all)).collect::<Result<Vec<_>>>()?;
    let array = match (&factors[..], all.len() - kept.len()) {
        ([only], 0) => only.clone(),
        (_, summed) => strict_sum_of_products(&factors, summed)?,
    };
    Ok(Term { array, labels: kept })
}

/// The labels of the result. Without subscripts for it, it has the letters that appear once.
fn result_labels(terms: &[Term], subscripts: Option<&str>) -> Result<Vec<Label>> {
    let mut known = distinct(terms);
    known.sort_unstable();
    let Some(subscripts) = subscripts else {
        let all = terms.iter().flat_map(|term| &term.labels);
        known
            .retain(|label| *label < 0 || all.clone().filter(|&other| other == label).count() == 1);
        return Ok(known);
    };
    let spread = known.partition_point(|&label| label < 0);
    let kept = labels(subscripts, subscripts.replace("...", "").len() + spread)?;
    if (0..kept.len()).any(|k| kept[..k].contains(&kept[k]) || !known.contains(&kept[k])) {
        fail!(
            Value,
            "each subscript of the einsum output '{subscripts}' must be a different input's"
        );
    }
    Ok(kept)
}

fn einsum(subscripts: &str, operands: &[TracedArray]) -> Result<TracedArray> {
    let compact = subscripts.replace(' ', "");
    let (inputs, output) = compact.split_once("->").map_or((&*compact, None), |x| (x.0, Some(x.1)));
    let count = operands.len();
    if inputs.split(',').count() != count {
        fail!(Value, "the einsum subscripts '{subscripts}' do not fit {count} operands");
    }
    let dtype = Dtype::common(operands.iter().map(|x| (x.dtype, false)));
    let term = |(x, own): (&TracedArray, &str)| {
        Ok(Term { array: x.astype(dtype)?, labels: labels(own, x.ndim())? })
    };
    let terms = operands.iter().zip(inputs.split(',')).map(term).collect::<Result<Vec<_>>>()?;
    let kept = result_labels(&terms, output)?;
    let mut terms = terms.into_iter().map(Term::without_repeats).collect::<Result<Vec<_>>>()?;
    while terms.len() > 2 {
        // The pair with the fewest products goes first.
        let products = |&(i, j): &(usize, usize)| {
            let len = |&label: &Label| terms[i].len(label).max(terms[j].len(label));
            distinct(&terms).iter().filter_map(len).fold(1, usize::saturating_mul)
        };
        let pairs = (0..terms.len()).flat_map(|i| (i + 1..terms.len()).map(move |j| (i, j)));
        let (i, j) = pairs.min_by_key(products).expect("there are pairs");
        let (second, first) = (terms.remove(j), terms.remove(i));
        let (pair, needed) = ([first, second], [distinct(&terms), kept.clone()].concat());
        let labels = distinct(&pair).into_iter().filter(|label| needed.contains(label));
        terms.insert(i, contract(&pair, labels.collect())?);
    }
    Ok(contract(&terms, kept)?.array)
}

impl Tensor {
    /// NumPy's `einsum`, such as `Tensor::einsum("ij,jk->ik", &[a, b])` for a product of matrices.
    #[track_caller]
    pub fn einsum(subscripts: &str, operands: &[Tensor]) -> Tensor {
        Tensor::derive_all(operands, |operands| einsum(subscripts, operands))
    }
}
