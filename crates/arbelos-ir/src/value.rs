//! Values at run time.

use std::sync::Arc;

use crate::{Element, Error, ErrorKind, Result};

#[derive(Clone, Debug)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Shared(Arc<Vec<u64>>),
}

/// A flat array. Clones share their memory until one is written.
#[derive(Clone, Debug)]
pub struct Buffer<'a> {
    element: Element,
    len: usize,
    /// The shared words before the first element.
    skipped: u8,
    bytes: Bytes<'a>,
}

impl<'a> Buffer<'a> {
    /// An array over the caller's memory, which is never written.
    pub fn borrowed(element: Element, bytes: &'a [u8]) -> Self {
        let len = bytes.len() / element.size();
        Buffer { element, len, skipped: 0, bytes: Bytes::Borrowed(bytes) }
    }

    /// An array of the `len` elements packed at the start of `words`.
    pub fn from_words(element: Element, len: usize, words: Vec<u64>) -> Self {
        Self::from_words_after(element, len, words, 0)
    }

    /// The same, after some words that are `skipped` to align the elements.
    pub fn from_words_after(element: Element, len: usize, words: Vec<u64>, skipped: u8) -> Self {
        let end = usize::from(skipped) + Self::word_count(element, len);
        assert!(end <= words.len(), "the words must hold every element");
        Buffer { element, len, skipped, bytes: Bytes::Shared(Arc::new(words)) }
    }

    /// The words that `len` elements take.
    pub fn word_count(element: Element, len: usize) -> usize {
        len.div_ceil(8 / element.size())
    }

    /// The error for an array that could not be allocated.
    pub fn out_of_memory(element: Element, len: usize) -> Error {
        let advice = "Use a smaller batch, or sparse=True for a derivative.";
        let message = format!("no memory for an array of {len} {element} values.\n{advice}");
        Error::new(ErrorKind::Limit, message)
    }

    /// An array of equal elements.
    pub fn filled(element: Element, len: usize, bits: u64) -> Result<Self> {
        let mut words: Vec<u64> = bytemuck::try_zeroed_vec(Self::word_count(element, len))
            .map_err(|()| Self::out_of_memory(element, len))?;
        if bits != 0 {
            words.fill(bits * (u64::MAX / (u64::MAX >> (64 - 8 * element.size()))));
        }
        Ok(Self::from_words(element, len, words))
    }

    /// An array of the given scalars.
    pub fn collect(element: Element, scalars: impl ExactSizeIterator<Item = u64>) -> Self {
        let len = scalars.len();
        let mut words = vec![0; Self::word_count(element, len)];
        let bytes = bytemuck::cast_slice_mut(&mut words);
        scalars.enumerate().for_each(|(index, bits)| store(bytes, element, index, bits));
        Self::from_words(element, len, words)
    }

    /// The same bits as elements of another type of their size.
    pub fn reinterpreted(self, element: Element) -> Self {
        assert_eq!(element.size(), self.element.size());
        Buffer { element, ..self }
    }

    /// The type of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements' memory.
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Shared(words) => &bytemuck::cast_slice(&words[self.skipped.into()..])
                [..self.len * self.element.size()],
        }
    }

    /// The elements' memory for writing, copied first if anything else can see it.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if !matches!(&self.bytes, Bytes::Shared(words) if Arc::strong_count(words) == 1) {
            *self = self.copy()?;
        }
        let Bytes::Shared(words) = &mut self.bytes else { unreachable!("a copy is owned") };
        Ok(&mut bytemuck::cast_slice_mut(&mut Arc::make_mut(words)[self.skipped.into()..])
            [..self.len * self.element.size()])
    }

    fn copy(&self) -> Result<Buffer<'static>> {
        let mut copy = Buffer::filled(self.element, self.len, 0)?;
        copy.bytes_mut()?.copy_from_slice(self.bytes());
        Ok(copy)
    }

    /// This array, copied if it borrows its memory.
    pub fn into_owned(self) -> Result<Buffer<'static>> {
        let Buffer { element, len, skipped, bytes: Bytes::Shared(words) } = self else {
            return self.copy();
        };
        Ok(Buffer { element, len, skipped, bytes: Bytes::Shared(words) })
    }

    /// The bits of one element, or `None` out of range.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        let size = self.element.size();
        let bytes = (index < self.len).then(|| &self.bytes()[index * size..][..size])?;
        Some(match size {
            8 => bytemuck::pod_read_unaligned(bytes),
            4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
            _ => (bytes[0] != 0).into(),
        })
    }

    /// The bits of each element.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.len).map(|index| self.get(index).expect("the index is below the length"))
    }

    pub(crate) fn set(&mut self, index: usize, bits: u64) -> Result<()> {
        let element = self.element;
        store(self.bytes_mut()?, element, index, bits);
        Ok(())
    }
}

fn store(bytes: &mut [u8], element: Element, index: usize, bits: u64) {
    let size = element.size();
    let slot = &mut bytes[index * size..][..size];
    match size {
        8 => slot.copy_from_slice(&bits.to_ne_bytes()),
        4 => slot.copy_from_slice(&(bits as u32).to_ne_bytes()),
        _ => slot[0] = bits as u8,
    }
}

/// An argument or a result of a function.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// A scalar, by its bits.
    Scalar(u64),
    /// An array.
    Array(Buffer<'a>),
}

impl<'a> Value<'a> {
    /// The bits of a scalar.
    ///
    /// # Panics
    /// If this is an array, which the types of verified IR rule out.
    #[inline]
    pub fn bits(&self) -> u64 {
        match self {
            Value::Scalar(bits) => *bits,
            Value::Array(_) => panic!("expected a scalar"),
        }
    }

    /// The buffer of an array.
    ///
    /// # Panics
    /// If this is a scalar, which the types of verified IR rule out.
    pub fn buffer(&self) -> &Buffer<'a> {
        match self {
            Value::Array(buffer) => buffer,
            Value::Scalar(_) => panic!("expected an array"),
        }
    }

    /// As [`buffer`](Self::buffer), but taking the array.
    pub fn into_buffer(self) -> Buffer<'a> {
        match self {
            Value::Array(buffer) => buffer,
            Value::Scalar(_) => panic!("expected an array"),
        }
    }
}

impl Default for Value<'_> {
    fn default() -> Self {
        Value::Scalar(0)
    }
}

impl From<f64> for Value<'_> {
    fn from(number: f64) -> Self {
        Value::Scalar(number.to_bits())
    }
}
