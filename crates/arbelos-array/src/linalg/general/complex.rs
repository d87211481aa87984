//! Numbers and matrices that may be complex, so that one algorithm serves both kinds.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::product;
use crate::tensor::Tensor;

/// A real one has no imaginary part, and costs no more than a tensor.
#[derive(Clone)]
pub(super) struct Complex {
    pub re: Tensor,
    pub im: Option<Tensor>,
}

impl From<Tensor> for Complex {
    fn from(re: Tensor) -> Complex {
        Complex { re, im: None }
    }
}

impl From<&Tensor> for Complex {
    fn from(re: &Tensor) -> Complex {
        re.clone().into()
    }
}

impl From<f64> for Complex {
    fn from(re: f64) -> Complex {
        super::scalar(re).into()
    }
}

impl From<&Complex> for Complex {
    fn from(z: &Complex) -> Complex {
        z.clone()
    }
}

impl Complex {
    pub fn new(re: Tensor, im: Tensor) -> Complex {
        Complex { re, im: Some(im) }
    }

    pub fn parts(&self) -> [Tensor; 2] {
        [self.re.clone(), self.im.clone().unwrap_or_else(|| self.re.full_like(0.0))]
    }

    /// The same value, with an imaginary part.
    pub fn widened(&self) -> Complex {
        let [re, im] = self.parts();
        Complex::new(re, im)
    }

    /// The result of a function that is linear, with real coefficients.
    pub fn map(&self, linear: impl Fn(&Tensor) -> Tensor) -> Complex {
        Complex { re: linear(&self.re), im: self.im.as_ref().map(linear) }
    }

    pub fn conj(&self) -> Complex {
        Complex { re: self.re.clone(), im: self.im.as_ref().map(Neg::neg) }
    }

    pub fn adjoint(&self) -> Complex {
        self.conj().map(Tensor::t)
    }

    pub fn abs(&self) -> Tensor {
        self.im.as_ref().map_or_else(|| self.re.abs(), |im| self.re.hypot(im))
    }

    /// The sum of the magnitudes of the parts, which is quicker than [`abs`](Self::abs).
    pub fn size(&self) -> Tensor {
        self.im.iter().fold(self.re.abs(), |size, im| size + im.abs())
    }

    /// This where the condition holds, and `other` elsewhere.
    pub fn or(&self, condition: &Tensor, other: impl Into<Complex>) -> Complex {
        let other: Complex = other.into();
        let is_complex = self.im.is_some() || other.im.is_some();
        let im = is_complex.then(|| condition.select(&self.parts()[1], &other.parts()[1]));
        Complex { re: condition.select(&self.re, other.re), im }
    }

    /// One of the two square roots.
    pub fn sqrt(&self) -> Complex {
        let [re, im] = self.parts();
        let larger = (0.5 * (self.abs() + re.abs())).sqrt();
        let smaller = larger.equal(0.0).select(0.0, 0.5 * im / &larger);
        let is_left = re.less(0.0);
        Complex::new(is_left.select(&smaller, &larger), is_left.select(larger, smaller))
    }

    fn bilinear(&self, other: &Complex, times: impl Fn(&Tensor, &Tensor) -> Tensor) -> Complex {
        match &other.im {
            None => self.map(|part| times(part, &other.re)),
            Some(im) => {
                let turned = self.map(|part| times(part, im));
                let own = self.map(|part| times(part, &other.re));
                let re = turned.im.into_iter().fold(own.re, Sub::sub);
                Complex::new(re, own.im.into_iter().fold(turned.re, Add::add))
            }
        }
    }

    pub fn matmul(&self, other: &Complex) -> Complex {
        self.bilinear(other, product)
    }

    fn plus(&self, other: &Complex) -> Complex {
        let im = self.im.iter().chain(&other.im).cloned().reduce(Add::add);
        Complex { re: &self.re + &other.re, im }
    }

    fn minus(&self, other: &Complex) -> Complex {
        let im = match (&self.im, &other.im) {
            (Some(own), Some(other)) => Some(own - other),
            (own, other) => own.clone().or(other.as_ref().map(Neg::neg)),
        };
        Complex { re: &self.re - &other.re, im }
    }

    fn times(&self, other: &Complex) -> Complex {
        self.bilinear(other, |a, b| a * b)
    }

    /// The divisor is scaled, so that its square stays in range.
    fn over(&self, other: &Complex) -> Complex {
        if other.im.is_none() {
            return self.map(|part| part / &other.re);
        }
        let size = other.size().stop_gradient();
        let unit = other.map(|part| part / &size);
        let [re, im] = unit.parts();
        let divisor = (re.square() + im.square()) * &size;
        self.times(&unit.conj()).map(|part| part / &divisor)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $own:ident;)*) => {$(
        operators!(@for $trait $method $own: Complex, &Complex);
    )*};
    (@for $trait:ident $method:ident $own:ident: $($left:ty),*) => {$(
        impl<T: Into<Complex>> $trait<T> for $left {
            type Output = Complex;
            fn $method(self, other: T) -> Complex {
                self.$own(&other.into())
            }
        }
    )*};
}

operators! {
    Add add plus;
    Sub sub minus;
    Mul mul times;
    Div div over;
}
