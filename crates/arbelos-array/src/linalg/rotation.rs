//! The rotation of a polar decomposition, with derivatives that need no singular vectors.

use arbelos_ir::fail;

use crate::tensor::{Tensor, unwrap, wrap};
use crate::{TracedArray, custom_jvp, display_shape};

/// The rotation nearest to a 2×2 or 3×3 matrix. It is never a reflection.
///
/// Its derivatives are exact at repeated singular values, unlike those of `U Vᵀ`. They are infinite
/// only where an inverted matrix has two nearest rotations.
#[track_caller]
pub fn rotation(f: &Tensor) -> Tensor {
    f.then(|given| match given.shape() {
        [3, 3] => in_space(f).into_array(),
        [2, 2] => {
            let angle = (f.at((1, 0)) - f.at((0, 1))).atan2(f.at((0, 0)) + f.at((1, 1)));
            let (cos, sin) = (angle.cos(), angle.sin());
            Tensor::stack(&[cos.clone(), -&sin, sin, cos], 0).reshape(&[2, 2]).into_array()
        }
        shape => {
            let shape = display_shape(shape);
            fail!(Value, "rotation takes a 2×2 or 3×3 matrix, not the shape {shape}")
        }
    })
}

fn in_space(f: &Tensor) -> Tensor {
    let by_singular_vectors = |f: Vec<TracedArray>| {
        let [u, _, vt] = Tensor::from(&f[0]).svd();
        let signs = Tensor::from([false, false, true]).select(u.matmul(&vt).det().sign(), 1);
        unwrap(&[(u * signs).matmul(vt)])
    };
    let rule =
        |f: Vec<TracedArray>, df: Vec<TracedArray>| unwrap(&[turning(&wrap(Ok(f)), &wrap(Ok(df)))]);
    wrap(f.array().and_then(|f| custom_jvp(std::slice::from_ref(f), by_singular_vectors, rule)))
}

fn cross(a: &Tensor, b: &Tensor) -> Tensor {
    Tensor::stack(&[(1, 2), (2, 0), (0, 1)].map(|(i, j)| a.at(i) * b.at(j) - a.at(j) * b.at(i)), 0)
}

/// The rotation's tangent. `S = Rᵀ F` stays symmetric, which fixes the angular velocity.
fn turning(f: &Tensor, df: &Tensor) -> Tensor {
    let r = in_space(f);
    let (s, m) = (r.t().matmul(f), r.t().matmul(df));
    let twist =
        Tensor::stack(&[(2, 1), (0, 2), (1, 0)].map(|(i, j)| m.at((i, j)) - m.at((j, i))), 0);
    let matrix = s.diagonal().sum() * Tensor::eye(3) - s;
    let [a, b, c] = &[0, 1, 2].map(|k| matrix.at(k));
    let adjugate = Tensor::stack(&[cross(b, c), cross(c, a), cross(a, b)], 0);
    let velocity = adjugate.matmul(twist) / a.matmul(adjugate.at(0));
    Tensor::stack(&[0, 1, 2].map(|k| cross(&r.at(k), &velocity)), 0)
}
